"""Gives each input of `predict` a place in --out that holds nothing but its own results."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from braidseg.errors import UserError, say, shortlist
from braidseg.files import visible_files
from braidseg.inference.old_results import UNKNOWN_INPUT, adopt_old_results, came_from
from braidseg.inference.outputs import KINDS, Input, folder_of
from braidseg.ownership import OutputFolder


class Results:
    def __init__(self, folder: OutputFolder, kinds: list[str]) -> None:
        self.folder, self.kinds = folder, kinds
        self.names: dict[Input, str] = {}

    def check(self, inputs: list[Input]) -> None:
        """Refuses, before any work, if a file of the user's is in the way."""
        adopt_old_results(self.folder)
        for kind in map(folder_of, self.kinds):
            # It may be a dataset's, where a new mask would pass for a label.
            if not self.folder.has_written_in(kind):
                files = [f for f in visible_files(self.folder.path / kind) if f.name != "Thumbs.db"]
                if files and not self.folder.has_written_in(kind):  # another command may be at work
                    raise self.folder.refusal(kind, "holds files that braidseg did not write")
        for item in inputs:
            # Only then must the input be read, to learn whether the files are its own.
            if any(os.path.lexists(self.folder.path / file) for file in _firsts(item, item.name)):
                self._check_input(item)

    def claim(self, item: Input) -> None:
        for name in self._names_for(item):
            if self.folder.claim(self._files(item, name), item.identity):
                self.names[item] = name
                return
        raise UserError(f"{item}: the results of other inputs have its name. Give another --out.")

    def file(self, item: Input, kind: str, frame: int = 0) -> str:
        """The input must have been claimed."""
        return item.file(kind, self.names[item], frame)

    def write(self, item: Input, kind: str, frame: int = 0) -> AbstractContextManager[Path]:
        """Yields the path to save to."""
        return self.folder.write(self.file(item, kind, frame), item.identity)

    def say_what_was_renamed(self) -> None:
        if renamed := [f"{i.name} is {name}" for i, name in self.names.items() if name != i.name]:
            say(
                f"{self.folder.path} keeps the results of other inputs of the same name, "
                f"so {shortlist(renamed)}."
            )

    def _check_input(self, item: Input) -> None:
        try:
            identity = item.identity
        except (UserError, OSError):
            return  # it is reported in its turn
        old = [
            file
            for file in self._files(item, item.name)
            if (entry := self.folder.entry(file)) and entry.source == UNKNOWN_INPUT
        ]
        if old and came_from(item, self.folder.path):
            self.folder.reassign(old, identity)
        for name in self._names_for(item):
            if not self.folder.is_taken(self._files(item, name), identity):
                self.folder.check(item.files(self.kinds, name, self.folder.path), identity)
                return

    def _names_for(self, item: Input) -> list[str]:
        """Its own name, then one marked with its contents; but the one it has comes first."""
        marked = f"{item.name}-{item.identity[:8]}"
        entries = map(self.folder.entry, _firsts(item, marked))
        has_marked = any(entry and entry.source == item.identity for entry in entries)
        return [marked] if has_marked else [item.name, marked]

    def _files(self, item: Input, name: str) -> list[str]:
        """Of every kind: one name never holds the results of two inputs."""
        return item.files(KINDS, name, self.folder.path)


def _firsts(item: Input, name: str) -> list[str]:
    return [item.file(kind, name) for kind in KINDS]
