"""Labels from logits, made on the device that has them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from braidseg.inference.upsample import to_labels
from braidseg.scaling import Size

MOST_UPSAMPLED = 2**27  # values; a larger photo is upsampled in patches, on the CPU


def tensor_labels(logits: Tensor, size: Size) -> Tensor:
    """As `to_labels`: from (h, w, classes) to uint8 (H, W)."""
    logits = logits.detach()
    if logits.is_cpu or size[0] * size[1] * logits.shape[2] > MOST_UPSAMPLED:
        return torch.from_numpy(to_labels(logits.float().cpu().numpy(), size))
    planes = logits.permute(2, 0, 1)[None].to(torch.float32, memory_format=torch.contiguous_format)
    return F.interpolate(planes, size, mode="bilinear")[0].argmax(0).byte()
