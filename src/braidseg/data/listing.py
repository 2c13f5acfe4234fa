"""What a layout's reader finds in a folder, before any pixel is read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from braidseg.data.masks import RawMask, read_mask
from braidseg.files import file_hash
from braidseg.labels import Colour

SPLITS = ("train", "val", "test")
UNSPLIT = ""
SPLIT_NAMES = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


class MaskSource(Protocol):
    @property
    def path(self) -> Path:
        """The file to name in messages, and to watch for changes."""

    def read(self) -> RawMask: ...

    def fingerprint(self) -> str: ...


@dataclass(frozen=True)
class MaskFile:
    path: Path

    def read(self) -> RawMask:
        return read_mask(self.path)

    def fingerprint(self) -> str:
        return file_hash(self.path)


@dataclass(frozen=True)
class Sample:
    name: str  # unique in its split, and the same wherever the dataset lies
    image: Path
    mask: MaskSource | None  # None in test splits whose labels are not public


@dataclass(frozen=True)
class MaskClass:
    """A class, and the mask values that stand for it."""

    name: str
    values: tuple[int, ...]
    colour: Colour | None = None


@dataclass(frozen=True)
class Problem:
    """An error stops training; a warning does not. The message names the file and the fix."""

    message: str
    severity: Literal["error", "warning"] = "error"


@dataclass
class Listing:
    layout: str
    splits: dict[str, list[Sample]] = field(default_factory=dict)
    classes: list[MaskClass] = field(default_factory=list)  # empty if the folder names none
    ignored: tuple[int, ...] = ()
    by_colour: bool = False  # a palette's colours identify classes, not its indices
    problems: list[Problem] = field(default_factory=list)

    def use_class_list(self, classes: list[MaskClass]) -> None:
        """A user's list that gives colours means them to be looked for in the masks."""
        self.classes, self.by_colour = classes, any(entry.colour for entry in classes)

    def add(self, split: str, sample: Sample) -> None:
        self.splits.setdefault(split, []).append(sample)

    def error(self, message: str) -> None:
        self.problems.append(Problem(message))

    def warn(self, message: str) -> None:
        self.problems.append(Problem(message, "warning"))

    @property
    def samples(self) -> list[Sample]:
        return [sample for samples in self.splits.values() for sample in samples]
