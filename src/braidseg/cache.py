"""Keeps the caches that grow with the data within one disk budget. The longest unused go first.

A job can make a feature file again at any time. It cannot do without a teacher's probabilities or
a video's frames, so those folders are spared while a job uses them, even past the budget.
"""

import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from braidseg.errors import UserError
from braidseg.files import cache_dir, cache_root

BUDGET_VARIABLE, DEFAULT_BUDGET_GB = "BRAIDSEG_CACHE_GB", 10
FEATURES, TEACHERS, FRAMES = "features", "teachers", "frames"
HASH = "[0-9a-f]" * 32  # the cache may be put where a user has a frames/ of their own
LAST_USE = ".used"  # stands for its folder: a frame with a new date would be checked again
GRACE = 24 * 3600  # seconds after which a folder's job is taken to have ended
LEFT_ON_DISK = 2 * 10**9  # bytes, for checkpoints and everything else
RECOUNT = 2**28  # bytes between counts, since other jobs write too


def budget() -> float:
    """In bytes."""
    text = os.environ.get(BUDGET_VARIABLE) or DEFAULT_BUDGET_GB
    with suppress(ValueError):
        if 0 <= (gigabytes := float(text)) < math.inf:
            return gigabytes * 1e9
    raise UserError(f"{BUDGET_VARIABLE}={text} must be a number of gigabytes, such as 20.")


def mark_used(path: Path) -> None:
    """Does nothing to a file outside these caches."""
    if path.parent.parent.parent == cache_root() and path.parent.match(HASH):
        with suppress(OSError):  # whoever reads the file reports it
            if (clock := _clock_of(path)) != path:
                clock.touch()
            os.utime(clock, (time.time(),) * 2)  # the system's own stamp is coarser


def _clock_of(path: Path) -> Path:
    return path.with_name(LAST_USE) if _grace(path) else path


def _last_use(path: Path) -> float:
    return max(file.stat().st_mtime for file in {path, _clock_of(path)} if file.exists())


def _grace(path: Path) -> float:
    return 0 if path.parent.parent.name == FEATURES else GRACE


class Room:
    """Makes room for one job's files. It spares those used since the job began.

    Otherwise, a dataset larger than the budget would push out each file just before its next use.
    """

    def __init__(self) -> None:
        self._began, self._budget = time.time(), budget()
        self._free, self._since_count = 0.0, math.inf
        self._oldest_last: list[Path] = []

    def make(self, size: int = 0) -> bool:
        """Whether `size` more bytes fit, once older files are gone."""
        if self._since_count > RECOUNT:
            self._count()
        while self._free < size and self._oldest_last:
            path = self._oldest_last.pop()
            with suppress(OSError, ValueError):  # another job has removed it
                if _last_use(path) < self._began - _grace(path):
                    freed = path.stat().st_size
                    path.unlink()
                    self._free += freed
        if self._free < size:
            return False
        self._free -= size
        self._since_count += size
        return True

    def _count(self) -> None:
        last_uses, used = {}, 0
        for name in (FEATURES, TEACHERS, FRAMES):
            for path in cache_dir(name).glob(f"{HASH}/*"):
                with suppress(OSError, ValueError):
                    used += path.stat().st_size
                    last_uses[path] = _last_use(path)
        on_disk = shutil.disk_usage(cache_root()).free - LEFT_ON_DISK
        self._free, self._since_count = min(self._budget - used, on_disk), 0
        self._oldest_last = sorted(last_uses, key=last_uses.__getitem__, reverse=True)
