"""Photos of more than 8 bits: which of their levels become black and white."""

from collections.abc import Sequence

import numpy as np

from braidseg.scaling import row_bands

PhotoRange = tuple[float, float]

FULL_RANGE: PhotoRange = (0, 65535)
TAIL = 0.1  # per cent of the pixels at each end, which hot and dead ones do not fill
NO_DATA = -9999  # maps mark their gaps with this, a lower number, or NaN
SAMPLED_SIDE = 1000
LEAST_INSIDE = 0.05  # of the span of a photo's levels


def levels_used(pixels: np.ndarray) -> PhotoRange | None:
    """None for 8 bits, or if no pixel has a value."""
    if pixels.dtype == np.uint8:
        return None
    step = 1 + min(pixels.shape[:2]) // SAMPLED_SIDE
    levels = pixels[::step, ::step].astype(np.float64)
    levels = levels[(levels > NO_DATA) & (levels < np.inf)]
    if not levels.size:
        return None
    # Rounding inwards leaves out the extremes of even a small picture.
    low = np.percentile(levels, TAIL, method="higher")
    high = np.percentile(levels, 100 - TAIL, method="lower")
    return float(low), float(high)


def common_range(used: Sequence[PhotoRange]) -> PhotoRange:
    """One range for a set of photos, so that a level means the same in each."""
    lows, highs = zip(*used, strict=True)
    low = float(np.percentile(lows, 1, method="lower"))
    high = float(np.percentile(highs, 99, method="higher"))
    if 0 <= low < high - 2**15 and high <= FULL_RANGE[1]:
        return FULL_RANGE
    return low, high if high > low else low + 1


def lies_outside(used: PhotoRange, photo_range: PhotoRange) -> bool:
    """Whether a photo with these levels comes out all black or all white, or nearly."""
    low, high = np.clip(used, *photo_range)
    return bool(high - low < LEAST_INSIDE * (used[1] - used[0]))


def to_bytes(pixels: np.ndarray, photo_range: PhotoRange | None) -> np.ndarray:
    """Without a range, the photo's own is used."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = photo_range or common_range([levels_used(pixels) or FULL_RANGE])
    scale = 256 / (high - low + (pixels.dtype.kind != "f"))
    result = np.empty(pixels.shape, np.uint8)
    for rows in row_bands(pixels):
        levels = np.nan_to_num(pixels[rows].astype(np.float32), nan=low).clip(low, high)
        result[rows] = ((levels - low) * scale).clip(max=255)
    return result
