"""From an image file to upright RGB bytes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from braidseg.errors import UserError, first_line

MAX_PIXELS = 120_000_000
HEIC_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", *HEIC_SUFFIXES),
}

# MAX_PIXELS replaces Pillow's warning, which starts below the size of some phone photos.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Opens a file lazily. Whatever goes wrong while it is decoded is reported by name."""
    if path.suffix.lower() in HEIC_SUFFIXES:
        _enable_heic(path)
    too_large = f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink or cut it."
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UserError(
            f"{path} cannot be read as an image ({first_line(error)}). Replace or remove it."
        ) from None


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(height, width) after the EXIF rotation."""
    on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.width, image.height) if on_its_side else (image.height, image.width)


def to_rgb(image: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, with no agreed range")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_rgb(path: Path, at_least: int | None = None) -> np.ndarray:
    """uint8 (H, W, 3). A JPEG may come out smaller, and sooner, down to sides of `at_least`."""
    with open_image(path) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        return to_rgb(image)


def _enable_heic(path: Path) -> None:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise UserError(
            f"{path} is HEIC. Convert it to JPEG, or run: pip install pillow-heif (GPL-licensed)"
        ) from None
    register_heif_opener()
