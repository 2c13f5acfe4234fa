"""Predicted masks from any tool, matched to a dataset's images."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from braidseg.data.classes import class_key
from braidseg.data.dataset import Dataset
from braidseg.data.drawing import Blank, Layers
from braidseg.data.layouts.pairing import Match, Pairing
from braidseg.data.layouts.roles import masks_among
from braidseg.data.listing import Folder, MaskFile, MaskSource, Sample
from braidseg.data.masks import (
    TRANSPARENT,
    WHITE,
    RawMask,
    colour_values,
    count_values,
    look_up,
    show_value,
)
from braidseg.data.options import DataOptions
from braidseg.data.problems import Problem, refuse_errors
from braidseg.errors import UserError, say, shortlist
from braidseg.evaluation.evaluate import Predict, spread_over
from braidseg.files import visible_files
from braidseg.labels import IGNORE

IMAGES_TRIED = 8


@dataclass(frozen=True)
class Meaning:
    """One thing that predicted values may stand for."""

    name: str
    table: dict[int, int]
    by_colour: bool = False

    def decode(self, mask: RawMask) -> np.ndarray:
        return look_up(mask.colours if self.by_colour else mask.values, self.table, IGNORE)


def read_predictions(root: Path, dataset: Dataset, split: str) -> Predict:
    """Checks every mask first. What the values mean is decided once, for the whole folder."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Give the one that holds the predicted masks.")
    sources, problems = _match(Folder(root, visible_files(root), DataOptions()), dataset, split)
    first_with: tuple[dict[int, Path], dict[int, Path]] = {}, {}  # values, and their colours
    for sample, source in sources.items():
        mask, path = source.read(), source.paths[0]
        (height, width), size = mask.values.shape, dataset.facts[sample].size
        if (height, width) != tuple(size):
            what = f"is {width}x{height}, but its labels are {size[1]}x{size[0]}"
            problems.append(Problem.in_file(path, what, "Save predictions at the labels' size."))
        for value in count_values(mask.values):
            first_with[False].setdefault(value, path)
            first_with[True].setdefault(
                value if mask.palette is None else int(mask.palette[value]), path
            )
    refuse_errors(problems)

    meanings = list(_meanings(dataset))
    fitting = [m for m in meanings if first_with[m.by_colour].keys() <= m.table.keys()]
    if not fitting:
        value = min(first_with[False].keys() - meanings[0].table.keys())
        raise UserError(
            f"{first_with[False][value]} holds the value {show_value(value)}. Predictions must "
            f"hold class ids from 0 to {len(dataset.labels) - 1}, or the dataset's own values."
        )
    meaning = _likeliest(fitting, sources, dataset)
    if meaning is not meanings[0]:
        say(f"The predictions are read as {meaning.name}.")
    return lambda sample: meaning.decode(sources[sample].read())


def _meanings(dataset: Dataset) -> Iterator[Meaning]:
    ids, encoding = range(len(dataset.labels)), dataset.encoding
    unscored = [value for value in encoding.ignored if value not in ids]
    yield Meaning("class ids", {i: i for i in ids} | dict.fromkeys([IGNORE, *unscored], IGNORE))
    strays = {v for facts in dataset.facts.values() for v in facts.meanings(encoding.by_colour)}
    own = dict.fromkeys(strays, IGNORE) | encoding.table
    yield Meaning("the values of the dataset's own masks", own, encoding.by_colour)
    if len(ids) == 2:
        yield Meaning("black and white", {0: 0, TRANSPARENT: 0, WHITE: 1})
    colours = colour_values(np.array(dataset.labels.colours)).tolist()
    yield Meaning("the classes' colours", dict(zip(colours, ids, strict=True)), by_colour=True)


def _likeliest(
    fitting: list[Meaning], sources: dict[Sample, MaskSource], dataset: Dataset
) -> Meaning:
    """1 and 2 may be ids from 0 or from 1. Under the wrong reading, almost no pixel is right."""
    right = np.zeros(len(fitting), np.int64)
    for sample in spread_over(list(sources), IMAGES_TRIED * (len(fitting) > 1)):
        mask, truth = sources[sample].read(), dataset.read_labels(sample)
        right += [np.count_nonzero(meaning.decode(mask) == truth) for meaning in fitting]
    return fitting[right.argmax()]


def _match(
    folder: Folder, dataset: Dataset, split: str
) -> tuple[dict[Sample, MaskSource], list[Problem]]:
    # Every split's photos take part, or a mask for one of them could pass for another's.
    photos = {Path(*Path(s.name).parts[:-1], s.image.name): s for s in dataset.facts}
    found: dict[Sample, list[Match]] = defaultdict(list)
    for match in Pairing([*photos], [*map(folder.relative, masks_among(folder))]).matches():
        for photo in match.photos:
            found[photos[photo]].append(match)

    sources: dict[Sample, MaskSource] = {}
    problems, samples = [], dataset.labelled(split)
    scored = set(samples)
    for sample in samples:
        matches = [m for m in found[sample] if sum(photos[p] in scored for p in m.photos) == 1]
        paths = _best([folder.root / match.mask for match in matches], sample)
        if layers := _layers([folder.root / match.mask for match in matches], dataset):
            sources[sample] = layers
        elif len(paths) == 1:
            sources[sample] = MaskFile(paths[0])
        elif paths:
            what = f"has several predictions: {shortlist(paths)}"
            problems.append(Problem.in_file(sample.image, what, "Keep one."))
        elif isinstance(sample.mask, Blank) and dataset.layout == "cvat":
            sources[sample] = sample.mask
            say(f"{sample.image} has no prediction. As in CVAT, that counts as all background.")
        else:
            what = f"has no prediction {sample.image.stem}.png in {folder.root}"
            problems.append(Problem.in_file(sample.image, what, "Every image needs one."))
    return sources, problems


def _best(paths: list[Path], sample: Sample) -> list[Path]:
    """A mask named as the image is, or as its labels are, comes before any other."""
    assert sample.mask is not None
    stems = {sample.image.stem, sample.mask.paths[0].stem}
    return [path for path in paths if path.stem in stems] or paths


def _layers(paths: list[Path], dataset: Dataset) -> Layers | None:
    """For a dataset with a folder for each class, predictions may be laid out likewise."""
    values = {class_key(entry.name): entry.values[0] for entry in dataset.encoding.classes}
    keys = [class_key(path.parent.name) for path in paths]
    if dataset.layout != "class-folders" or not keys or not set(keys) <= values.keys():
        return None
    return Layers(tuple(paths), tuple(values[key] for key in keys))
