"""Which device torch works on."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from braidseg.errors import UserError, say

_chosen: ContextVar[str | None] = ContextVar("device", default=None)


@contextmanager
def using(device: str) -> Iterator[None]:
    """Whatever is loaded in here runs on that device: a job's teacher and its scoring too."""
    token = _chosen.set(device)
    try:
        yield
    finally:
        _chosen.reset(token)


def must_stay_on_cpu() -> bool:
    return _chosen.get() == "cpu"


def best_device() -> str:
    return _chosen.get() or _usable_device()


def has_gpu() -> bool:
    """Where there can be none, it spares the import of torch."""
    may_have = _chosen.get() or shutil.which("nvidia-smi") or sys.platform == "darwin"
    return bool(may_have) and best_device() != "cpu"


def present_device() -> str:
    import torch

    if torch.cuda.is_available():
        return "cuda"
    # Before 2.13, torch has no border padding there, which warps and crops need.
    return "mps" if torch.backends.mps.is_available() and torch.__version__ >= "2.13" else "cpu"


@cache
def _usable_device() -> str:
    try:
        check_kernels(device := present_device())
    except UserError as error:
        say(f"{error} Until then, the CPU is used.")
        return "cpu"
    return device


def check_kernels(device: str) -> None:
    """torch calls a GPU available even if it was built without code for it."""
    import torch

    if device != "cuda" or torch.version.hip:
        return
    major, minor = torch.cuda.get_device_capability()
    built_for = torch.cuda.get_arch_list()
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(built_for)):
        # Machine code serves its own generation; the driver compiles the other kind for later ones.
        if int(number) <= 10 * major + minor and (kind == "compute" or int(number) // 10 == major):
            return
    raise UserError(
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}, which "
        f"is sm_{major}{minor}; it has {', '.join(built_for)}. Install a build for that GPU, from "
        "https://pytorch.org/get-started/locally."
    )
