"""A checked dataset: its splits, its classes, and everything that is wrong with it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from braidseg.data.copies import Look
from braidseg.data.drawing import drawn_once
from braidseg.data.encoding import Encoding
from braidseg.data.listing import MaskFile, Sample
from braidseg.data.masks import show_value
from braidseg.data.memo import stamp
from braidseg.data.names import SPLITS
from braidseg.data.problems import Problem, by_kind, refuse_errors
from braidseg.data.splitting import Splits
from braidseg.data.survey import Facts, files_of
from braidseg.depth import FULL_RANGE, PhotoRange
from braidseg.errors import UserError, shortlist, suggest
from braidseg.files import file_hash, json_hash
from braidseg.labels import IGNORE, LabelSet
from braidseg.media.images import read_rgb

BENCHMARKS = ("camvid", "cityscapes", "voc")
EVERYTHING = "all"  # in place of a split

SplitRecord = dict[str, dict[str, str]]  # for each part, its images' names and content hashes


class DataChanged(UserError):
    pass


@dataclass(frozen=True)
class Dataset:
    root: Path
    layout: str
    splits: Splits
    encoding: Encoding
    facts: dict[Sample, Facts]
    problems: list[Problem]
    names_classes: bool  # the folder has a class list of its own
    photo_range: PhotoRange | None = None  # for photos of more than 8 bits
    held_out: str = ""  # how the val split was made, if it is ours
    unused: list[Sample] = field(default_factory=list)  # between train and a held-out stretch
    unlabelled: list[Sample] = field(default_factory=list)  # from elsewhere, for a teacher

    @property
    def labels(self) -> LabelSet:
        return self.encoding.labels

    @property
    def pool(self) -> list[Sample]:
        """All that a held-out split is made from."""
        return self.splits.get("train", []) + self.splits.get("val", []) + self.unused

    def samples(self, split: str) -> list[Sample]:
        if split == EVERYTHING:
            return [sample for part in (*self.splits.values(), self.unused) for sample in part]
        if split not in SPLITS:
            raise UserError(f"There is no split {split!r}. {suggest(split, [*SPLITS, EVERYTHING])}")
        if split not in self.splits:
            raise UserError(self.lacks(split))
        return self.splits[split]

    def lacks(self, split: str) -> str:
        what = f"{self.root} has no {split} images, only {shortlist(self.splits)}."
        fix = " To train on those, rename their folder or list, leaving out the split's name."
        return what + fix * (split == "train")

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

    def read_photo(self, sample: Sample, at_least: int | None = None) -> np.ndarray:
        """uint8 (H, W, 3). A JPEG may come out smaller, and sooner, down to `at_least`."""
        try:
            return read_rgb(sample.image, at_least, self.photo_range)
        finally:
            self.refuse_if_changed([sample])

    def read_labels(self, sample: Sample) -> np.ndarray:
        assert sample.mask is not None
        try:
            if isinstance(sample.mask, MaskFile):
                return self.encoding.decode(sample.mask.read())
            return self.encoding.decode(drawn_once(sample.mask, self.facts[sample].mask_hash))
        finally:
            self.refuse_if_changed([sample])

    def refuse_if_changed(self, samples: Iterable[Sample]) -> None:
        """Scores and a run's identity describe the files as they were when checked."""
        for sample in samples:
            facts = self.facts[sample]
            if (now := stamp(files_of(sample))) == facts.stamp:
                continue
            if not all(path.is_file() for path in files_of(sample)):
                changed = next(path for path in files_of(sample) if not path.is_file())
            elif file_hash(sample.image) != facts.image_hash:
                changed = sample.image
            elif sample.mask and sample.mask.fingerprint() != facts.mask_hash:
                changed = sample.mask.paths[0]
            else:
                facts.stamp = now
                continue
            raise DataChanged(
                f"The data changed while it was in use: {changed} is not as it was at the start. "
                "Restore it to go on, or repeat the command to start afresh on the new data."
            )

    def pixel_counts(self, samples: Iterable[Sample]) -> np.ndarray:
        """(samples, classes), from the survey: no mask is read again."""
        return self._by_class(samples, "counts")

    def shape_lengths(self, samples: Iterable[Sample]) -> np.ndarray:
        """(samples, classes). Pixels over length is how wide a class's shapes are."""
        return self._by_class(samples, "lengths")

    def _by_class(self, samples: Iterable[Sample], measure: str) -> np.ndarray:
        table, rows = self.encoding.table, []
        for facts in (self.facts[sample] for sample in samples):
            row, values = [0] * (IGNORE + 1), facts.meanings(self.encoding.by_colour)
            for value, amount in zip(values, getattr(facts, measure), strict=True):
                row[table.get(value, IGNORE)] += amount
            rows.append(row[: len(self.encoding.classes)])
        return np.array(rows, np.int64).reshape(len(rows), len(self.encoding.classes))

    def looks(self, samples: Sequence[Sample]) -> list[Look]:
        return [Look.of(sample, self.facts[sample]) for sample in samples]

    def fingerprint(self, splits: Iterable[str] = ("train", "val")) -> str:
        """A hash of the splits' contents, in order, and of how they are read."""
        members = self.splits | {EVERYTHING: self.samples(EVERYTHING)}
        contents = [
            [[self.facts[s].image_hash, self.facts[s].mask_hash] for s in members.get(split, [])]
            for split in splits
        ]
        stretch = [self.photo_range] * (self.photo_range not in (None, FULL_RANGE))
        return json_hash(
            [contents, self.labels.names, sorted(self.encoding.table.items()), *stretch]
        )

    def value_options(self) -> dict[str, Any]:
        """The `data.classes` and `data.ignore` that read other masks the way these were read."""
        classes = {c.name: [show_value(v) for v in c.values] for c in self.encoding.classes}
        return {"classes": classes, "ignore": [show_value(v) for v in self.encoding.ignored]}

    def split_record(self) -> SplitRecord:
        parts = self.splits | {"unused": self.unused, "unlabelled": self.unlabelled}
        return {
            part: {sample.name: self.facts[sample].image_hash for sample in samples}
            for part, samples in parts.items()
            if samples
        }

    def with_split(self, record: SplitRecord) -> "Dataset":
        """Puts images on the side that a run recorded, in its order. New ones are left out."""
        by_name = {(sample.name, self.facts[sample].image_hash): sample for sample in self.pool}
        by_hash = {image_hash: sample for (_, image_hash), sample in by_name.items()}
        parts = {}
        for part in ("train", "val", "unused"):
            found = (
                by_name.get(key) or by_hash.get(key[1]) for key in record.get(part, {}).items()
            )
            parts[part] = list(dict.fromkeys(filter(None, found)))
        unused = parts.pop("unused")
        splits = {k: v for k, v in (parts | {"test": self.splits.get("test", [])}).items() if v}
        return replace(self, splits=splits, unused=unused, held_out="the run recorded it")

    def describe(self) -> str:
        sizes = ", ".join(f"{len(samples)} {split}" for split, samples in self.splits.items())
        sizes += f", and {len(self.unlabelled)} unlabelled" * bool(self.unlabelled)
        lines = [f"{self.root}: {self.layout} layout, {sizes}"]
        for split, samples in self.splits.items():
            if not any(sample.mask for sample in samples):
                lines.append(f"The {split} images have no labels, so they cannot be scored")
        if self.held_out:
            lines.append(f"Val is held out as {self.held_out}")
        if self.photo_range:
            lines.append("Photo levels: {:g} is black and {:g} white".format(*self.photo_range))
        return "\n".join([*lines, self.encoding.describe()])

    def messages(self, severity: str) -> list[str]:
        return [found.message for found in by_kind(self.problems) if found.severity == severity]

    def refuse_if_broken(self) -> "Dataset":
        refuse_errors(self.problems)
        return self
