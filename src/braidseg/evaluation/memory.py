"""The counterpart of `keep_freed_memory`."""

import ctypes
import platform

LARGE_PIXELS = 2**24  # after a smaller image, faulting the memory in again would only cost time


def release_freed_memory() -> None:
    """A large photo's arrays cannot reuse what training steps and decoders have left behind."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
