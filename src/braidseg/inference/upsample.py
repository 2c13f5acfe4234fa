"""From low-resolution logits to a full-size label map, without upsampling all the logits.

Bilinear interpolation cannot change the winner between four cells that agree on it, so
only the patches where they disagree are interpolated. The result is the same.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from braidseg.scaling import Size

CHUNK = 2**17  # interpolated values at a time, few enough to stay in the cache


class Axis(NamedTuple):
    """Along one axis, a patch is the pixels between one cell's centre and the next one's."""

    patch_of_pixel: np.ndarray
    pixels: np.ndarray  # (most pixels, patches); a shorter patch repeats its last pixel
    weights: np.ndarray  # likewise: each pixel's share of the cell after
    used: np.ndarray  # whether a patch has any pixel


@lru_cache(maxsize=16)
def _axis(cells: int, length: int) -> Axis:
    """Patch 0 lies before the first centre and patch `cells` after the last."""
    position = (np.arange(length) + 0.5) * cells / length + 0.5
    patch = position.astype(np.intp)
    counts = np.bincount(patch, minlength=cells + 1)
    steps = np.minimum(np.arange(counts.max())[:, None], counts - 1)
    pixels = (counts.cumsum() - counts + steps).clip(0, length - 1)
    return Axis(patch, pixels, (position - patch)[pixels].astype(np.float32), counts > 0)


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
    cells, flat_labels = logits.reshape(-1, classes), labels.reshape(-1)
    batch = max(1, CHUNK // (len(columns.pixels) * classes))
    for start in range(0, len(all_ys), batch):
        ys, xs = all_ys[start : start + batch], all_xs[start : start + batch]
        corner_ys = np.stack([ys - 1, ys]).clip(0, height - 1)
        corner_xs = np.stack([xs - 1, xs]).clip(0, width - 1)
        corners = cells.take(corner_xs[:, None] + corner_ys * width, 0)
        # With patches as the innermost axis, NumPy's loops are long enough to be quick.
        left, right = np.ascontiguousarray(corners.swapaxes(2, 3))[:, :, :, None]
        edges = (right - left) * columns.weights.take(xs, 1)
        edges += left
        top, rise, pixel_xs = edges[0], edges[1] - edges[0], columns.pixels.take(xs, 1)
        for weight, y in zip(rows.weights.take(ys, 1), rows.pixels.take(ys, 1), strict=True):
            line = rise * weight
            line += top
            flat_labels[y * size[1] + pixel_xs] = _first_largest(line)
    return labels


def to_probabilities(logits: np.ndarray, size: Size) -> np.ndarray:
    """float32 (H, W, classes): the softmax of the logits that `to_labels` takes the largest of."""
    planes = np.empty((logits.shape[2], *size), np.float32)
    for class_id, plane in enumerate(planes):
        cv2.resize(logits[..., class_id], size[::-1], plane)
    planes -= planes.max(0)
    np.exp(planes, out=planes)
    planes /= planes.sum(0)
    return planes.transpose(1, 2, 0)


def confidence(logits: np.ndarray) -> float:
    """The winning class's probability, on average over the logits' cells."""
    planes = np.ascontiguousarray(logits.transpose(2, 0, 1))
    return float((1 / np.exp(planes - planes.max(0)).sum(0)).mean())


def _first_largest(values: np.ndarray) -> np.ndarray:
    """`values.argmax(0)`, which NumPy would work out one short row at a time."""
    last = len(values) - 1
    ranks = np.arange(last, -1, -1, dtype=np.uint8)[:, None, None]
    return last - ((values == values.max(0)).view(np.uint8) * ranks).max(0)
