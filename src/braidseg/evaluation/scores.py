"""One confusion matrix for a whole split, and the scores that follow from it."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torchmetrics.classification import MulticlassConfusionMatrix

from braidseg import scaling
from braidseg.labels import IGNORE, LabelSet
from braidseg.scaling import row_bands

BOUNDARY_RATIO = 0.02
CITYSCAPES_BOUNDARY_RATIO = 0.005
GPU_BANDS = 32  # that a GPU counts at once


def count_ids(labels: np.ndarray, where: np.ndarray) -> np.ndarray:
    """For each id up to IGNORE, its pixels among those that `where` marks."""
    counts = np.zeros(IGNORE + 1, np.int64)
    for rows in row_bands(labels):
        counts += np.bincount(labels[rows][where[rows]], minlength=IGNORE + 1)
    return counts


class ConfusionMatrix(MulticlassConfusionMatrix):
    """Rows are the truth. A last column counts pixels given no class, which are misses."""

    def __init__(self, num_classes: int, **options: Any) -> None:
        super().__init__(num_classes + 1, validate_args=False, **options)

    def update(self, preds: Tensor, target: Tensor) -> None:
        # Under deterministic algorithms, torchmetrics counts in memory of pixels x classes squared.
        side = self.num_classes
        band = scaling.BAND_PIXELS * (1 if self.confmat.is_cpu else GPU_BANDS)
        bands = (labels.flatten().split(band) for labels in (preds, target))
        for predicted, truth in zip(*bands, strict=True):
            predicted, truth = predicted.to(self.device), truth.to(self.device).int()
            rows = truth.where(truth != IGNORE, side - 1)  # that row is not reported
            cells = rows * side + predicted.clamp(max=side - 1)
            self.confmat += cells.bincount(minlength=side**2).view(side, side)

    def compute(self) -> Tensor:
        return self.confmat[:-1]


class Confusion:
    """The same for arrays, in one process."""

    def __init__(self, num_classes: int) -> None:
        self.metric = ConfusionMatrix(num_classes, sync_on_compute=False)

    def add(self, truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """Returns these pixels' own counts."""
        before = self.counts
        self.metric.update(
            *(torch.from_numpy(np.require(a, None, ["C", "W"])) for a in (prediction, truth))
        )
        return self.counts - before

    @property
    def counts(self) -> np.ndarray:
        return self.metric.confmat[:-1].numpy().copy()


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where the whole is zero."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)


def class_iou(counts: np.ndarray) -> np.ndarray:
    """NaN for a class that is in neither the truth nor the prediction."""
    hits = counts.diagonal()
    return ratio(hits, counts.sum(1) + counts.sum(0)[:-1] - hits)


def mean(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))


def miou(counts: np.ndarray) -> float:
    return mean(class_iou(counts)) or 0


def by_name(values: np.ndarray, labels: LabelSet) -> dict[str, float | None]:
    pairs = zip(labels.names, values.tolist(), strict=True)
    return {name: None if np.isnan(value) else value for name, value in pairs}


def summarise(counts: np.ndarray, labels: LabelSet) -> dict[str, Any]:
    iou = class_iou(counts)
    return {
        "miou": mean(iou),
        "iou": by_name(iou, labels),
        "pixel_accuracy": float(counts.trace() / counts.sum()) if counts.any() else None,
        "confusion": counts[:, :-1].tolist(),
        "unpredicted": counts[:, -1].tolist(),
    }


class BoundaryIoU:
    """IoU within a band inside each class's edge (Cheng et al., 2021)."""

    def __init__(self, num_classes: int, band_ratio: float) -> None:
        self.num_classes = num_classes
        self.band_ratio = band_ratio
        self.sums = np.zeros((3, num_classes), np.int64)  # true, predicted, both

    def add(self, truth: np.ndarray, prediction: np.ndarray) -> None:
        # The edge of an ignored region is then an edge in both, and a perfect prediction scores 1.
        prediction = np.where(truth == IGNORE, np.uint8(IGNORE), prediction)
        depth = max(1, round(self.band_ratio * float(np.hypot(*truth.shape))))
        true, predicted = _bands(truth, depth), _bands(prediction, depth)
        self.sums[0] += count_ids(truth, true)[: self.num_classes]
        self.sums[1] += count_ids(prediction, predicted)[: self.num_classes]
        true &= predicted
        true &= truth == prediction
        self.sums[2] += count_ids(truth, true)[: self.num_classes]

    def compute(self) -> np.ndarray:
        true, predicted, both = self.sums
        return ratio(both, true + predicted - both)


def _bands(labels: np.ndarray, depth: int) -> np.ndarray:
    """All classes' bands at once: the pixels with another class, or the border, within `depth`."""
    square = np.ones((2 * depth + 1, 2 * depth + 1), np.uint8)
    bands = cv2.erode(labels, square) != cv2.dilate(labels, square)
    bands[:depth] = bands[-depth:] = bands[:, :depth] = bands[:, -depth:] = True
    return bands
