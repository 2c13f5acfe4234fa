"""The scale, the crop and the number of steps that a dataset calls for."""

import math
import re
from dataclasses import dataclass

import numpy as np

from braidseg.data.dataset import Dataset
from braidseg.errors import say
from braidseg.scaling import MAX_SIDE, InputSize, Size, snap

CUSTOM_PIXELS = 512 * 512  # a user's larger photos are scaled down to this area
LEAST_WIDTH = 2  # pixels, of a class's lines once they are scaled
MOST_PIXELS = 4096 * 4096  # however thin they are
PASSES = 20  # over every training pixel
# What a network with a slow strand needs: its features know much, and see beyond the crop.
TWO_STRAND_STEPS, TWO_STRAND_PASSES, TWO_STRAND_CROP = 1200, (4, 12), 5 / 8
LEAST_STEPS, MOST_STEPS = 300, 40_000


@dataclass(frozen=True)
class View:
    """How training sees a dataset's images."""

    size: Size
    input_size: InputSize
    crop: Size
    flip: bool
    pixels: float  # of one image, for counting steps
    has_slow_strand: bool

    def steps(self, images: int, batch_size: int) -> int:
        one_pass = images * self.pixels / (batch_size * math.prod(self.crop))
        needed = PASSES * one_pass
        if self.has_slow_strand:
            needed = np.clip(TWO_STRAND_STEPS, *np.multiply(TWO_STRAND_PASSES, one_pass))
        return int(np.clip(round(needed, -2), LEAST_STEPS, MOST_STEPS))


def choose_view(
    dataset: Dataset,
    is_custom: bool,
    size: Size | None,
    stretch: Size | None,
    crop: Size | None,
    flip: bool | None,
    has_slow_strand: bool = False,
) -> View:
    """Fills in what is None. Only a user's own images are scaled down."""
    plain = size or _typical_size(dataset, CUSTOM_PIXELS if is_custom else math.inf)
    if is_custom and not (size or stretch):
        name, needed = _thinnest_class(dataset)
        if (size := _typical_size(dataset, max(needed, CUSTOM_PIXELS))) != plain:
            say(f"Images are scaled to {size[0]}x{size[1]}: less would thin {name} too far.")
    size, seen = size or plain, stretch or plain
    side = int(max(256, min(seen) // 2) * (TWO_STRAND_CROP if has_slow_strand else 1))
    side = max(64, min(min(seen), side) // 32 * 32)
    if flip is None:
        spaced = re.sub("(?=[A-Z][a-z])", " ", " ".join(dataset.labels.names))
        flip = not {"left", "right"} & set(re.findall("[a-z]+", spaced.lower()))
    # Lines that call for a larger size grow longer with its side, not with its area.
    pixels = math.prod(seen) * size[0] / plain[0]
    input_size = InputSize(*(stretch or size), bool(stretch))
    return View(size, input_size, crop or (side, side), flip, pixels, has_slow_strand)


def _typical_size(dataset: Dataset, most_pixels: float = math.inf) -> Size:
    """The median training image, scaled down to that area if it is larger."""
    by_area = sorted((dataset.facts[s].size for s in dataset.labelled("train")), key=math.prod)
    height, width = by_area[len(by_area) // 2]
    shrink = min(1, math.sqrt(most_pixels / (height * width)), MAX_SIDE / max(height, width))
    return max(32, snap(height * shrink)), max(32, snap(width * shrink))


def _thinnest_class(dataset: Dataset) -> tuple[str, float]:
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
