"""From an image file to upright pixels."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from braidseg.depth import PhotoRange, to_bytes
from braidseg.errors import FileError, first_line
from braidseg.scaling import Size, row_bands

MAX_PIXELS = 120_000_000
HEIC_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".tga"),
    *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", *HEIC_SUFFIXES),
}
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# MAX_PIXELS replaces Pillow's warning, which starts below the size of some phone photos.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised


@dataclass(frozen=True)
class Raster:
    """A file's first picture, upright."""

    pixels: np.ndarray  # (H, W) or (H, W, channels), of the file's own depth
    size: Size  # before any shrinking
    palette: np.ndarray | None = None  # (256, 3), if the pixels are indices
    alpha: bool = False  # the last channel is opacity
    kind: str = ""  # the file's format, as Pillow names it
    unused: str = ""  # what else the file holds

    @property
    def colour(self) -> np.ndarray:
        """Grey as (H, W), or colour as (H, W, 3)."""
        if self.palette is not None:
            return self.palette[self.pixels]
        if self.pixels.ndim == 2:
            return self.pixels
        return self.pixels[..., :3] if self.pixels.shape[2] > 2 else self.pixels[..., 0]

    def rgb(self, photo_range: PhotoRange | None = None) -> np.ndarray:
        pixels = np.ascontiguousarray(to_bytes(self.colour, photo_range))
        return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_rgb(
    path: Path, at_least: int | None = None, photo_range: PhotoRange | None = None
) -> np.ndarray:
    """uint8 (H, W, 3). A photo of over 8 bits is stretched over `photo_range`, or over its own."""
    return read_raster(path, at_least).rgb(photo_range)


def read_raster(path: Path, at_least: int | None = None) -> Raster:
    """A JPEG may come out smaller, and sooner, down to sides of `at_least`."""
    with _reporting(path):
        if raster := _deep_tiff(path):
            return raster
        with Image.open(path) as image:
            _check_size(path, image.height, image.width)
            size, kind = _upright_size(image), image.format or ""
            if kind == "PNG" and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
                return _deep_png(path, image)
            unused = _unused(getattr(image, "n_frames", 1), 0) if kind == "TIFF" else ""
            if at_least:
                image.draft(None, (at_least, at_least))
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode == "P":
                palette = np.zeros((256, 3), np.uint8)
                stored = np.reshape(image.getpalette() or [], (-1, 3))
                palette[: len(stored)] = stored
                return Raster(_array(image, "P"), size, palette, False, kind, unused)
            if image.mode.startswith("I") or image.mode == "F":
                return Raster(np.array(image), size, None, False, kind, unused)
            alpha = image.mode not in ("1", "L") and image.has_transparency_data
            mode = "RGBA" if alpha else "L" if image.mode in ("1", "L") else "RGB"
            return Raster(_array(image, mode), size, None, alpha, kind, unused)


def read_size(path: Path) -> Size:
    """(height, width) when upright, from the file's header where Pillow reads it."""
    with _reporting(path), suppress(Image.UnidentifiedImageError), Image.open(path) as image:
        _check_size(path, image.height, image.width)
        return _upright_size(image)
    return read_raster(path).size


def _array(image: Image.Image, mode: str) -> np.ndarray:
    """Band by band: at once, Pillow would hold two more copies of a large image."""
    pixels = np.empty((image.height, image.width, len(mode))[: 2 + (len(mode) > 1)], np.uint8)
    for rows in row_bands(pixels):
        whole = rows.stop - rows.start == image.height
        band = image if whole else image.crop((0, rows.start, image.width, rows.stop))
        pixels[rows] = np.asarray(band if band.mode == mode else band.convert(mode))
    return pixels


def _upright_size(image: Image.Image) -> Size:
    # Pillow reports a TIFF's size already turned. A PNG's tag may lie behind its pixels.
    if image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
        return image.height, image.width
    on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.width, image.height) if on_its_side else (image.height, image.width)


def _deep_png(path: Path, image: Image.Image) -> Raster:
    """Pillow keeps only the top 8 bits of 16-bit colour."""
    stored = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if stored is None:
        raise ValueError("it is damaged or cut off")
    pixels = stored[..., [2, 1, 0, 3][: stored.shape[2]]]
    pixels = _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))
    return Raster(pixels, pixels.shape[:2], alpha=pixels.shape[2] == 4, kind="PNG")


def _deep_tiff(path: Path) -> Raster | None:
    """A TIFF with more bands, or deeper ones, than Pillow keeps. None for any other file."""
    with path.open("rb") as file:
        if file.read(4) not in TIFF_MARKS:
            return None
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        alpha = any(page.extrasamples[-1:])
        bands, is_grey = page.samplesperpixel - alpha, page.photometric < 2
        is_plain = page.bitspersample <= 8 and (bands <= 3 or page.photometric == 5)  # or CMYK
        if (bands == 1 and page.bitspersample <= 32) or (is_plain and not is_grey):
            return None
        _check_size(path, page.imagelength, page.imagewidth)
        pixels = page.asarray()
        if bands > 1:
            pixels = np.moveaxis(pixels, page.axes.index("S"), -1)[..., : 3 if bands > 2 else 1]
        pixels = _upright(pixels, page.tags.valueof("Orientation", 1))
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
        pages = sum(not other.aspage().is_reduced for other in tiff.pages)
        return Raster(pixels, pixels.shape[:2], kind="TIFF", unused=_unused(pages, bands))


def _unused(pages: int, bands: int) -> str:
    used = [f"the first of its {pages} pages"] * (pages > 1)
    used += [f"the first {3 if bands > 3 else 1} of its {bands} bands"] * (bands not in (0, 1, 3))
    return f"is read from {' and '.join(used)} only" if used else ""


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]


def _too_large(path: Path) -> FileError:
    limit = f"is over the limit of {MAX_PIXELS // 10**6} megapixels"
    return FileError(path, limit, "Shrink or cut it.")


def _check_size(path: Path, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise _too_large(path)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    """Whatever goes wrong while a file is decoded is reported by name."""
    if path.suffix.lower() in HEIC_SUFFIXES:
        _enable_heic(path)
    try:
        yield
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except (FileError, MemoryError):
        raise
    except Exception as error:  # each decoder has errors of its own
        what = f"cannot be read as an image ({first_line(error)})"
        raise FileError(path, what, "Replace or remove it.") from None


def _enable_heic(path: Path) -> None:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        fix = "Convert it to JPEG, or run: pip install pillow-heif (GPL-licensed)"
        raise FileError(path, "is HEIC", fix) from None
    register_heif_opener()
