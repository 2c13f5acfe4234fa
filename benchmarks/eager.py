"""The usual way to run a segmentation network, as the reference for speed."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from braidseg.inference.backends import Backend
from braidseg.inference.torch_backend import FromBytes
from braidseg.scaling import Size


def eager_labels(logits: Tensor, size: Size) -> np.ndarray:
    return F.interpolate(logits, size, mode="bilinear").argmax(1)[0].byte().numpy()


class EagerBackend(Backend):
    """Float32 and NCHW on the CPU; every logit is upsampled."""

    name, precision = "eager torch", "float32"

    def __init__(self, network: nn.Module) -> None:
        self.model, self.threads = FromBytes(network).eval(), torch.get_num_threads()

    @torch.inference_mode()
    def run(self, rgb: np.ndarray) -> Tensor:
        output = self.model.network(self.model.normalise(torch.tensor(rgb[None])).contiguous())
        return output.logits

    def to_labels(self, logits: Tensor, size: Size) -> np.ndarray:
        return eager_labels(logits, size)
