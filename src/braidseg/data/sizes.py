"""The scale, the crop and the number of steps that a dataset calls for."""

import math

import numpy as np

from braidseg.data.dataset import Dataset
from braidseg.scaling import MAX_SIDE, Size, snap

CUSTOM_PIXELS = 512 * 512  # a user's larger photos are scaled down to this area
LEAST_WIDTH = 2  # pixels, of a class's lines once they are scaled
MOST_PIXELS = 4096 * 4096  # however thin they are
PASSES = 20  # over every training pixel
LEAST_STEPS, MOST_STEPS = 300, 40_000


def typical_size(dataset: Dataset, most_pixels: float = math.inf) -> Size:
    """The median training image, scaled down to that area if it is larger."""
    by_area = sorted((dataset.facts[s].size for s in dataset.labelled("train")), key=math.prod)
    height, width = by_area[len(by_area) // 2]
    shrink = min(1, math.sqrt(most_pixels / (height * width)), MAX_SIDE / max(height, width))
    return max(32, snap(height * shrink)), max(32, snap(width * shrink))


def thinnest_class(dataset: Dataset) -> tuple[str, float]:
    """The class that needs the largest area to keep its width in a typical image, and that area."""
    samples = dataset.labelled("train")
    pixels, lengths = dataset.pixel_counts(samples), dataset.shape_lengths(samples)
    areas = np.array([math.prod(dataset.facts[sample].size) for sample in samples])
    needs = {}
    for name, count, length in zip(dataset.labels.names, pixels.T, lengths.T, strict=True):
        if (shown := count > 0).any():
            scales = (LEAST_WIDTH * length[shown] / count[shown]).clip(max=1)
            needs[name] = min(MOST_PIXELS, float(np.median(areas[shown] * scales**2)))
    return max(needs.items(), key=lambda need: need[1])


def crop_for(size: Size) -> Size:
    side = max(64, min(min(size), max(256, min(size) // 2)) // 32 * 32)
    return side, side


def steps_for(images: int, pixels_each: float, batch_size: int, crop: Size) -> int:
    needed = PASSES * images * pixels_each / (batch_size * math.prod(crop))
    return int(np.clip(round(needed, -2), LEAST_STEPS, MOST_STEPS))
