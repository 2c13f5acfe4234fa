"""Running a network in PyTorch as it was trained: the reference, on any device."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from braidseg.inference.backends import Backend
from braidseg.inference.devices import best_device
from braidseg.inference.slow_features import SlowFeatures
from braidseg.inference.tensor_labels import tensor_labels
from braidseg.models.layers import Normalise, as_output
from braidseg.models.parts import normalisation_of
from braidseg.models.two_strands import TwoStrands
from braidseg.scaling import Size, resize_rgb, size_of


@contextmanager
def _in_float32() -> Iterator[None]:
    """By default, cuDNN rounds float32 to ten bits."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


class FromBytes(nn.Module):
    """A network as it is deployed: bytes (N, H, W, 3) in, main logits out."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.normalise = Normalise(normalisation_of(network))
        self.network = network

    def forward(self, rgb: Tensor) -> Tensor:
        return as_output(self.network(self.normalise(rgb))).logits


class TorchBackend(Backend):
    """Float32, on a GPU if there is one. Takes the network over."""

    name = "torch"
    precision = "float32"

    def __init__(self, network: nn.Module, device: str | None = None) -> None:
        self.device = device or best_device()
        # Two threads at once crash Apple's GPU, so there the logits come to the host.
        self.logits_device = "cpu" if self.device == "mps" else self.device
        self.threads = torch.get_num_threads()
        self.model = FromBytes(network).eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    @_in_float32()
    def run(self, rgb: np.ndarray) -> Tensor:
        logits = self.model(torch.tensor(rgb[None], device=self.device))
        return logits[0].permute(1, 2, 0).to(self.logits_device)

    def to_numpy(self, logits: Tensor) -> np.ndarray:
        return logits.float().cpu().numpy()

    def to_labels(self, logits: Tensor, size: Size) -> np.ndarray:
        return tensor_labels(logits, size).cpu().numpy()

    def put(self, values: np.ndarray) -> Tensor:
        is_cuda, kind = self.device == "cuda", getattr(torch, values.dtype.name)
        staged = torch.empty(values.shape, dtype=kind, pin_memory=is_cuda)
        staged.numpy()[:] = values
        return staged.to(self.logits_device, non_blocking=is_cuda)

    def follow(self, logits: Tensor, flow: np.ndarray) -> Tensor:
        height, width = logits.shape[:2]
        grid: np.ndarray = 2 * cv2.resize(flow, (width, height))
        grid[..., 0] += (2 * np.arange(width, dtype=np.float32) + 1) / width - 1
        grid[..., 1] += (2 * np.arange(height, dtype=np.float32)[:, None] + 1) / height - 1
        planes = logits.permute(2, 0, 1)[None]
        moved = F.grid_sample(planes, self.put(grid)[None], "bilinear", "border", False)
        return moved[0].permute(1, 2, 0)

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()


class CachedStrandBackend(TorchBackend):
    """For scoring, which meets the same pictures again: after training, and for every seed."""

    def __init__(self, network: TwoStrands) -> None:
        super().__init__(network)
        self.network, self.features = network, SlowFeatures(network)

    @torch.inference_mode()
    @_in_float32()
    def run(self, rgb: np.ndarray) -> Tensor:
        view = resize_rgb(rgb, self.network.slow.view_size(*size_of(rgb)))
        (features,) = self.features([torch.tensor(view, device=self.device)])
        projected = self.network.project(features[None].float())
        images = self.model.normalise(torch.tensor(rgb[None], device=self.device))
        output = as_output(self.network(images, self.network.context(images, projected)))
        return output.logits[0].permute(1, 2, 0).to(self.logits_device)
