"""Batches for Lightning, from any dataset that `braidseg check` reads."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from braidseg.data.crops import TrainingStream, WholeImages
from braidseg.data.dataset import Dataset
from braidseg.data.loaders import START_METHOD, CropLoader, EvenShares, Position, start_worker
from braidseg.data.options import DataOptions, validated
from braidseg.data.sizes import choose_view
from braidseg.data.sources import default_root, find_root
from braidseg.data.teacher import check_teacher, teacher_probabilities
from braidseg.data.training_set import open_for_training
from braidseg.data.transforms import Augmentation
from braidseg.errors import UserError, say
from braidseg.inference.hardware import usable_cores
from braidseg.scaling import Size

MOST_WORKERS = 16
SCORED_CROPS = 4  # on a GPU, a batch to score is as large as so many of training, which keeps more


def default_seed() -> int:
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


class SegmentationDataModule(LightningDataModule):
    """Reads and checks a labelled folder at once, and holds out a val split if it has none.

    A batch is a dict. `image` is uint8 (N, 3, H, W), and `mask` uint8 (N, H, W) with 255 to
    ignore. Training batches are random crops. The others hold whole images of one original `size`,
    scaled, with a list of their `names` and their masks at that size: several to score on a GPU,
    and otherwise one. `predict` takes test, or else val.
    For a network with a slow strand, `views` lists the whole pictures, small, and `origins` says
    where in them each crop lies.

    Args:
        root: The folder, or "toy".
        batch_size: Over all processes.
        size: (height, width). Images are scaled to this area. By default it follows from the data.
        crop: (height, width) of training crops. Likewise.
        transform: An albumentations transform for each crop, on uint8. What it fills is ignored.
        stretch: (height, width) to resize whole images to, whatever their shape.
        scales: A crop is taken at one of these.
        windows: Of so many random windows, a crop takes the one with the most of rare classes.
        flip: By default on, unless a class name says left or right.
        colour: The strength of colour jitter.
        teacher: A run or an export, whose probabilities come as `teacher_probabilities`.
        unlabelled: A folder of photos and videos, for the teacher to label.
        workers: Loader processes. By default none on a CPU, and up to 16 for a GPU.
        batches_per_epoch: By default, one crop of each image.
        seed: For the crops. By default that of `seed_everything`, or 0.
        options: The other `data.*` keys, such as `classes`, `ignore` and `groups`.
    """

    benchmark = "custom"

    def __init__(
        self,
        root: str | Path | Dataset | None = None,
        batch_size: int = 8,
        *,
        size: Size | None = None,
        crop: Size | None = None,
        transform: Any = None,
        stretch: Size | None = None,
        scales: Sequence[float] = (0.75, 1, 1.25, 1.5),
        windows: int = 3,
        flip: bool | None = None,
        colour: float = 0.2,
        teacher: str | Path | None = None,
        unlabelled: str | Path | None = None,
        workers: int | None = None,
        batches_per_epoch: int | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.options = validated(DataOptions, options, "data.")
        self.teacher = Path(teacher).expanduser() if teacher else None
        self.dataset = root if isinstance(root, Dataset) else self._open(root, unlabelled)
        self.batch_size, self.workers, self.batches_per_epoch = (
            batch_size,
            workers,
            batches_per_epoch,
        )

        is_custom = self.benchmark == "custom"
        view = choose_view(
            self.dataset, is_custom, _sides(size), _sides(stretch), _sides(crop), flip
        )
        self.input_size, self.crop = view.input_size, view.crop
        pixels = self.dataset.pixel_counts(self.dataset.labelled("train")).sum(0)
        augment = Augmentation(
            view.input_size, view.crop, [*scales], view.flip, colour, transform, windows, pixels
        )
        self.stream = TrainingStream(
            self.dataset, augment, default_seed() if seed is None else seed
        )
        self.position = Position()

    def _open(self, root: str | Path | None, unlabelled: str | Path | None) -> Dataset:
        if unlabelled and not self.teacher:
            raise UserError(f"unlabelled={unlabelled} needs a teacher to label it.")
        folder = find_root(str(root)) if root else default_root(self.benchmark)
        dataset = open_for_training(folder, self.options, self.benchmark, unlabelled)
        for message in dataset.messages("warning"):
            say(f"Warning: {message}")
        if self.teacher:
            check_teacher(self.teacher, dataset)
        return dataset

    @property
    def classes(self) -> list[str]:
        """The names, in id order."""
        return list(self.dataset.labels.names)

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        if not (self.trainer and self.trainer.global_step):  # or else `fit` goes on for longer
            self.position.crops = 0  # a checkpoint is loaded after this
        if self.teacher:
            drawn = {*self.stream.samples, *self.dataset.unlabelled}
            if self.trainer and self.trainer.max_steps > 0:  # a short run needs only a part
                batches = self.trainer.max_steps * self.trainer.accumulate_grad_batches
                crops = min(batches * self.batch_size, 2 * len(drawn))
                drawn = set(map(self.stream.sample_at, range(crops)))
            self.stream.teacher_files = teacher_probabilities(self.teacher, self.dataset, drawn)

    def teardown(self, stage: str) -> None:
        self.stream.view_size = None  # the next network may have another

    def train_dataloader(self) -> DataLoader:
        rank, processes = self._process()
        if self.batch_size % processes:
            raise UserError(
                f"batch_size={self.batch_size} is the total over {processes} processes. "
                "Make it a multiple of that."
            )
        batches = self.batches_per_epoch or math.ceil(len(self.stream) / self.batch_size)
        loading = self._loading(batches)
        if loading["num_workers"] and START_METHOD == "fork":
            self.stream.decode_ahead()
        return CropLoader(
            self.stream, self.position, self.batch_size, batches, rank, processes, **loading
        )

    def last_batches(self, count: int) -> DataLoader:
        """Up to so many of those that training has had."""
        count = min(count, self.position.crops // self.batch_size)
        start = Position(self.position.crops - count * self.batch_size)
        return CropLoader(self.stream, start, self.batch_size, count, *self._process())

    def val_dataloader(self) -> DataLoader:
        return self._scored("val")

    def test_dataloader(self) -> DataLoader:
        return self._scored("test")

    def predict_dataloader(self) -> DataLoader:
        samples = self.dataset.splits.get("test") or self.dataset.splits["val"]
        images = WholeImages(self.stream, samples)
        return DataLoader(images, collate_fn=_only_item, **self._loading(len(images)))

    def state_dict(self) -> dict[str, Any]:
        return {"crops": self.position.crops}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.position.crops = state_dict["crops"]

    def _scored(self, split: str) -> DataLoader:
        pixels = 0 if self._device().type == "cpu" else SCORED_CROPS * math.prod(self.crop)
        rank, processes = self._process()
        images = WholeImages(
            self.stream, self.dataset.labelled(split), pixels * self.batch_size // processes
        )
        sampler, loading = EvenShares(images, rank, processes), self._loading(len(images))
        return DataLoader(images, sampler=sampler, collate_fn=_only_item, **loading)

    def _process(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _loading(self, batches: int) -> dict[str, Any]:
        device, workers = self._device(), self.workers or 0
        # On a CPU, the network already has every core.
        if self.trainer and self.workers is None and device.type != "cpu":
            spare = max(1, usable_cores() // self.trainer.num_devices - 1)
            workers = min(MOST_WORKERS, spare, batches)
        processes = {
            "num_workers": workers,
            "multiprocessing_context": START_METHOD if workers else None,
        }
        if not self.trainer:
            return processes
        return processes | {
            "persistent_workers": workers > 0,
            "pin_memory": device.type == "cuda",
            "worker_init_fn": start_worker,
        }


class CamVidDataModule(SegmentationDataModule):
    """CamVid, as SegNet's 11 classes. Without a `root`, it is downloaded once."""

    benchmark = "camvid"


class CityscapesDataModule(SegmentationDataModule):
    """Cityscapes' 19 classes. `root` holds `leftImg8bit` and `gtFine`."""

    benchmark = "cityscapes"


class VOCDataModule(SegmentationDataModule):
    """PASCAL VOC 2012, with SBD's masks if they are there. Without a `root`, it is downloaded."""

    benchmark = "voc"


def _sides(size: Any) -> Size | None:
    if size is None:
        return None
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


def _only_item(items: list[Any]) -> Any:
    return items[0]
