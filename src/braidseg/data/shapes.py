"""The shapes that a mask's values make: solid or thin, and where they lie."""

import math

import cv2
import numpy as np

from braidseg.data.masks import count_values


def solid_values(values: np.ndarray) -> list[int]:
    """Values that fill a 3x3 square somewhere, which the blends along an edge do not."""
    across = (values[:, :-2] == values[:, 1:-1]) & (values[:, 2:] == values[:, 1:-1])
    centre = values[1:-1, 1:-1]
    solid = across[:-2] & across[1:-1] & across[2:]
    solid &= (values[:-2, 1:-1] == centre) & (values[2:, 1:-1] == centre)
    solid[:, 1:] &= ~solid[:, :-1]  # the start of each run is enough
    return list(count_values(centre[solid]))


def lengths(values: np.ndarray) -> dict[int, int]:
    """How long each value's shapes are in all, from the rows and columns that cross them.

    Pixels over length is the width of a line, and about half the width of a blob.
    """
    rows = count_values(np.append(values[:, 0], values[:, 1:][values[:, 1:] != values[:, :-1]]))
    columns = count_values(np.append(values[0], values[1:][values[1:] != values[:-1]]))
    return {value: round(math.hypot(rows[value], columns[value])) for value in rows}


def object_box(values: np.ndarray, background: int) -> list[float]:
    """Left, top, right and bottom of all but the background, from 0 to 1. Empty if none."""
    x, y, width, height = cv2.boundingRect((values != background).view(np.uint8))
    box = np.array([x, y, x + width, y + height]) / np.tile(values.shape[::-1], 2)
    return box.round(4).tolist() if width else []
