"""Synchronised BatchNorm that computes what the network's own layers do.

torch's conversion drops the activations that timm keeps inside its BatchNorm layers, and
`PooledNorm`'s rule for small batches.
"""

from pytorch_lightning.plugins import LayerSync
from torch import Tensor, distributed, nn

from braidseg.models.layers import MIN_POOLED_BATCH, PooledNorm, with_running_statistics


class SyncPooledNorm(nn.SyncBatchNorm):
    """The batch that counts is that of all processes."""

    def forward(self, x: Tensor) -> Tensor:
        processes = distributed.get_world_size() if distributed.is_initialized() else 1
        if self.training and len(x) * processes < MIN_POOLED_BATCH:
            return with_running_statistics(self, x)
        return super().forward(x)


class SyncBatchNorms(LayerSync):
    """Each stand-in shares its tensors with the layer that it replaces, until that is put back."""

    def __init__(self) -> None:
        self.originals: dict[str, nn.Module] = {}

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm

        self.originals = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        }
        for name, layer in self.originals.items():
            synchronised = convert_sync_batchnorm(layer)
            if isinstance(layer, PooledNorm):
                synchronised.__class__ = SyncPooledNorm
            model.set_submodule(name, synchronised.train(layer.training))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for name, layer in self.originals.items():
            for key, buffer in model.get_submodule(name).named_buffers(recurse=False):
                setattr(layer, key, buffer)  # moving to a device has replaced these
            model.set_submodule(name, layer)
        return model
