"""What a researcher brings: blocks, losses, a logger and callbacks."""

import json
import os
import signal
from pathlib import Path

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from torch import nn
from torch.nn import functional as F
from torch.optim import SGD


class GatedFusion(nn.Module):
    def __init__(self, width, kernel=1):
        super().__init__()
        self.gate = nn.Conv2d(width, width, kernel, padding=kernel // 2)

    def forward(self, high, low, semantic):
        return high + self.gate(high).sigmoid() * F.interpolate(low, high.shape[2:])


class ScaledLoss(nn.CrossEntropyLoss):
    def __init__(self, scale=1.0):
        super().__init__(ignore_index=255)
        self.scale = scale

    def forward(self, logits, target):
        return self.scale * super().forward(logits, target)


def scaled_loss(logits, target, scale=1.0):
    return scale * F.cross_entropy(logits, target, ignore_index=255)


def focal(logits, target):
    """Equation 4 of Lin et al., 2017."""
    truths = (-F.cross_entropy(logits, target, ignore_index=255, reduction="none")).exp()
    return (-((1 - truths) ** 2) * truths.log())[target != 255].mean()


class Lines(Logger):
    name, version = "lines", 0

    def __init__(self, file):
        super().__init__()
        self.file = Path(file)

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        with self.file.open("a") as file:
            print(json.dumps(metrics), file=file)


class CtrlC(Callback):
    """Presses it after the step that the environment names, so the run stays the same run."""

    def on_train_batch_end(self, trainer, *_):
        if os.environ.get("CTRL_C_AT") == str(trainer.global_step):
            signal.raise_signal(signal.SIGINT)


class Linear(nn.Conv2d):
    """No BatchNorm or dropout, so an image's logits do not depend on its batch."""

    def __init__(self, num_classes):
        super().__init__(3, num_classes, 1)


class Activated(nn.Sequential):
    def __init__(self, num_classes, activation=nn.ReLU):
        super().__init__(nn.Conv2d(3, 4, 1), activation(), nn.Conv2d(4, num_classes, 1))


def any_sgd(parameters, **options):
    return SGD(parameters, **options)
