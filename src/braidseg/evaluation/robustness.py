"""Scores under what a phone's camera does to a picture."""

from collections.abc import Callable

import cv2
import numpy as np
from tqdm import tqdm

from braidseg.data.dataset import Dataset
from braidseg.evaluation.scores import Confusion, miou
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
    backend = segmenter.backend
    confusions = {
        kind: [Confusion(len(dataset.labels)) for _ in strengths]
        for kind, (_, strengths) in CORRUPTIONS.items()
    }
    for sample in tqdm(dataset.labelled(split), "Corrupting", leave=False, disable=None):
        scaled, truth = segmenter.scale(dataset.read_photo(sample)), dataset.read_labels(sample)
        seed = int(dataset.facts[sample].image_hash, 16)
        for kind, levels in confusions.items():
            for level, confusion in enumerate(levels):
                logits = backend.run(corrupt(scaled, kind, level, seed))
                confusion.add(truth, backend.to_labels(logits, size_of(truth)))
    return {kind: [miou(c.counts) for c in levels] for kind, levels in confusions.items()}
