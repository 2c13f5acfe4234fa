"""IoU by the size and the elongation of objects, which is where the papers claim their gains."""

import cv2
import numpy as np

from braidseg.data.masks import count_values
from braidseg.evaluation.scores import mean, ratio
from braidseg.labels import IGNORE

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
        prediction = np.where(truth == IGNORE, np.uint8(IGNORE), prediction)
        right = truth == prediction
        for class_id in count_values(truth).keys() - {IGNORE}:
            where, bins = _binned(truth == class_id)
            hit = right.ravel()[where]
            for sums, pixel_bins in zip(self.sums, bins, strict=True):
                sums[0, :, class_id] += np.bincount(pixel_bins[hit], minlength=3)
                sums[1, :, class_id] += np.bincount(pixel_bins, minlength=3)
        for class_id in count_values(prediction[~right]).keys() - {IGNORE}:
            where, bins = _binned(prediction == class_id)
            wrong = ~right.ravel()[where]
            for sums, pixel_bins in zip(self.sums, bins, strict=True):
                sums[2, :, class_id] += np.bincount(pixel_bins[wrong], minlength=3)

    def compute(self) -> dict[str, dict[str, float | None]]:
        """In each bin, the mean over the classes that have a true object in it."""
        result = {}
        for (measure, (names, _)), (hits, true, false) in zip(BINS.items(), self.sums, strict=True):
            iou = ratio(hits, (true + false) * (true > 0))
            result[measure] = {name: mean(row) for name, row in zip(names, iou, strict=True)}
        return result


def _binned(region: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The flat positions of a class's pixels and, by measure, the bin of each one's object."""
    where = np.flatnonzero(region)
    owner = cv2.connectedComponents(region.view(np.uint8))[1].ravel()[where] - 1
    y, x = np.divmod(where, region.shape[1])
    area = np.bincount(owner)
    mx, my, xx, yy, xy = (np.bincount(owner, v) / area for v in (x, y, x * x, y * y, x * y))
    # A pixel is a square, not a point, and adds 1/12 to the variance along each axis.
    across, down, skew = xx - mx**2 + 1 / 12, yy - my**2 + 1 / 12, xy - mx * my
    middle, spread = (across + down) / 2, np.hypot((across - down) / 2, skew)
    measures = area / region.size, np.sqrt((middle + spread) / (middle - spread))
    edges = (edges for _, edges in BINS.values())
    return where, [np.digitize(m, e)[owner] for m, e in zip(measures, edges, strict=True)]
