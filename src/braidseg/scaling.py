"""The one rule, shared by training, scoring and exports, for the size a network sees."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from braidseg.errors import UserError

Size = tuple[int, int]  # (height, width)

GRID = 8  # sides are multiples of the logits' stride, so that logits cover the image exactly
HALVINGS = (4, 2, 1)  # bilinear steps of at most a half do not alias
MAX_SIDE = 8192
BAND_PIXELS = 2**19


@dataclass(frozen=True)
class InputSize:
    """The scale that a model works at.

    An image keeps its shape and is scaled to the area of `height` x `width`,
    or with `exact`, stretched to that very size.
    """

    height: int
    width: int
    exact: bool = False

    @property
    def size(self) -> Size:
        return self.height, self.width

    def for_image(self, height: int, width: int) -> Size:
        if self.exact:
            return self.size
        scale = math.sqrt(self.height * self.width / (height * width))
        return snap(height * scale), snap(width * scale)


def snap(side: float) -> int:
    return max(1, round(side / GRID)) * GRID


def size_of(array: np.ndarray) -> Size:
    return array.shape[0], array.shape[1]


def row_bands(array: np.ndarray) -> Iterator[slice]:
    """Rows of about `BAND_PIXELS` at a time, for work whose temporaries would dwarf an image."""
    height = len(array)
    step = max(1, BAND_PIXELS // max(1, math.prod(array.shape[1:2])))
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def resize_rgb(rgb: np.ndarray, size: Size) -> np.ndarray:
    for factor in HALVINGS:
        step = size
        if factor > 1:
            step = min(rgb.shape[0], factor * size[0]), min(rgb.shape[1], factor * size[1])
        if step != size_of(rgb):
            rgb = cv2.resize(rgb, step[::-1], interpolation=cv2.INTER_LINEAR)
    return rgb


def resize_labels(labels: np.ndarray, size: Size) -> np.ndarray:
    # Plain INTER_NEAREST shifts the picture by half a pixel.
    return cv2.resize(labels, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def parse_size(text: str) -> Size:
    match = re.fullmatch(r"\s*(\d+)\s*[xX]\s*(\d+)\s*", text)
    if not match or not all(GRID <= int(side) <= MAX_SIDE for side in match.groups()):
        raise UserError(
            f"--size {text} is not HEIGHTxWIDTH with sides of {GRID} to {MAX_SIDE}, as in 512x1024."
        )
    return int(match[1]), int(match[2])
