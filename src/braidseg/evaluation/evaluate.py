"""Scores predictions on a split, at the labels' own resolution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.errors import UserError
from braidseg.evaluation import scores
from braidseg.evaluation.objects import ObjectScores
from braidseg.inference.hardware import release_freed_memory
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.upsample import to_labels, to_probabilities
from braidseg.scaling import resize_rgb, size_of, snap

LARGE_PIXELS = 2**24  # after a smaller image, faulting the memory in again would only cost time

Predict = Callable[[Sample], np.ndarray]


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    per_image: list[dict[str, Any]]


def score_split(predict: Predict, dataset: Dataset, split: str) -> Evaluation:
    samples, labels = dataset.labelled(split), dataset.labels
    is_cityscapes = dataset.layout == "cityscapes"
    band = scores.CITYSCAPES_BOUNDARY_RATIO if is_cityscapes else scores.BOUNDARY_RATIO
    confusion, boundary = scores.Confusion(len(labels)), scores.BoundaryIoU(len(labels), band)
    objects, per_image = ObjectScores(len(labels)), []
    for sample in tqdm(samples, f"Scoring {split}", leave=False, disable=None):
        prediction, truth = predict(sample), dataset.read_labels(sample)
        if truth.size > LARGE_PIXELS:
            release_freed_memory()
        own = scores.summarise(confusion.add(truth, prediction), labels)
        per_image.append({"name": sample.name} | {k: own[k] for k in ("miou", "pixel_accuracy")})
        boundary.add(truth, prediction)
        objects.add(truth, prediction)
        del prediction, truth  # decoding the next photo is the peak of memory
    if not confusion.counts.any():
        raise UserError(
            f"Every pixel of {dataset.root}'s {split} split is ignored: nothing to score."
        )
    metrics = scores.summarise(confusion.counts, labels) | {
        "boundary_miou": scores.mean(boundary.compute()),
        "boundary_iou": scores.by_name(boundary.compute(), labels),
        **objects.compute(),
        "split": split,
        "images": len(samples),
        "data_fingerprint": dataset.fingerprint([split]),
    }
    return Evaluation(metrics, per_image)


def miou_of(predict: Predict, dataset: Dataset, samples: Sequence[Sample]) -> float:
    confusion = scores.Confusion(len(dataset.labels))
    for sample in tqdm(samples, "Scoring", leave=False, disable=None):
        confusion.add(prediction=predict(sample), truth=dataset.read_labels(sample))
    return scores.miou(confusion.counts)


def predictor(
    segmenter: Segmenter, dataset: Dataset, flip: bool = False, scales: Sequence[float] = (1,)
) -> Predict:
    """With `flip` or several `scales`, the mean of the class probabilities over all those views."""
    if not flip and list(scales) == [1]:
        return lambda sample: segmenter(dataset.read_photo(sample))
    backend = segmenter.backend

    def predict(sample: Sample) -> np.ndarray:
        rgb, views = dataset.read_photo(sample), []
        height, width = segmenter.spec.input_size.for_image(*size_of(rgb))
        for scale in scales:
            size = (height, width) if scale == 1 else (snap(height * scale), snap(width * scale))
            scaled = resize_rgb(rgb, size)
            for direction in (1, -1) if flip else (1,):
                logits = backend.to_numpy(backend.run(scaled[:, ::direction].copy()))
                views.append(logits[:, ::direction])
        # Probabilities are averaged at twice the finest logits, where edges are already in place.
        rows, columns = (2 * max(view.shape[axis] for view in views) for axis in (0, 1))
        total = sum(to_probabilities(view, (rows, columns)) for view in views)
        return to_labels(np.asarray(total), size_of(rgb))

    return predict


def spread_over[Item](samples: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` samples, evenly spaced: neighbours are often frames of one video."""
    places = np.linspace(0, len(samples) - 1, min(count, len(samples)))
    return [samples[round(place)] for place in places]
