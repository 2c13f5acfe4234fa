"""Learning-rate schedules: a linear rise, then a decay to zero."""

import math
from collections.abc import Callable
from functools import partial

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

WARMUP = 50


def poly(progress: float) -> float:
    return (1 - progress) ** 0.9


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


DECAYS = {"poly": poly, "cosine": cosine}


def share_at(step: int, steps: float, warmup: int, decay: Callable[[float], float]) -> float:
    if step < warmup:
        return (step + 1) / warmup
    return decay(min(1, (step - warmup) / (steps - warmup)))


def build_scheduler(
    optimiser: Optimizer, steps: float, decay: str = "poly", warmup: int = WARMUP
) -> LambdaLR:
    """The rise takes at most a tenth of the run. With infinite `steps`, there is no decay."""
    rise = int(min(warmup, steps / 10))
    return LambdaLR(optimiser, partial(share_at, steps=steps, warmup=rise, decay=DECAYS[decay]))
