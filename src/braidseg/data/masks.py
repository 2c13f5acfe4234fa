"""From a mask file to one integer, its "value", for each pixel.

Nothing here knows about classes, so a pixel's value never depends on the rest of its file.
A grey or an id is itself, whether stored in one channel or as (k, k, k).
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from braidseg.errors import UserError
from braidseg.images import open_image
from braidseg.labels import Colour

COLOUR = 1 << 24  # set in the value of every colour that is not a grey
TRANSPARENT = 1 << 25
MAX_COORDINATE = 10**6


@dataclass(frozen=True)
class RawMask:
    values: np.ndarray
    palette: np.ndarray | None = None  # if `values` are indices, the value of each one's colour

    @property
    def colours(self) -> np.ndarray:
        return self.values if self.palette is None else self.palette[self.values]


def colour_values(rgb: np.ndarray | Colour) -> np.ndarray:
    red, green, blue = np.moveaxis(np.asarray(rgb), -1, 0)
    grey = (red == green) & (green == blue)
    if grey.all():
        return np.array(red)
    packed = COLOUR | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    return np.where(grey, red, packed)


def value_colour(value: int) -> Colour:
    return (value >> 16 & 255, value >> 8 & 255, value & 255)


def show_value(value: int) -> int | str:
    """A value as users write it: 3, "#ff0000" or "transparent"."""
    if value == TRANSPARENT:
        return "transparent"
    return f"#{value - COLOUR:06x}" if value >= COLOUR else value


def parse_value(text: int | str) -> int | None:
    if text == "transparent":
        return TRANSPARENT
    if re.fullmatch(r"#[0-9a-fA-F]{6}", str(text)):
        return int(colour_values(value_colour(int(str(text)[1:], 16))))
    return int(text) if re.fullmatch(r"-?[0-9]+", str(text)) else None


def read_mask(path: Path) -> RawMask:
    with open_image(path) as image:
        kind = image.format
        ImageOps.exif_transpose(image, in_place=True)
        if kind in ("JPEG", "MPO"):
            return RawMask(_two_levels(image, path))
        if image.mode == "P":
            colours = np.zeros((256, 3), np.uint8)
            stored = np.reshape(image.getpalette() or [], (-1, 3))
            colours[: len(stored)] = stored
            mask = RawMask(np.asarray(image), colour_values(colours))
            # GIF has no grey mode, so a grey mask is saved as a palette in any order.
            return RawMask(mask.colours) if kind == "GIF" and mask.colours.max() < 256 else mask
        return RawMask(_values(image))


def _values(image: Image.Image) -> np.ndarray:
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L"))
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        if (values != np.round(values)).any() or np.abs(values).max() >= COLOUR:
            raise ValueError("its pixels are not whole class ids")
        return values.astype(np.int32)
    if not image.has_transparency_data:
        return colour_values(np.asarray(image.convert("RGB")))
    rgba = np.asarray(image.convert("RGBA"))
    values = colour_values(rgba[..., :3])
    hidden = rgba[..., 3] < 128
    return np.where(hidden, np.int32(TRANSPARENT), values) if hidden.any() else values


def _two_levels(image: Image.Image, path: Path) -> np.ndarray:
    """JPEG blurs values, so only black and white survive it."""
    grey = np.asarray(image.convert("L"))
    between = cv2.inRange(grey, np.array(16), np.array(239))
    if cv2.erode(between, np.ones((7, 7), np.uint8)).any() or 0 < grey.max() < 128:
        raise UserError(
            f"{path} is a JPEG mask that is not black and white, and JPEG has blurred its "
            "class ids beyond repair. Export the masks again as PNG."
        )
    return np.where(grey < 128, np.uint8(0), np.uint8(255))


def check_coordinates(numbers: list[Any]) -> None:
    """pycocotools walks along each edge, so it never returns from one that ends at NaN."""
    if not (np.abs(np.array(numbers, float)) < MAX_COORDINATE).all():
        raise ValueError("a point is not a number, or lies far outside its image")


def count_values(values: np.ndarray) -> dict[int, int]:
    # Masks are long runs of one value, and counting runs is quicker than counting pixels.
    flat = values.ravel()
    if not flat.size:
        return {}
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    found, which = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(which, np.diff(starts, append=flat.size))
    return dict(zip(found.tolist(), counts.astype(np.int64).tolist(), strict=True))


def solid_values(values: np.ndarray) -> list[int]:
    """Values that fill a 3x3 square somewhere, which the blends along an edge do not."""
    across = (values[:, :-2] == values[:, 1:-1]) & (values[:, 2:] == values[:, 1:-1])
    centre = values[1:-1, 1:-1]
    solid = across[:-2] & across[1:-1] & across[2:]
    solid &= (values[:-2, 1:-1] == centre) & (values[2:, 1:-1] == centre)
    return list(count_values(centre[solid]))


def look_up(values: np.ndarray, table: dict[int, int], default: int) -> np.ndarray:
    """uint8 `table[value]` for every pixel."""
    if values.dtype == np.uint8:
        return cv2.LUT(values, np.array([table.get(v, default) for v in range(256)], np.uint8))
    keys = np.array(sorted(table))
    ids = np.array([table[key] for key in keys.tolist()], np.uint8)
    nearest = np.searchsorted(keys, values).clip(max=len(keys) - 1)
    return np.where(keys[nearest] == values, ids[nearest], np.uint8(default))
