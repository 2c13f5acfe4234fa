"""Has cuDNN time its kernels and keep the quickest."""

from typing import Any

import torch
from pytorch_lightning import Callback


class KernelSearch(Callback):
    """Only for training's crops. Photos come in many shapes, and each would start a new search."""

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        torch.backends.cudnn.benchmark = True

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        torch.backends.cudnn.benchmark = False

    def on_exception(self, *_: Any, **__: Any) -> None:
        self.on_train_batch_end()
