"""Launches all of a function's CUDA kernels as one graph.

On a small batch, Python takes several times as long to launch the kernels as a GPU to run them.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

WARM_UP = 3  # calls of one shape in a row, in which libraries choose kernels and allocate

aten = torch.ops.aten


class Waits(TorchDispatchMode):
    """Notes the operations in which the host and a device wait for each other."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        given, made = _tensors((args, kwargs)), _tensors(result)
        if any(not tensor.is_cpu for tensor in given + made):
            # A single number on the host travels with the launch, unless it is copied.
            is_copy = op in (aten._to_copy.default, aten.copy_.default)
            crosses = any(t.is_cpu and (t.ndim or is_copy) for t in given + made)
            if crosses or _depends_on_values(op, given):
                self.found.append(str(op))
        return result


def _depends_on_values(op: Any, given: list[Tensor]) -> bool:
    if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        return any(index.dtype == torch.bool for index in given[1:])
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return op is aten.lift_fresh.default or bool(tags & set(op.tags))


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()  # freeing an earlier job's graph would spoil the capture
    # Otherwise graphs share cuBLAS's workspace, and the first to go frees it under the others.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        # Other threads go on pinning batches and fetching labels.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if was_collecting:
            gc.enable()


class Replay:
    """Calls a function of tensors, always the same one, and replays it once their shapes repeat.

    A replay runs no Python, and overwrites the last one's results. A function that waits for the
    device cannot be captured, and is simply called.
    """

    def __init__(self) -> None:
        self._patience, self._can_capture = WARM_UP, True
        self._forget()

    def _forget(self) -> None:
        self._shapes: Any = None
        self._in_a_row = 0
        self._captured: tuple[torch.cuda.CUDAGraph, list[Tensor], Any] | None = None

    def __reduce__(self) -> Any:
        return Replay, ()  # a graph belongs to the original's tensors

    @property
    def is_replaying(self) -> bool:
        return self._captured is not None

    def __call__(self, function: Callable[..., Any], *inputs: Any) -> Any:
        tensors, layout = pytree.tree_flatten(inputs)
        if not (tensors[0].is_cuda and self._can_capture):
            return function(*inputs)
        if (shapes := [(t.shape, t.dtype) for t in tensors]) != self._shapes:
            self._patience *= 2 if self._captured else 1  # capturing costs as much as many calls
            self._forget()
        self._shapes, self._in_a_row = shapes, self._in_a_row + 1
        if self._in_a_row == 2:  # the first call may fill caches
            with torch.compiler.set_stance("force_eager"), Waits() as waits:
                result = function(*inputs)
            self._can_capture = not waits.found
            return result
        if not self._captured:
            if self._in_a_row <= self._patience:
                return function(*inputs)
            graph, held = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            with _capturing(graph):
                self._captured = graph, held, function(*pytree.tree_unflatten(held, layout))
        graph, held, result = self._captured
        torch._foreach_copy_(held, tensors)
        graph.replay()
        return result
