"""What the loaders draw: an endless series of training crops, and whole images to score."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils import data

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.data.transforms import Augmentation
from braidseg.labels import IGNORE
from braidseg.scaling import InputSize, resize_rgb, size_of

TEACHER_STRIDE = 4


@lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(length)


def _planes(rgb: np.ndarray) -> Tensor:
    return torch.from_numpy(rgb).permute(2, 0, 1)


class TrainingStream(data.Dataset):
    """An endless series of crops, in which the nth depends only on the seed and on n.

    So a run resumes anywhere without replay, and no two workers or processes draw alike.
    """

    def __init__(self, dataset: Dataset, augment: Augmentation, seed: int) -> None:
        self.dataset = dataset
        self.samples = dataset.labelled("train")
        self.augment = augment
        self.seed = seed
        self.teacher_files: dict[Sample, Path] = {}

    def __len__(self) -> int:
        """One pass: it shows each labelled image once."""
        return len(self.samples) + min(len(self.dataset.unlabelled), len(self.samples))

    def __getitem__(self, position: int) -> dict[str, Tensor]:
        sample = self.sample_at(position)
        least_side = self.augment.least_side(self.dataset.facts[sample].size)
        rgb = self.dataset.read_photo(sample, least_side)
        if sample.mask:
            labels = self.dataset.read_labels(sample)
        else:
            labels = np.full(size_of(rgb), IGNORE, np.uint8)
        crop = self.augment(rgb, labels, [self.seed, 1, position], bool(self.teacher_files))
        item = {"image": _planes(crop.rgb), "mask": torch.from_numpy(crop.labels)}
        if crop.origins is not None:
            whole = np.load(self.teacher_files[sample])["probabilities"]
            item["teacher_probabilities"] = under_crop(whole, crop.origins)
        return item

    def sample_at(self, position: int) -> Sample:
        """Unlabelled pictures are spread evenly among the others, and never outnumber them."""
        labelled, unlabelled = self.samples, self.dataset.unlabelled
        extra = len(self) - len(labelled)
        before, after = (n * extra // len(self) for n in (position, position + 1))
        pool, drawn = (unlabelled, before) if after > before else (labelled, position - before)
        epoch, place = divmod(drawn, len(pool))
        return pool[_shuffled(self.seed, epoch, len(pool))[place]]


def under_crop(probabilities: np.ndarray, origins: np.ndarray) -> Tensor:
    """A whole picture's, in 255ths, cut as the crop was: (classes, h, w), zero on its padding."""
    cells = F.avg_pool2d(_planes(origins), TEACHER_STRIDE, ceil_mode=True)
    grid, whole = cells.permute(1, 2, 0)[None], torch.from_numpy(probabilities)[None].float()
    cut = F.grid_sample(whole, grid, padding_mode="border", align_corners=False)[0]
    return cut * (grid.abs().amax(3) <= 1) / 255


class WholeImages(data.Dataset):
    """Batches of one scaled image, with its full-size mask. Past the last, they are empty."""

    def __init__(self, dataset: Dataset, samples: list[Sample], input_size: InputSize) -> None:
        self.dataset, self.samples, self.input_size = dataset, samples, input_size

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if index >= len(self.samples):
            return {}
        sample = self.samples[index]
        size = tuple(self.dataset.facts[sample].size)
        scaled = resize_rgb(self.dataset.read_photo(sample), self.input_size.for_image(*size))
        batch = {"image": _planes(scaled)[None], "name": sample.name, "size": size}
        if sample.mask:
            batch["mask"] = torch.from_numpy(self.dataset.read_labels(sample))[None]
        return batch
