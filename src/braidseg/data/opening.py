"""From a folder to a checked dataset: list it, survey it, decide its values, split it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from braidseg.data.dataset import BENCHMARKS, Dataset
from braidseg.data.encoding import decide
from braidseg.data.layouts.detect import list_dataset
from braidseg.data.listing import Listing
from braidseg.data.names import SPLITS, UNSPLIT
from braidseg.data.options import DataOptions
from braidseg.data.problems import Problem
from braidseg.data.splitting import hold_out, leaks
from braidseg.data.survey import survey
from braidseg.depth import common_range
from braidseg.errors import shortlist


def open_dataset(root: Path, options: DataOptions, for_run: bool = False) -> Dataset:
    """Reads and checks a folder. Faults in single files are gathered, not raised.

    A benchmark keeps its official splits, unless a run needs a val split that is not there.
    """
    return examine(root, list_dataset(root, options), options, for_run)


def examine(root: Path, listing: Listing, options: DataOptions, for_run: bool) -> Dataset:
    surveyed = survey(root, listing.samples)
    facts = {sample: seen for sample, seen in surveyed.items() if not seen.errors}
    encoding, value_problems = decide(listing, facts, options)
    problems = [
        *listing.problems,
        *(error for seen in surveyed.values() for error in seen.errors),
        *(
            Problem.in_file(sample.image, seen.unused, "The rest is not used.", "warning")
            for sample, seen in facts.items()
            if seen.unused
        ),
        *value_problems,
    ]
    given = {split: [s for s in listing.splits.get(split, []) if s in facts] for split in SPLITS}
    given["train"] += [sample for sample in listing.splits.get(UNSPLIT, []) if sample in facts]
    splits = {split: samples for split, samples in given.items() if samples}
    dataset = Dataset(
        root, listing.layout, splits, encoding, facts, problems, bool(listing.classes)
    )
    if dataset.messages("error"):
        return dataset

    if "val" not in splits and (for_run or not listing.layout.startswith(BENCHMARKS)):
        dataset = _with_val(dataset, options)
    elif options.groups:
        what = f"{root} has a val split of its own, so data.groups is not used."
        problems.append(Problem(what, severity="warning"))
    learnt_from = dataset.splits.get("train", facts)
    if levels := [used for sample in learnt_from if (used := facts[sample].levels)]:
        dataset = replace(dataset, photo_range=options.photo_range or common_range(levels))
    looks = dict(zip(facts, dataset.looks(list(facts)), strict=True))
    problems += leaks(dataset.splits, looks) + _class_problems(dataset)
    return dataset


def _with_val(dataset: Dataset, options: DataOptions) -> Dataset:
    pool = dataset.splits.get("train", [])
    held = pool and hold_out(pool, dataset.looks(pool), dataset.pixel_counts(pool) > 0, options)
    if not held:
        return dataset
    splits = {"train": held.train, "val": held.val}
    splits |= {split: samples for split, samples in dataset.splits.items() if split == "test"}
    return replace(dataset, splits=splits, held_out=held.method, unused=held.unused)


def _class_problems(dataset: Dataset) -> list[Problem]:
    names = np.array(dataset.labels.names)
    if len(names) < 2:
        return [
            Problem(
                f"The masks in {dataset.root} hold only one class, so there is nothing to learn. "
                "Check that they were exported with their labels, and not as JPEG."
            )
        ]
    problems = []
    seen = {s: dataset.pixel_counts(samples).any(0) for s, samples in dataset.splits.items()}
    trained = seen.get("train", np.ones(len(names), bool))
    if unlearnt := names[~trained].tolist():
        message = (
            f"No training image shows {shortlist(unlearnt)}: label some, or they are not learnt."
        )
        problems.append(Problem(message, severity="warning"))
    if unscored := names[trained & ~seen.get("val", trained)].tolist():
        message = f"No val image shows {shortlist(unscored)}, which val therefore cannot score."
        problems.append(Problem(message, severity="warning"))
    return problems
