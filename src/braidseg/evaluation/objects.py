"""IoU by the size and the elongation of objects, which is where the papers claim their gains."""

from typing import Any

import cv2
import numpy as np

from braidseg.evaluation.scores import count_ids, mean, ratio
from braidseg.labels import IGNORE
from braidseg.scaling import row_bands

# For each measure: the names of its bins, and the edges between them.
BINS = {
    "by_size": (("small", "medium", "large"), (0.002, 0.02)),  # share of the image
    "by_elongation": (("compact", "elongated", "long"), (2.5, 6)),  # ratio of principal axes
}


class ObjectScores:
    """An object is a connected region of one class.

    A true pixel counts in the bin of its true object, a false one in that of its predicted object.
    """

    def __init__(self, num_classes: int) -> None:
        self.num_classes = num_classes
        # (measure, hits or true or false pixels, bin, class)
        self.sums = np.zeros((len(BINS), 3, 3, num_classes), np.int64)

    def add(self, truth: np.ndarray, prediction: np.ndarray) -> None:
        scored = truth != IGNORE
        wrong = (truth != prediction) & scored
        for class_id in np.flatnonzero(count_ids(truth, scored)):
            true, missed = _pixels_by_bin(truth == np.uint8(class_id), wrong)
            self.sums[:, 0, :, class_id] += true - missed
            self.sums[:, 1, :, class_id] += true
        for class_id in np.flatnonzero(count_ids(prediction, wrong)[:IGNORE]):
            _, false = _pixels_by_bin((prediction == np.uint8(class_id)) & scored, wrong)
            self.sums[:, 2, :, class_id] += false

    def compute(self) -> dict[str, dict[str, Any]]:
        """In each bin, the mean over the classes that have a true object in it."""
        result: dict[str, dict[str, Any]] = {"bin_pixels": {}}
        for (measure, (names, _)), (hits, true, false) in zip(BINS.items(), self.sums, strict=True):
            iou = ratio(hits, (true + false) * (true > 0))
            result[measure] = {name: mean(row) for name, row in zip(names, iou, strict=True)}
            result["bin_pixels"][measure] = dict(zip(names, true.sum(1).tolist(), strict=True))
        return result


def _pixels_by_bin(region: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """(all or wrong pixels, measure, bin) of a class's region, by the bin of each one's object."""
    objects, totals = _object_sums(region, wrong), np.zeros((2, len(BINS), 3), np.int64)
    for some in row_bands(objects):  # a speckled mask has millions
        area, wrong_area, *moments = objects[some].T
        mx, my, xx, yy, xy = (moment / area for moment in moments)
        # A pixel is a square, not a point, and adds 1/12 to the variance along each axis.
        across, down, skew = xx - mx**2 + 1 / 12, yy - my**2 + 1 / 12, xy - mx * my
        middle, spread = (across + down) / 2, np.hypot((across - down) / 2, skew)
        measures = area / region.size, np.sqrt((middle + spread) / (middle - spread))
        for index, (measure, (_, edges)) in enumerate(zip(measures, BINS.values(), strict=True)):
            np.add.at(totals[0, index], bins := np.digitize(measure, edges), area)
            np.add.at(totals[1, index], bins, wrong_area)
    return totals


def _object_sums(region: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """For each object: its pixels, its wrong pixels, and its sums of x, y, xx, yy and xy."""
    count, owners = cv2.connectedComponents(region.view(np.uint8))
    sums = np.zeros((7, count), np.int64)
    for rows in row_bands(region):
        y, x, length = _runs(region[rows], wrong[rows])
        y += rows.start
        # The sums over x, x + 1, ... have closed forms, so a run costs as little as a pixel.
        sum_x = length * (2 * x + length - 1) // 2
        sum_xx = length * x * (x + length - 1) + (length - 1) * length * (2 * length - 1) // 6
        parts = length, length * wrong[y, x], sum_x, length * y, sum_xx, length * y * y, sum_x * y
        owner = owners[y, x]
        for total, part in zip(sums, parts, strict=True):
            np.add.at(total, owner, part)
    return sums.T[1:]


def _runs(region: np.ndarray, wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, first column and length of each stretch of the region that is all right or wrong."""
    kinds = region.view(np.uint8) + (region & wrong).view(np.uint8)
    begins = np.ones(kinds.shape, bool)
    np.not_equal(kinds[:, 1:], kinds[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    inside = region.ravel()[starts]
    y, x = np.divmod(starts[inside], region.shape[1])
    return y, x, np.diff(starts, append=region.size)[inside]
