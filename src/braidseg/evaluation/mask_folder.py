"""Predicted masks from any tool, matched to a dataset's images."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from braidseg.data.dataset import Dataset, abridged
from braidseg.data.layouts import cityscapes
from braidseg.data.layouts.pairing import fold, without_mask_tag
from braidseg.data.listing import Sample
from braidseg.data.masks import COLOUR, colour_values, count_values, look_up, read_mask, show_value
from braidseg.errors import UserError, say, shortlist
from braidseg.evaluation.evaluate import Predict
from braidseg.files import visible_files
from braidseg.images import is_image
from braidseg.labels import IGNORE


def read_predictions(folder: Path, dataset: Dataset, split: str) -> Predict:
    """Checks every mask first. What the values mean is decided once, for the whole folder."""
    samples = dataset.labelled(split)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give the one that holds the predicted masks.")
    files, problems = _match(folder, samples, dataset.layout == "cityscapes")
    first_with: dict[int, Path] = {}
    for sample, path in files.items():
        values = read_mask(path).values
        if values.shape != tuple(dataset.facts[sample].size):
            height, width = dataset.facts[sample].size
            problems.append(
                f"{path} is {values.shape[1]}x{values.shape[0]}, but its labels are "
                f"{width}x{height}. Save predictions at the labels' size."
            )
        first_with = dict.fromkeys(count_values(values), path) | first_with
    table = _meaning(set(first_with), dataset)
    problems += [
        f"{path} holds the value {show_value(value)}, but class ids run from 0 to "
        f"{len(dataset.labels) - 1}."
        for value, path in first_with.items()
        if value not in table
    ]
    if problems:
        raise UserError(abridged(problems, 10).partition(" `braidseg check`")[0])
    return lambda sample: look_up(read_mask(files[sample]).values, table, IGNORE)


def _meaning(values: set[int], dataset: Dataset) -> dict[int, int]:
    ids = range(len(dataset.labels))
    if dataset.layout == "cityscapes" and any(len(ids) <= value <= 33 for value in values):
        say(
            "The masks hold values past the last class id, so they are read as Cityscapes labelIds."
        )
        return dict.fromkeys(cityscapes.UNSCORED, IGNORE) | dataset.encoding.table
    if len(ids) == 2 and values <= {0, 255}:
        return {0: 0, 255: 1}
    if values and max(values) >= COLOUR:
        colours = colour_values(np.array(dataset.labels.colours)).tolist()
        return dict(zip(colours, ids, strict=True)) | dataset.encoding.table
    unscored = [value for value in dataset.encoding.ignored if value not in ids]
    return {i: i for i in ids} | dict.fromkeys([IGNORE, *unscored], IGNORE)


def _match(
    folder: Path, samples: list[Sample], is_cityscapes: bool
) -> tuple[dict[Sample, Path], list[str]]:
    def key(stem: str) -> str:
        return "_".join(stem.split("_")[:3]) if is_cityscapes else fold(stem)

    candidates = defaultdict(list)
    for path in visible_files(folder):
        if is_image(path) and path.suffix.lower() not in (".jpg", ".jpeg"):
            for stem in {key(path.stem), without_mask_tag(path.stem)}:
                candidates[stem].append(path)
    files, problems = {}, []
    for sample in samples:
        found = candidates[key(sample.image.stem)] or candidates[key(sample.image.name)]
        likeness = [_shared_folders(path, sample.image) for path in found]
        best = [path for path, like in zip(found, likeness, strict=True) if like == max(likeness)]
        if len(best) == 1:
            files[sample] = best[0]
        elif best:
            problems.append(f"{sample.image} has several predictions: {shortlist(best)}. Keep one.")
        else:
            problems.append(
                f"{folder} has no prediction {sample.image.stem}.png for {sample.image}."
            )
    return files, problems


def _shared_folders(one: Path, other: Path) -> int:
    pairs = zip(reversed(one.parent.parts), reversed(other.parent.parts), strict=False)
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), len(one.parts))
