"""Running a network in PyTorch: the reference on any device, and the fast path on CUDA."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from braidseg.inference.backends import Backend, recently_used
from braidseg.inference.slow_features import SlowFeatures
from braidseg.models.layers import Normalise, as_output
from braidseg.models.parts import normalisation_of
from braidseg.models.two_strands import TwoStrands
from braidseg.scaling import Size, resize_rgb, size_of

MAX_GPU_UPSAMPLE = 2**27  # values; a larger photo is upsampled in patches, on the CPU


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
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.threads = torch.get_num_threads()
        self.model = FromBytes(network).eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def run(self, rgb: np.ndarray) -> Tensor:
        return self.model(torch.tensor(rgb[None], device=self.device))[0].permute(1, 2, 0)

    def to_numpy(self, logits: Tensor) -> np.ndarray:
        return logits.float().cpu().numpy()


class CachedStrandBackend(TorchBackend):
    """For scoring, which meets the same pictures again: after training, and for every seed."""

    def __init__(self, network: TwoStrands) -> None:
        super().__init__(network)
        self.network, self.features = network, SlowFeatures(network)

    @torch.inference_mode()
    def run(self, rgb: np.ndarray) -> Tensor:
        view = resize_rgb(rgb, self.network.slow.view_size(*size_of(rgb)))
        (features,) = self.features([torch.tensor(view, device=self.device)])
        projected = self.network.project(features[None].float())
        images = self.model.normalise(torch.tensor(rgb[None], device=self.device))
        output = as_output(self.network(images, self.network.context(images, projected)))
        return output.logits[0].permute(1, 2, 0)


class CudaGraphBackend(TorchBackend):
    """Half precision, BatchNorm folded, and all kernel launches of a frame replayed as one."""

    precision = "float16"

    def __init__(self, network: nn.Module) -> None:
        super().__init__(fold_batch_norm(network.eval()), "cuda")
        self._graphs: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def _capture(self, shape: tuple[int, ...]) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        rgb = torch.zeros(1, *shape, dtype=torch.uint8, device="cuda")
        graph, warm_up = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            warm_up.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(warm_up):
                for _ in range(3):
                    self.model(rgb)
            torch.cuda.current_stream().wait_stream(warm_up)
            with torch.cuda.graph(graph):
                logits = self.model(rgb)
        return graph, rgb, logits

    @torch.inference_mode()
    def run(self, rgb: np.ndarray) -> Tensor:
        graph, graph_input, logits = recently_used(self._graphs, rgb.shape, self._capture)
        graph_input[0].copy_(torch.tensor(rgb))
        graph.replay()
        torch.cuda.synchronize()
        return logits[0].permute(1, 2, 0).clone()

    def to_labels(self, logits: Tensor, size: Size) -> np.ndarray:
        if size[0] * size[1] * logits.shape[2] > MAX_GPU_UPSAMPLE:
            return super().to_labels(logits, size)
        full = F.interpolate(logits.permute(2, 0, 1)[None], size, mode="bilinear")
        return full[0].argmax(0).byte().cpu().numpy()


def fold_batch_norm(network: nn.Module) -> nn.Module:
    for block in [layer for layer in network.modules() if isinstance(layer, nn.Sequential)]:
        for index in range(len(block) - 1):
            conv, norm = block[index], block[index + 1]
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                block[index], block[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    return network
