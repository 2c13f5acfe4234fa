"""A checked dataset: its splits, its classes, and everything that is wrong with it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from braidseg.data.encoding import Encoding, decide
from braidseg.data.layouts.detect import list_dataset
from braidseg.data.listing import SPLITS, Listing, Problem, Sample
from braidseg.data.masks import show_value
from braidseg.data.options import DataOptions
from braidseg.data.splitting import Splits, copies, hold_out, leaks
from braidseg.data.survey import Facts, survey
from braidseg.errors import UserError, shortlist, suggest
from braidseg.files import json_hash
from braidseg.labels import IGNORE, LabelSet

BENCHMARKS = ("camvid", "cityscapes", "voc")
EVERYTHING = "all"  # in place of a split
SHOWN_PROBLEMS = 30


@dataclass(frozen=True)
class Dataset:
    root: Path
    layout: str
    splits: Splits
    encoding: Encoding
    facts: dict[Sample, Facts]
    problems: list[Problem]
    names_classes: bool  # the folder has a class list of its own
    held_out: bool  # the val split is ours
    unlabelled: list[Sample] = field(default_factory=list)  # from elsewhere, for a teacher

    @property
    def labels(self) -> LabelSet:
        return self.encoding.labels

    def samples(self, split: str) -> list[Sample]:
        if split == EVERYTHING:
            return [sample for samples in self.splits.values() for sample in samples]
        if split not in SPLITS:
            raise UserError(f"There is no split {split!r}. {suggest(split, [*SPLITS, EVERYTHING])}")
        if split not in self.splits:
            raise UserError(f"{self.root} has no {split} images, only {shortlist(self.splits)}.")
        return self.splits[split]

    def labelled(self, split: str) -> list[Sample]:
        samples = [sample for sample in self.samples(split) if sample.mask]
        if not samples:
            advice = "Segment it with `braidseg predict`."
            if self.layout in ("cityscapes", "voc"):
                advice = (
                    "To write a submission for the benchmark's server, run: braidseg evaluate "
                    "MODEL DATA --split test --submission FILE"
                )
            raise UserError(f"The {split} split of {self.root} has no public labels. {advice}")
        return samples

    def read_labels(self, sample: Sample) -> np.ndarray:
        assert sample.mask is not None
        return self.encoding.decode(sample.mask.read())

    def pixel_counts(self, samples: Iterable[Sample]) -> np.ndarray:
        """(samples, classes), from the survey: no mask is read again."""
        table, rows = self.encoding.table, []
        for sample in samples:
            row = [0] * (IGNORE + 1)
            for value, count in self.facts[sample].histogram(self.encoding.by_colour).items():
                row[table.get(value, IGNORE)] += count
            rows.append(row[: len(self.encoding.classes)])
        return np.array(rows, np.int64).reshape(len(rows), len(self.encoding.classes))

    def fingerprint(self, splits: Iterable[str] = ("train", "val")) -> str:
        """A hash of the splits' contents, in order, and of how they are read."""
        members = self.splits | {EVERYTHING: self.samples(EVERYTHING)}
        contents = [
            [[self.facts[s].image_hash, self.facts[s].mask_hash] for s in members.get(split, [])]
            for split in splits
        ]
        return json_hash([contents, self.labels.names, sorted(self.encoding.table.items())])

    def value_options(self) -> dict[str, Any]:
        """The `data.classes` and `data.ignore` that read other masks the way these were read."""
        classes = {c.name: [show_value(v) for v in c.values] for c in self.encoding.classes}
        return {"classes": classes, "ignore": [show_value(v) for v in self.encoding.ignored]}

    def split_record(self) -> dict[str, dict[str, str]]:
        """For each split, the name and content hash of its images."""
        parts = self.splits | ({"unlabelled": self.unlabelled} if self.unlabelled else {})
        return {
            split: {sample.name: self.facts[sample].image_hash for sample in samples}
            for split, samples in parts.items()
        }

    def with_split(self, record: dict[str, dict[str, str]]) -> "Dataset":
        """Puts images on the side that a run recorded, so that none it trained on is scored."""
        side = {image: split for split in SPLITS for image in record.get(split, {}).values()}
        splits: Splits = {"test": self.splits["test"]} if "test" in self.splits else {}
        for sample in self.splits.get("train", []) + self.splits.get("val", []):
            if split := side.get(self.facts[sample].image_hash):
                splits.setdefault(split, []).append(sample)
        return replace(self, splits={s: sorted(v, key=lambda x: x.name) for s, v in splits.items()})

    def describe(self) -> str:
        sizes = ", ".join(f"{len(samples)} {split}" for split, samples in self.splits.items())
        ours = " (val is held out from the rest)" if self.held_out else ""
        ours += f", and {len(self.unlabelled)} unlabelled" * bool(self.unlabelled)
        return f"{self.root}: {self.layout} layout, {sizes}{ours}\n{self.encoding.describe()}"

    def messages(self, severity: str) -> list[str]:
        return [problem.message for problem in self.problems if problem.severity == severity]

    def refuse_if_broken(self) -> "Dataset":
        if errors := self.messages("error"):
            raise UserError(abridged(errors, SHOWN_PROBLEMS))
        return self


def abridged(messages: list[str], limit: int) -> str:
    rest = len(messages) - limit
    more = [f"... and {rest} more. `braidseg check` lists them all."] if rest > 0 else []
    return "\n".join(messages[:limit] + more)


def open_dataset(root: Path, options: DataOptions, for_run: bool = False) -> Dataset:
    """Reads and checks a folder. Faults in single files are gathered, not raised.

    A benchmark keeps its official splits, unless a run needs a val split that is not there.
    """
    return examine(root, list_dataset(root, options), options, for_run)


def examine(root: Path, listing: Listing, options: DataOptions, for_run: bool) -> Dataset:
    surveyed = survey(root, listing.samples)
    problems = listing.problems + [Problem(e) for facts in surveyed.values() for e in facts.errors]
    encoding, value_problems = decide(listing, surveyed, options)

    facts = {sample: seen for sample, seen in surveyed.items() if not seen.errors}
    given = {split: [s for s in found if s in facts] for split, found in listing.splits.items()}
    if facts and all(seen.dim for seen in facts.values()):
        message = (
            f"The 16-bit photos in {root} use at most 12 bits, so they are read as nearly black. "
            "Stretch them to the full range, or save them with 8 bits."
        )
        problems.append(Problem(message))
    groups = copies(facts)
    splits = {split: given[split] for split in SPLITS if given.get(split)}
    if for_run or not listing.layout.startswith(BENCHMARKS):
        splits = hold_out(given, groups, facts, options)
    problems += value_problems + leaks(splits, groups)
    dataset = Dataset(
        root,
        listing.layout,
        splits,
        encoding,
        facts,
        problems,
        names_classes=bool(listing.classes),
        held_out="val" in splits and not given.get("val"),
    )
    if not dataset.messages("error"):
        problems += _class_problems(dataset)
    return dataset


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
        problems.append(Problem(message, "warning"))
    if unscored := names[trained & ~seen.get("val", trained)].tolist():
        message = (
            f"No val image shows {shortlist(unscored)}, so val cannot tell how well they are found."
        )
        problems.append(Problem(message, "warning"))
    return problems
