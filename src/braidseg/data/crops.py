"""What the loaders draw: an endless series of training crops, and whole images to score."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils import data

from braidseg.cache import mark_used
from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.data.transforms import Augmentation
from braidseg.inference.hardware import usable_cores
from braidseg.labels import IGNORE
from braidseg.models.two_strands import ViewSize
from braidseg.scaling import Size, resize_labels, resize_rgb, size_of

ORIGINS_STRIDE = 4
KEPT_BYTES = 2**29  # of decoded pictures: on a CPU, decoding is up to a third of a quick step


class _View(NamedTuple):
    scale: float
    is_mirrored: bool


# A few pictures are each shown to a slow strand in several ways. For many, that gains nothing.
VIEWS = (_View(1, False), _View(1.14, True), _View(0.87, False), _View(1, True))
ENOUGH_VIEWS = 64
MOST_IMAGES, MOST_MASK_PIXELS = 32, 2**25  # in a batch to score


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
        self.view_size: ViewSize | None = None  # of the slow strand, if the network has one
        self._decoded: dict[tuple[Sample, ViewSize | None], list[np.ndarray]] = {}
        self._room = KEPT_BYTES

    def __len__(self) -> int:
        """One pass: it shows each labelled image once."""
        return len(self.samples) + min(len(self.dataset.unlabelled), len(self.samples))

    def __getitem__(self, position: int) -> dict[str, Tensor]:
        sample = self.sample_at(position)
        if not sample.mask:
            mark_used(sample.image)
        rgb, labels, *views = self._arrays(sample)
        crop = self.augment(
            rgb, labels, [self.seed, 1, position], bool(self.teacher_files or views)
        )
        item = {"image": _planes(crop.rgb), "mask": torch.from_numpy(crop.labels)}
        if crop.origins is None:
            return item
        origins = coarse(crop.origins)
        if self.teacher_files:
            mark_used(self.teacher_files[sample])
            whole = np.load(self.teacher_files[sample])["probabilities"]
            item["teacher_probabilities"] = under_crop(torch.from_numpy(whole), origins) / 255
        if views:
            choice = np.random.default_rng([self.seed, 3, position]).integers(len(views))
            view = torch.tensor(views[choice])
            if VIEWS[choice].is_mirrored and self.augment.flip:
                view, origins = view.flip(1), origins * torch.tensor([-1, 1]).view(2, 1, 1)
            item |= {"views": view, "origins": origins}
        return item

    def decode_ahead(self) -> None:
        """Keeps as many pictures as there is room for, before any worker starts."""
        wanted = [s for s in self.samples if (s, self.view_size) not in self._decoded]
        with ThreadPoolExecutor(threads := usable_cores()) as pool:
            for start in range(0, len(wanted), threads):
                some = wanted[start : start + threads]
                if not all([*map(self._keep, some, pool.map(self._decode, some))]):
                    return

    def _arrays(self, sample: Sample) -> list[np.ndarray]:
        if not (arrays := self._decoded.get((sample, self.view_size))):
            arrays = self._decode(sample)
            if not data.get_worker_info():  # each would keep a copy
                self._keep(sample, arrays)
        return arrays

    def _keep(self, sample: Sample, arrays: list[np.ndarray]) -> bool:
        if fits := (cost := sum(array.nbytes for array in arrays)) <= self._room:
            self._decoded[sample, self.view_size], self._room = arrays, self._room - cost
        return fits

    def _decode(self, sample: Sample) -> list[np.ndarray]:
        """The picture, its labels, and a slow strand's views of it."""
        size, view_sizes = self.dataset.facts[sample].size, []
        if self.view_size:
            count = max(1, ENOUGH_VIEWS // (len(self.samples) + len(self.dataset.unlabelled)))
            scaled = self.augment.input_size.for_image(*size)
            view_sizes = [self.view_size.times(view.scale)(*scaled) for view in VIEWS[:count]]
        least_side = max([self.augment.least_side(size), *map(min, view_sizes)])
        rgb = self.dataset.read_photo(sample, least_side)
        if sample.mask:
            labels = resize_labels(self.dataset.read_labels(sample), size_of(rgb))
        else:
            labels = np.full(size_of(rgb), IGNORE, np.uint8)
        return [rgb, labels, *(resize_rgb(rgb, view_size) for view_size in view_sizes)]

    def sample_at(self, position: int) -> Sample:
        """Unlabelled pictures are spread evenly among the others, and never outnumber them."""
        labelled, unlabelled = self.samples, self.dataset.unlabelled
        extra = len(self) - len(labelled)
        before, after = (n * extra // len(self) for n in (position, position + 1))
        pool, drawn = (unlabelled, before) if after > before else (labelled, position - before)
        epoch, place = divmod(drawn, len(pool))
        return pool[_shuffled(self.seed, epoch, len(pool))[place]]


def coarse(origins: np.ndarray) -> Tensor:
    return F.avg_pool2d(_planes(origins), ORIGINS_STRIDE, ceil_mode=True)


def under_crop(whole: Tensor, origins: Tensor) -> Tensor:
    """A whole picture's planes (C, H, W), cut as the crop was: (C, h, w), zero on its padding."""
    grid = origins.permute(1, 2, 0)[None]
    cut = F.grid_sample(whole[None].float(), grid, padding_mode="border", align_corners=False)[0]
    return cut * (grid.abs().amax(3) <= 1)


class WholeImages(data.Dataset):
    """Batches of scaled images of one size, with full-size masks. Past the last, they are empty.

    A batch has one image, or as many as have `most_pixels` together.
    """

    def __init__(self, stream: TrainingStream, samples: list[Sample], most_pixels: int = 0) -> None:
        self.dataset = stream.dataset
        self.input_size, self.view_size = stream.augment.input_size, stream.view_size
        self.batches: list[list[Sample]] = []
        filling: dict[Size, list[Sample]] = {}
        for sample in samples:
            size = self._size_of(sample)
            scaled = math.prod(self.input_size.for_image(*size))
            room = min(MOST_IMAGES, most_pixels // scaled, MOST_MASK_PIXELS // math.prod(size))
            if not 0 < len(filling.get(size, ())) < room:
                filling[size] = []
                self.batches.append(filling[size])
            filling[size].append(sample)

    def _size_of(self, sample: Sample) -> Size:
        height, width = self.dataset.facts[sample].size
        return height, width

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if index >= len(self.batches):
            return {}
        samples, dataset = self.batches[index], self.dataset
        size = self._size_of(samples[0])
        seen = self.input_size.for_image(*size)
        scaled = [resize_rgb(dataset.read_photo(sample), seen) for sample in samples]
        images = torch.from_numpy(np.stack(scaled)).permute(0, 3, 1, 2)
        batch = {"image": images, "names": [sample.name for sample in samples], "size": size}
        if self.view_size:
            batch["views"] = [torch.tensor(resize_rgb(s, self.view_size(*seen))) for s in scaled]
        if samples[0].mask:
            masks = [torch.from_numpy(dataset.read_labels(sample)) for sample in samples]
            batch["mask"] = torch.stack(masks) if masks[1:] else masks[0][None]
        return batch
