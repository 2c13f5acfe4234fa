"""Keeps the last used networks as converted or compiled, since either takes seconds.

A file's name holds its key and its own hash, so a damaged one is not used.
A cache that cannot be used costs only time: a small device may have nowhere to write.
"""

import os
import shutil
import time
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from braidseg.cache import GRACE, HASH, LEFT_ON_DISK
from braidseg.errors import UserError
from braidseg.files import PARTIAL, atomic, bytes_hash, cache_dir, file_hash

MOST_FILES, MOST_BYTES = 16, 2 * 10**9  # of each kind


def recall[Network](kind: str, key: str, read: Callable[[Path], Network]) -> Network | None:
    """Another process may remove the file at any time, so a failure to read it is a miss."""
    with suppress(OSError, UserError):
        for path in cache_dir(kind).glob(f"{key}-*.{kind}"):
            if path.stem.endswith(file_hash(path)):
                _mark_used(path)
                return read(path)
    return None


def keep(kind: str, key: str, contents: bytes) -> None:
    with suppress(OSError, UserError):
        folder = cache_dir(kind)
        _make_room(folder, f"{HASH}-{HASH}.{kind}", len(contents))
        if shutil.disk_usage(folder).free - len(contents) >= LEFT_ON_DISK:
            path = folder / f"{key}-{bytes_hash(contents)}.{kind}"
            with atomic(path) as temporary:
                temporary.write_bytes(contents)
            _mark_used(path)


def _mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path, (time.time(),) * 2)  # the system's own stamp is coarser


def _make_room(folder: Path, names: str, size: int) -> None:
    for partial in folder.glob(f"{PARTIAL}*-{names}"):  # left by a process that was killed
        if partial.stat().st_mtime < time.time() - GRACE:
            partial.unlink(missing_ok=True)
    latest_first = sorted(folder.glob(names), key=lambda path: -path.stat().st_mtime)
    totals = list(accumulate(path.stat().st_size for path in latest_first))
    for unused in latest_first[min(MOST_FILES - 1, bisect(totals, MOST_BYTES - size)) :]:
        unused.unlink(missing_ok=True)
