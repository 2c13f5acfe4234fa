"""Reads a GPU's numbers without leaving it idle."""

from typing import Any

import torch
from torch import Tensor


class OneStepLate:
    """Gives a step's numbers during the next, when they are ready and the GPU has more to do."""

    def __init__(self) -> None:
        self._pending: tuple[Any, Tensor, torch.cuda.Event] | None = None

    def __reduce__(self) -> Any:
        return OneStepLate, ()

    def add(self, values: Tensor, note: Any = None) -> list[tuple[Any, Any]]:
        """Returns the notes and values that can be read now: without CUDA, these very ones."""
        if not values.is_cuda:
            return [(note, values.tolist())]
        copy, event = values.to("cpu", non_blocking=True), torch.cuda.Event()
        event.record()
        earlier = self.rest()
        self._pending = note, copy, event
        return earlier

    def rest(self) -> list[tuple[Any, Any]]:
        if not self._pending:
            return []
        (note, copy, event), self._pending = self._pending, None
        event.synchronize()
        return [(note, copy.tolist())]
