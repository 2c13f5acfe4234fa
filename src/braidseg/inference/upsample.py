"""From low-resolution logits to a full-size label map, without upsampling all the logits.

Bilinear interpolation cannot change the winner between four cells that agree on it, so
only the patches where they disagree are interpolated. The result is the same.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from braidseg.scaling import Size

CHUNK = 2**18  # interpolated values at a time, few enough to stay in the cache


class Axis(NamedTuple):
    """Along one axis, a patch is the pixels between one cell's centre and the next one's."""

    patch_of_pixel: np.ndarray
    pixels: np.ndarray  # (patches, most pixels); a shorter patch repeats its last pixel
    weights: np.ndarray  # (patches, most pixels, 2): of the cell before and the cell after
    used: np.ndarray  # whether a patch has any pixel


@lru_cache(maxsize=16)
def _axis(cells: int, length: int) -> Axis:
    """Patch 0 lies before the first centre and patch `cells` after the last."""
    position = (np.arange(length) + 0.5) * cells / length + 0.5
    patch = position.astype(np.intp)
    counts = np.bincount(patch, minlength=cells + 1)
    steps = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    pixels = ((counts.cumsum() - counts)[:, None] + steps).clip(0, length - 1)
    after = (position - patch)[pixels].astype(np.float32)
    return Axis(patch, pixels, np.stack([1 - after, after], axis=2), counts > 0)


def to_labels(logits: np.ndarray, size: Size) -> np.ndarray:
    """uint8 (H, W): the argmax of (h, w, classes) logits, bilinearly resized to `size`."""
    height, width, classes = logits.shape
    logits = np.ascontiguousarray(logits)
    rows, columns = _axis(height, size[0]), _axis(width, size[1])
    winners = np.pad(logits.argmax(2).astype(np.uint8), 1, mode="edge")
    first = winners[:-1, :-1]
    labels = first.take(columns.patch_of_pixel, 1).take(rows.patch_of_pixel, 0)

    mixed = (first != winners[1:, :-1]) | (first != winners[:-1, 1:]) | (first != winners[1:, 1:])
    all_ys, all_xs = np.nonzero(mixed & rows.used[:, None] & columns.used)
    tall, wide = rows.pixels.shape[1], columns.pixels.shape[1]
    batch = max(1, CHUNK // (tall * wide * classes))
    for start in range(0, len(all_ys), batch):
        ys, xs = all_ys[start : start + batch], all_xs[start : start + batch]
        corner_ys = (ys[:, None] + (-1, 0)).clip(0, height - 1)
        corner_xs = (xs[:, None] + (-1, 0)).clip(0, width - 1)
        corners = logits[corner_ys[:, :, None], corner_xs[:, None, :]]
        across = (columns.weights[xs, None] @ corners).reshape(len(ys), 2, -1)
        patches = (rows.weights[ys] @ across).reshape(len(ys), tall, wide, classes)
        labels[rows.pixels[ys, :, None], columns.pixels[xs, None, :]] = patches.argmax(3)
    return labels
