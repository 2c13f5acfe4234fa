"""Remembers what was seen in a dataset's files, until they change."""

import json
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from braidseg.files import atomic, cache_dir, file_stamp, json_hash

VERSION = 3  # raise it when the same files would give other findings


def stamp(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files does."""
    parts: list[object] = []
    for path in paths:
        with suppress(OSError):  # whoever reads the file reports it
            parts.append([path.name, *file_stamp(path)])
    return json_hash(parts)


def remembered[Item: Hashable](
    topic: str,
    root: Path,
    keys: Mapping[Item, str],
    look: Callable[[Item], Any],
    worth_keeping: Callable[[Any], bool] = lambda _: True,
) -> dict[Item, Any]:
    """`look(item)` for each item, unless its key is in the cache. Findings must suit JSON."""
    cache = cache_dir("surveys") / f"{json_hash([VERSION, topic, str(root.resolve())])}.jsonl"
    known: dict[str, Any] = {}
    with suppress(OSError, ValueError), cache.open("rb") as lines:
        known = dict(map(json.loads, lines))
    if new := [item for item, key in keys.items() if key not in known]:
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            findings = tqdm(
                pool.map(look, new), topic, len(new), leave=False, disable=None, delay=1
            )
            known |= {keys[item]: found for item, found in zip(new, findings, strict=True)}
        with atomic(cache) as temporary, temporary.open("w", encoding="ascii") as file:
            kept = (key for key in keys.values() if worth_keeping(known[key]))
            file.writelines(json.dumps([key, known[key]]) + "\n" for key in kept)
    return {item: known[key] for item, key in keys.items()}
