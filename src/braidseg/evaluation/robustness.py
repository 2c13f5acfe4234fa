"""Scores under what a phone's camera does to a picture."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.evaluation.evaluate import miou_of
from braidseg.images import read_rgb
from braidseg.inference.segmenter import Segmenter
from braidseg.scaling import size_of

GAMMA = 2.2


def _noise(rgb: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    return rgb + rng.normal(0, deviation, rgb.shape)


def _blur(rgb: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(rgb, (0, 0), sigma)


def _jpeg(rgb: np.ndarray, quality: float, rng: np.random.Generator) -> np.ndarray:
    _, encoded = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(quality)])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1]


def _low_light(rgb: np.ndarray, exposure: float, rng: np.random.Generator) -> np.ndarray:
    """Less light, with the shot noise of a sensor that collects 4,000 photons at white."""
    return 255 * (rng.poisson(4000 * exposure * (rgb / 255) ** GAMMA) / 4000) ** (1 / GAMMA)


Corruption = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
CORRUPTIONS: dict[str, tuple[Corruption, tuple[float, ...]]] = {
    "noise": (_noise, (5, 10, 20)),
    "blur": (_blur, (1, 2, 3)),
    "jpeg": (_jpeg, (50, 25, 10)),
    "low_light": (_low_light, (0.25, 0.06, 0.015)),
}


def corrupt(rgb: np.ndarray, kind: str, level: int, seed: int) -> np.ndarray:
    function, strengths = CORRUPTIONS[kind]
    damaged = function(rgb, strengths[level], np.random.default_rng(seed))
    return np.ascontiguousarray(damaged.clip(0, 255).round(), np.uint8)


def robustness(segmenter: Segmenter, dataset: Dataset, split: str) -> dict[str, list[float]]:
    """For each corruption, the mIoU from mild to severe. It is applied at the model's own scale."""

    def predict(kind: str, level: int, sample: Sample) -> np.ndarray:
        rgb, seed = read_rgb(sample.image), int(dataset.facts[sample].image_hash, 16)
        logits = segmenter.backend.run(corrupt(segmenter.scale(rgb), kind, level, seed))
        return segmenter.backend.to_labels(logits, size_of(rgb))

    samples = dataset.labelled(split)
    return {
        kind: [
            miou_of(partial(predict, kind, level), dataset, samples) for level in range(len(steps))
        ]
        for kind, (_, steps) in CORRUPTIONS.items()
    }
