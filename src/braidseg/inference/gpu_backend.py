"""The fast path on a GPU."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from braidseg.inference.folding import fold
from braidseg.inference.replay import Replay
from braidseg.inference.torch_backend import TorchBackend
from braidseg.models.encoders import Tokens
from braidseg.models.layers import as_output
from braidseg.models.parts import architecture_of
from braidseg.scaling import Size
from braidseg.targets import is_own


class GpuBackend(TorchBackend):
    """Folded, and on CUDA in half precision, with a frame's kernels replayed as one graph.

    Takes the network over. `size` is one that it can run at.
    """

    def __init__(self, network: nn.Module, size: Size, device: str | None = None) -> None:
        super().__init__(network, device)
        fold(network, size)
        self.dtype = torch.float16 if self.device == "cuda" else torch.float32
        self.precision = str(self.dtype).removeprefix("torch.")
        # Code from outside may mix in float32 tensors, which only autocast reconciles.
        self._autocasts = self.dtype == torch.float16 and not is_own(architecture_of(network))
        for layer in network.modules():
            if isinstance(layer, Tokens):
                layer.positions = lru_cache(1)(layer.positions)  # type: ignore[method-assign]
            if isinstance(layer, nn.Conv2d | nn.Linear) or not self._autocasts:
                layer.to(self.dtype)
        self.replay = Replay()

    def _logits(self, rgb: Tensor) -> Tensor:
        images = self.model.normalise(rgb[None])
        with torch.autocast(self.device, torch.float16, self._autocasts, cache_enabled=False):
            output = self.model.network(images if self._autocasts else images.to(self.dtype))
        return as_output(output).logits[0].permute(1, 2, 0)

    @torch.no_grad()
    def run(self, rgb: np.ndarray) -> Tensor:
        logits = self.replay(self._logits, self.put(rgb).to(self.device))
        return logits.to(self.logits_device, torch.float32, copy=True)
