"""Loaders that resume exactly, and that share the work among processes without repeating any.

The samplers are DistributedSamplers, so that Lightning leaves them as they are.
"""

import gc
import math
import signal
import sys
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, default_collate

# Forked workers share the decoded pictures, start at once, and need no `__main__` guard.
START_METHOD = "fork" if sys.platform == "linux" else None
# Launchers send these to every process. Only the trainer can save, and it needs its workers to.
STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, n)]


def start_worker(worker: int) -> None:
    gc.freeze()  # a forked worker must not free the CUDA objects in its parent's garbage
    cv2.setNumThreads(0)  # the other workers have the other cores
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@dataclass
class Position:
    """How far along the series of crops training is, over all processes."""

    crops: int = 0


class _Onwards(DistributedSampler):
    def __init__(self, loader: "CropLoader", stream: Any, rank: int, processes: int) -> None:
        super().__init__(stream, processes, rank)
        self.position, self.total, self.batches = loader.position, loader.total, loader.batches

    def __len__(self) -> int:
        return self.batches * self.total // self.num_replicas

    def __iter__(self) -> Iterator[int]:
        # In a row, so that labelled and unlabelled pictures, which alternate, reach every process.
        share = self.total // self.num_replicas
        first = self.position.crops + self.rank * share
        for start in range(first, first + self.batches * self.total, self.total):
            yield from range(start, start + share)


class CropLoader(DataLoader):
    """Each epoch takes the next `batches` batches, of `total` crops over all processes."""

    def __init__(
        self,
        stream: Dataset,
        position: Position,
        total: int,
        batches: int,
        rank: int,
        processes: int,
        **options: Any,
    ) -> None:
        self.position, self.total, self.batches = position, total, batches
        sampler = _Onwards(self, stream, rank, processes)
        super().__init__(
            stream, total // processes, sampler=sampler, collate_fn=_collated, **options
        )

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Counted here, since workers make the sampler run ahead of training.
        for batch in super().__iter__():
            self.position.crops += self.total
            yield batch

    def state_dict(self) -> dict[str, int]:
        return {"crops": self.position.crops}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.position.crops = state["crops"]


def _collated(items: list[dict[str, torch.Tensor]]) -> dict[str, Any]:
    """Images stay channels-last in memory, as they were decoded and as networks want them."""
    views = [item.pop("views") for item in items if "views" in item]  # their shapes may differ
    batch = default_collate([item | {"image": item["image"].permute(1, 2, 0)} for item in items])
    return (
        batch | {"image": batch["image"].permute(0, 3, 1, 2)} | ({"views": views} if views else {})
    )


class EvenShares(DistributedSampler):
    """Evens shares out with indices past the end, where torch's would repeat some images."""

    def __init__(self, images: Sized, rank: int, processes: int) -> None:
        super().__init__(images, processes, rank)  # type: ignore[arg-type]
        self.indices = range(rank, math.ceil(len(images) / processes) * processes, processes)

    def __iter__(self) -> Iterator[int]:
        return iter(self.indices)
