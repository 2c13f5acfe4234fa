"""Opens a run's dataset as the run began with it, whatever today's defaults would choose."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from braidseg.data.classes import BACKGROUND
from braidseg.data.dataset import Dataset, SplitRecord
from braidseg.data.layouts.folders import WhichMasks
from braidseg.depth import FULL_RANGE
from braidseg.errors import UserError
from braidseg.run_folder import RunFolder
from braidseg.runs.config import Data, open_data


def open_recorded(run: RunFolder, data: Data) -> Dataset:
    """The caller compares fingerprints: if no reading has the run's, its data has changed."""
    info, record = run.info(), run.split()
    if "reading" not in info:
        # Version 0.1.0 recorded none. It kept the top 8 bits of photos, and made a class of
        # every value and of every line in a list.
        data = data.model_copy(update={"photo_range": FULL_RANGE})
    recorded = [info["reading"]] if "reading" in info else _implied(info["classes"])
    for dataset in _candidates(data, [{}, *recorded], record):
        if (named := _renamed(dataset, info["classes"])).fingerprint() == info["data_fingerprint"]:
            return named
    return open_data(data, record)


def _candidates(
    data: Data, readings: list[dict[str, Any]], record: SplitRecord
) -> Iterator[Dataset]:
    """The run may have taken one of several sets of masks, or missed the folder's own splits."""
    for reading in readings:
        try:
            yield (dataset := open_data(data.model_copy(update=reading), record))
            yield dataset.with_split(record)
        except WhichMasks as question:
            for choice in question.choices if not data.masks else ():
                yield from _candidates(data.model_copy(update={"masks": choice}), readings, record)
            return
        except UserError:
            continue


def _implied(names: list[str]) -> Iterator[dict[str, Any]]:
    values = [re.fullmatch(r"class_(?:([0-9a-f]{6})|(-?\d+))", name) for name in names]
    if all(match or name == BACKGROUND for name, match in zip(names, values, strict=True)):
        pairs = zip(names, values, strict=True)
        yield {"classes": {n: (f"#{m[1]}" if m[1] else int(m[2])) if m else 0 for n, m in pairs}}
    yield {"classes": {name: number for number, name in enumerate(names)}}


def _renamed(dataset: Dataset, names: list[str]) -> Dataset:
    """Names change nothing that is learnt, so the run keeps its own."""
    if len(names) != len(dataset.labels):
        return dataset
    classes = zip(dataset.encoding.classes, names, strict=True)
    renamed = tuple(replace(one, name=name) for one, name in classes)
    return replace(dataset, encoding=replace(dataset.encoding, classes=renamed))
