"""Keeps the last few networks that were converted or compiled, since either takes seconds.

A file's name holds its key and its own hash, so a damaged one is not used.
A cache that cannot be used costs only time: a small device may have nowhere to write.
"""

from bisect import bisect
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from braidseg.cache import HASH
from braidseg.errors import UserError
from braidseg.files import atomic, bytes_hash, cache_dir, file_hash

MOST_FILES, MOST_BYTES = 16, 2 * 10**9  # of each kind


def recall(kind: str, key: str) -> Path | None:
    with suppress(OSError, UserError):
        for path in cache_dir(kind).glob(f"{key}-*.{kind}"):
            if path.stem.endswith(file_hash(path)):
                return path
    return None


def keep(kind: str, key: str, contents: bytes) -> None:
    with suppress(OSError, UserError):
        folder = cache_dir(kind)
        with atomic(folder / f"{key}-{bytes_hash(contents)}.{kind}") as temporary:
            temporary.write_bytes(contents)
        own = folder.glob(f"{HASH}-{HASH}.{kind}")
        newest_first = sorted(own, key=lambda path: -path.stat().st_mtime)
        totals = list(accumulate(path.stat().st_size for path in newest_first))
        for old in newest_first[max(1, min(MOST_FILES, bisect(totals, MOST_BYTES))) :]:
            old.unlink(missing_ok=True)
