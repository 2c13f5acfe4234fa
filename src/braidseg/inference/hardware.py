"""What this machine is and what it does well."""

import ctypes
import os
import platform
from functools import cache

from PIL import Image

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@cache
def has_bf16(device: str) -> bool:
    """In hardware: where bfloat16 is emulated, it is slower than float32."""
    import torch

    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def device_name(device: str) -> str:
    if device == "cuda":
        import torch

        return torch.cuda.get_device_name()
    if device == "mps":
        return f"the GPU of {device_name('cpu')}"
    import cpuinfo

    # Virtual machines give many generations of CPU one name.
    cpu = cpuinfo.get_cpu_info()
    features = [
        f for f in ("avx2", "avx512_vnni", "avx512_bf16", "amx_bf16") if f in cpu.get("flags", [])
    ]
    details = ", ".join([f"{usable_cores()} cores", *features])
    return f"{cpu.get('brand_raw', platform.machine())} ({details})"


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and faulting them in again is a quarter of a step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)  # keeping larger ones too fragments the heap
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        Image.core.set_block_size(2**26)  # so that a huge picture's blocks are not among those kept


def release_freed_memory() -> None:
    """A large photo's arrays cannot reuse what training steps and decoders have left behind."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
