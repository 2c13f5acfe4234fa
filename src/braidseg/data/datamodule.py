"""Batches for Lightning, from any checked dataset."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.nn import functional as F
from torch.utils import data

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.data.transforms import Augmentation, Crop
from braidseg.labels import IGNORE
from braidseg.scaling import resize_rgb, size_of

TAUGHT_STRIDE = 4


@lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(length)


class TrainingStream(data.Dataset):
    """An endless series of crops, in which the nth depends only on the seed and on n.

    So a run resumes anywhere without replay, and no two workers or processes draw alike.
    """

    def __init__(self, dataset: Dataset, augment: Augmentation, seed: int) -> None:
        self.dataset = dataset
        self.samples = dataset.labelled("train")
        self.augment = augment
        self.seed = seed
        self.answers: dict[Sample, Path] = {}  # the teacher's, if there is one

    def __getitem__(self, position: int) -> tuple[np.ndarray, ...]:
        sample = self.sample_at(position)
        least_side = self.augment.least_side(self.dataset.facts[sample].size)
        rgb = self.dataset.read_photo(sample, least_side)
        if sample.mask:
            labels = self.dataset.read_labels(sample)
        else:
            labels = np.full(size_of(rgb), IGNORE, np.uint8)
        crop = self.augment(rgb, labels, [self.seed, 1, position])
        if not self.answers:
            return crop.rgb, crop.labels
        return crop.rgb, crop.labels, _cut_like(crop, np.load(self.answers[sample])["shares"])

    def sample_at(self, position: int) -> Sample:
        """Unlabelled pictures are spread evenly among the others, and never outnumber them."""
        labelled, unlabelled = self.samples, self.dataset.unlabelled
        extra = min(len(unlabelled), len(labelled))
        before, after = (n * extra // (extra + len(labelled)) for n in (position, position + 1))
        pool, drawn = (unlabelled, before) if after > before else (labelled, position - before)
        epoch, place = divmod(drawn, len(pool))
        return pool[_shuffled(self.seed, epoch, len(pool))[place]]


def _cut_like(crop: Crop, shares: np.ndarray) -> np.ndarray:
    """The teacher's probabilities under a crop, (classes, h, w); zero on its padding."""
    origins = torch.from_numpy(crop.origins).permute(2, 0, 1)
    grid = F.avg_pool2d(origins, TAUGHT_STRIDE, ceil_mode=True).permute(1, 2, 0)[None]
    whole = torch.from_numpy(shares)[None].float()
    cut = F.grid_sample(whole, grid, padding_mode="border", align_corners=False)[0]
    return (cut * (grid.abs().amax(3) <= 1) / 255).numpy()


class ValidationShare(data.Dataset):
    """One process's images, scaled, each with its full-size labels.

    Shares are evened out with empty items: a repeated image would count twice.
    """

    def __init__(self, stream: TrainingStream, rank: int, processes: int) -> None:
        self.dataset, self.input_size = stream.dataset, stream.augment.input_size
        samples: list[Sample | None] = [*self.dataset.labelled("val")]
        self.samples = (samples + [None] * (-len(samples) % processes))[rank::processes]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        sample = self.samples[index]
        if sample is None:
            return {}
        rgb = self.dataset.read_photo(sample)
        scaled = resize_rgb(rgb, self.input_size.for_image(*size_of(rgb)))
        return {"rgb": scaled[None], "labels": self.dataset.read_labels(sample)[None]}


class SegmentationData(LightningDataModule):
    """To Lightning, each stretch of steps between two validations is one epoch."""

    def __init__(
        self,
        stream: TrainingStream,
        batch_size: int,
        workers: int,
        next_steps: Callable[[], range],
    ) -> None:
        super().__init__()
        self.stream = stream
        self.batch_size = batch_size
        self.workers = workers
        self.next_steps = next_steps

    def train_dataloader(self) -> data.DataLoader:
        assert self.trainer is not None
        rank, processes, size = self.trainer.global_rank, self.trainer.world_size, self.batch_size
        share = size // processes
        # In a row, so that labelled and unlabelled pictures, which alternate, reach every process.
        starts = (step * size + rank * share for step in self.next_steps())
        batches = [range(start, start + share) for start in starts]
        return self._loader(self.stream, batch_sampler=batches)

    def val_dataloader(self) -> data.DataLoader:
        assert self.trainer is not None
        share = ValidationShare(self.stream, self.trainer.global_rank, self.trainer.world_size)
        return self._loader(share, batch_size=None)

    def _loader(self, items: data.Dataset, **batching: Any) -> data.DataLoader:
        pin = torch.cuda.is_available()
        return data.DataLoader(items, num_workers=self.workers, pin_memory=pin, **batching)
