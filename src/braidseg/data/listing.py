"""What a layout's reader is given, and what it finds there."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from braidseg.data.masks import RawMask, read_mask
from braidseg.data.names import FolderNames
from braidseg.data.options import DataOptions
from braidseg.data.problems import Problem
from braidseg.errors import UserError
from braidseg.files import file_hash, read_json
from braidseg.labels import Colour
from braidseg.media.images import is_image

JSON_FILES_TRIED = 8


class MaskSource(Protocol):
    @property
    def paths(self) -> tuple[Path, ...]:
        """The files to watch for changes. Messages name the first."""

    def read(self) -> RawMask: ...

    def fingerprint(self) -> str: ...


@dataclass(frozen=True)
class MaskFile:
    path: Path

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self) -> RawMask:
        return read_mask(self.path)

    def fingerprint(self) -> str:
        return file_hash(self.path)


@dataclass(frozen=True)
class Sample:
    name: str  # unique in its split, and the same wherever the dataset lies
    image: Path
    mask: MaskSource | None  # None in test splits whose labels are not public

    def search(self, expression: str) -> re.Match[str] | None:
        """In the path that `data.groups` is about."""
        return re.search(expression, self.name + self.image.suffix)


@dataclass(frozen=True)
class MaskClass:
    """A class, and the mask values that stand for it."""

    name: str
    values: tuple[int, ...]
    colour: Colour | None = None


@dataclass(frozen=True)
class Folder:
    """A dataset's folder, as every reader gets it."""

    root: Path
    files: list[Path]
    options: DataOptions

    @cached_property
    def pictures(self) -> list[Path]:
        return [path for path in self.files if is_image(path)]

    @cached_property
    def names(self) -> FolderNames:
        return FolderNames(map(self.relative, self.files))

    @cached_property
    def documents(self) -> dict[Path, Any]:
        """The first few JSON files that can be read, which tell a tool's export."""
        documents = {}
        for path in self.with_suffix(".json")[:JSON_FILES_TRIED]:
            with suppress(UserError):
                documents[path] = read_json(path)
        return documents

    @property
    def is_chosen(self) -> bool:
        """The user has said where the images or the masks are."""
        return bool(self.options.images or self.options.masks)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def named(self, *names: str) -> list[Path]:
        return [path for path in self.files if path.name.lower() in names]

    def folder_named(self, name: str) -> Path | None:
        """The topmost: an archive often unpacks into a folder of its own."""
        folders = {folder for path in self._parents for folder in (path, *path.parents)}
        found = [f for f in folders if f.name == name and f.parent.is_relative_to(self.root)]
        return min(found, key=lambda folder: (len(folder.parts), folder), default=None)

    def pictures_in(self, folder: Path) -> dict[str, Path]:
        """By their path below it, without the extension."""
        depth = len(folder.parts)
        inside = (path for path in self.pictures if path.parts[:depth] == folder.parts)
        return {"/".join((*path.parts[depth:-1], path.stem)): path for path in inside}

    def relative(self, path: Path) -> Path:
        return Path(*path.parts[len(self.root.parts) :])

    def name_of(self, path: Path) -> str:
        return "/".join((*path.parts[len(self.root.parts) : -1], path.stem))

    def split_of(self, path: Path) -> str:
        return self.names.split(self.relative(path))

    @cached_property
    def _parents(self) -> set[Path]:
        return {Path(*parts) for parts in {path.parts[:-1] for path in self.files}}


@dataclass
class Listing:
    layout: str
    splits: dict[str, list[Sample]] = field(default_factory=dict)
    classes: list[MaskClass] = field(default_factory=list)  # empty if the folder names none
    ignored: tuple[int, ...] = ()
    by_colour: bool = False  # a palette's colours identify classes, not its indices
    class_list: Path | None = None  # a user's list, which may not fit the masks as it stands
    problems: list[Problem] = field(default_factory=list)

    def add(self, split: str, sample: Sample) -> None:
        self.splits.setdefault(split, []).append(sample)

    def error(self, path: Path, what: str, fix: str) -> None:
        self.problems.append(Problem.in_file(path, what, fix))

    def warn(self, path: Path, what: str, fix: str) -> None:
        self.problems.append(Problem.in_file(path, what, fix, "warning"))

    @property
    def samples(self) -> list[Sample]:
        return [sample for samples in self.splits.values() for sample in samples]


Reader = Callable[[Folder], Listing | None]  # None if the folder is not in the reader's layout
