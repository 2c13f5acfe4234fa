"""From a mask file to one integer, its "value", for each pixel.

Nothing here knows about classes. A grey or an id is itself, whether stored in one channel or
as (k, k, k).
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from braidseg.depth import NO_DATA
from braidseg.errors import FileError
from braidseg.labels import Colour
from braidseg.media.images import Raster, read_raster
from braidseg.scaling import row_bands

COLOUR = 1 << 24  # set in the value of every colour that is not a grey
TRANSPARENT = 1 << 25

WHITE = 255
CUT_OUT_COLOURS = 64


@dataclass(frozen=True)
class RawMask:
    values: np.ndarray
    palette: np.ndarray | None = None  # if `values` are indices, the value of each one's colour
    cut_out: bool = False  # a photo on a clear canvas; the photo's part is WHITE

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


def is_colour(value: int) -> bool:
    return COLOUR <= value < TRANSPARENT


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
    raster = read_raster(path)
    if raster.kind in ("JPEG", "MPO"):
        return RawMask(_two_levels(raster, path))
    if raster.palette is not None:
        mask = RawMask(raster.pixels, colour_values(raster.palette))
        # GIF has no grey mode, so a grey mask is saved as a palette in any order.
        return RawMask(mask.colours) if raster.kind == "GIF" and mask.colours.max() < 256 else mask
    values = _values(raster.colour, path)
    if not raster.alpha:
        return RawMask(values)
    hidden = raster.pixels[..., -1] <= np.iinfo(raster.pixels.dtype).max // 2
    if not hidden.any():
        return RawMask(values)
    shown = values[~hidden]
    # Soft edges also have many values, but they are a small part of a painted shape.
    is_photo = len(count_values(shown)) > CUT_OUT_COLOURS and np.mean(shown[1:] != shown[:-1]) > 0.3
    return RawMask(
        np.where(hidden, np.int32(TRANSPARENT), WHITE if is_photo else values), None, is_photo
    )


def _values(pixels: np.ndarray, path: Path) -> np.ndarray:
    if pixels.ndim == 3 and all(np.array_equal(pixels[..., 0], pixels[..., c]) for c in (1, 2)):
        pixels = pixels[..., 0]
    if pixels.dtype == np.uint8 and pixels.ndim == 2:
        return np.ascontiguousarray(pixels)
    values = np.empty(pixels.shape[:2], np.int32)
    # 16-bit colours are either 8-bit ones scaled up, or the same numbers in more room.
    shift = 8 * (pixels.ndim == 3 and pixels.dtype == np.uint16 and pixels.max() > WHITE)
    for rows in row_bands(pixels):
        band = pixels[rows]
        if band.dtype.kind == "f" or band.dtype.itemsize > 2:
            band = np.where((band > -COLOUR) & (band < COLOUR), band, np.int32(NO_DATA))
            if (band != np.round(band)).any():
                raise FileError(path, "holds fractions, not class ids", "Save whole numbers.")
        values[rows] = colour_values(band.astype(np.int32) >> shift) if band.ndim == 3 else band
    return values


def _two_levels(raster: Raster, path: Path) -> np.ndarray:
    """JPEG blurs values, so only black and white survive it."""
    grey = cv2.cvtColor(raster.rgb(), cv2.COLOR_RGB2GRAY)
    between = cv2.inRange(grey, np.array(16), np.array(239))
    if cv2.erode(between, np.ones((7, 7), np.uint8)).any() or 0 < grey.max() < 128:
        raise FileError(
            path,
            "is a JPEG mask that is not black and white, and JPEG has blurred its class ids",
            "Export the masks again as PNG.",
        )
    return np.where(grey < 128, np.uint8(0), np.uint8(WHITE))


def runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks are long runs of one value, and work on runs is quicker than on pixels."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    return flat[starts], np.diff(starts, append=flat.size)


def count_values(values: np.ndarray) -> dict[int, int]:
    """Pixels by value, the lowest value first."""
    counts: Counter[int] = Counter()
    for rows in row_bands(values):
        of_run, lengths = runs(values[rows])
        if values.dtype == np.uint8:  # spares the sorting
            sums = np.bincount(of_run, lengths)
            found, sums = np.flatnonzero(sums), sums[sums > 0]
        else:
            found, which = np.unique(of_run, return_inverse=True)
            sums = np.bincount(which, lengths)
        counts.update(dict(zip(found.tolist(), sums.astype(np.int64).tolist(), strict=True)))
    return dict(sorted(counts.items()))


def look_up(values: np.ndarray, table: dict[int, int], default: int) -> np.ndarray:
    """uint8 `table[value]` for every pixel."""
    if values.dtype == np.uint8:
        return cv2.LUT(values, np.array([table.get(v, default) for v in range(256)], np.uint8))
    of_run, lengths = runs(values)
    found, which = np.unique(of_run, return_inverse=True)
    ids = np.array([table.get(value, default) for value in found.tolist()], np.uint8)
    return np.repeat(ids[which], lengths).reshape(values.shape)
