"""Writes where the user points, and replaces only what braidseg itself left there.

A ledger in the folder has each file's hash, and its source: what it is a result of. A file is
entered before it is renamed into place, so no kill leaves one that the ledger does not know.
"""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock, Timeout

from braidseg.errors import UserError, first_line
from braidseg.files import PARTIAL, file_hash, file_stamp, flush_to_disk
from braidseg.ledger import LEDGER, Ledger

# What version 0.1 kept instead of a ledger.
OLD_PREDICT_LEDGER, OLD_REPORT_LEDGER = ".braidseg-predictions", ".braidseg-report"
LONE_FILE = "file"  # the source of whatever OutputFile writes


class Entry(NamedTuple):
    source: str
    untouched: bool


class OutputFolder:
    """One command's use of a folder, as a context. Names are POSIX paths below the folder.

    Looking creates nothing, so a refusal leaves no trace. Threads may share one.
    """

    def __init__(self, path: Path, option: str = "--out") -> None:
        if path.exists() and not path.is_dir():
            raise UserError(f"{path} is a file, not a folder. Give another {option}.")
        self.path, self.option = path, option
        self._writer, self._serial = f"w{secrets.token_hex(6)}", count()
        self._alive = self._lock_of(self._writer)
        self._workplaces: set[Path] = set()
        self._ledger = Ledger(path, self.refusal)
        self._sql, self._transaction = self._ledger.sql, self._ledger.transaction

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._alive.is_locked:
            self._alive.release()
            with suppress(UserError, OSError), self._transaction():  # else the next command will
                self._clear_up()
        self._ledger.close()

    def entry(self, name: str) -> Entry | None:
        """None if there is no such file, or braidseg never wrote one of that name."""
        path = self.path / name
        rows = self._sql("SELECT hash, source FROM files WHERE name = ? ORDER BY rowid", _key(name))
        if not rows or not path.is_file():
            return None
        source = dict(rows).get(_hash(path))
        return Entry(rows[-1][1], False) if source is None else Entry(source, True)

    def has_results(self) -> bool:
        return bool(self._sql("SELECT 1 FROM files WHERE source != ? LIMIT 1", LONE_FILE))

    def has_written_in(self, subfolder: str) -> bool:
        bounds = _key(f"{subfolder}/"), _key(f"{subfolder}0")  # "0" follows "/"
        return bool(self._sql("SELECT 1 FROM files WHERE name > ? AND name < ? LIMIT 1", *bounds))

    def check(self, names: Iterable[str], source: str) -> None:
        """Refuses unless each name is unused, or holds an untouched result of `source`."""
        for name in names:
            with self._ledger.turn:
                if not os.path.lexists(self.path / name):
                    continue
                entry = self.entry(name)
            if entry is None:
                raise self.refusal(name, "is not a file that braidseg knows it wrote")
            if not entry.untouched:
                raise self.refusal(name, "was changed since braidseg wrote it")
            if entry.source != source:
                raise self.refusal(name, "is the result of something else")

    def refusal(self, name: str, reason: str) -> UserError:
        return UserError(
            f"{self.path / name} {reason}, and is left alone. "
            f"Move it away, or give another {self.option}."
        )

    def is_taken(self, names: Iterable[str], source: str) -> bool:
        """Whether another source's result has one of the names, or is on its way there."""
        return any(
            ((entry := self.entry(name)) and entry.source != source)
            or self._sql("SELECT 1 FROM claims WHERE name = ? AND source != ?", _key(name), source)
            for name in names
        )

    def claim(self, names: list[str], source: str) -> bool:
        """Keeps other sources off the names while this command lasts, unless they are taken."""
        self.start()
        with self._transaction():
            if self.is_taken(names, source):
                return False
            for name in names:
                self._sql("REPLACE INTO claims VALUES (?, ?, ?)", _key(name), source, self._writer)
        return True

    def start(self) -> None:
        """Makes the folder, and clears what killed commands left. Writing does this by itself."""
        if not self._alive.is_locked:
            with self._transaction():
                self._clear_up()
                self._alive.acquire()

    @contextmanager
    def write(self, name: str, source: str) -> Iterator[Path]:
        """Yields a temporary path with the same suffix, which takes the name once it is whole."""
        with self._temporary(name) as temporary:
            yield temporary
            with self._publishing({name: temporary}, source):
                pass

    def revise(self, name: str, source: str, change: Callable[[str], str]) -> None:
        """Rewrites a text that several commands add to, in turn. At first it is empty."""
        self.start()
        with FileLock(self.path / f"{LEDGER}.lock"):
            self.check([name], source)
            path, errors = self.path / name, "surrogateescape"  # it may hold any file's name
            text = change(path.read_bytes().decode(errors=errors) if path.exists() else "")
            with self.write(name, source) as temporary:
                temporary.write_bytes(text.encode(errors=errors))

    def replace_all(self, contents: Mapping[str, bytes], source: str) -> None:
        """Makes these the only files of `source`, but for any that were changed since."""
        with ExitStack() as stack:
            staged = {}
            for name, data in contents.items():
                staged[name] = stack.enter_context(self._temporary(name))
                staged[name].write_bytes(data)
            with self._publishing(staged, source):
                rows = self._sql("SELECT name FROM files WHERE source = ?", source)
                for name in {os.fsdecode(key) for (key,) in rows} - set(contents):
                    if self.entry(name) == Entry(source, True):
                        (self.path / name).unlink()

    def adopt(self, untouched: Mapping[str, bool], source: str) -> None:
        """Enters files that the ledger lacks, but that are known to be results of `source`."""
        with self._transaction():
            for name in untouched:
                if not self.entry(name):
                    self._enter(name, _hash(self.path / name) if untouched[name] else "", source)

    def reassign(self, names: Iterable[str], source: str) -> None:
        with self._transaction():
            for name in names:
                self._sql("UPDATE files SET source = ? WHERE name = ?", source, _key(name))

    @contextmanager
    def _temporary(self, name: str) -> Iterator[Path]:
        self.start()
        below = Path(name).parent
        if below not in self._workplaces:
            self._sql("REPLACE INTO workplaces VALUES (?, ?)", self._writer, os.fsencode(below))
            self._workplaces.add(below)
        (self.path / below).mkdir(parents=True, exist_ok=True)
        unique = f"{PARTIAL}{self._writer}-{next(self._serial)}{Path(name).suffix}"
        temporary = self.path / below / unique
        try:
            yield temporary
        except OSError as error:
            if error.filename and self._writer not in str(error.filename):
                raise  # it is about another file
            raise UserError(
                f"{self.path / name} could not be written: {error.strerror or first_line(error)}."
            ) from None
        finally:
            temporary.unlink(missing_ok=True)

    @contextmanager
    def _publishing(self, staged: dict[str, Path], source: str) -> Iterator[None]:
        """Renames the files into place, then yields while other commands still wait."""
        for temporary in staged.values():
            flush_to_disk(temporary)
        hashes = {name: file_hash(temporary) for name, temporary in staged.items()}
        with self._transaction():
            self.check(staged, source)
            for name, digest in hashes.items():
                self._enter(name, digest, source)
        # From here on the ledger knows both the old contents and the new.
        with self._transaction():
            self.check(staged, source)
            for name, temporary in staged.items():
                path = self.path / name
                replaced = _hash(path) if path.exists() else ""
                temporary.replace(path)
                self._sql("DELETE FROM files WHERE name = ? AND hash = ?", _key(name), replaced)
                self._enter(name, hashes[name], source)
            yield

    def _enter(self, name: str, digest: str, source: str) -> None:
        self._sql("REPLACE INTO files VALUES (?, ?, ?)", _key(name), digest, source)

    def _lock_of(self, writer: str) -> FileLock:
        """Held while a command writes. The system frees it however the command ends."""
        return FileLock(self.path / f"{LEDGER}.{writer}.lock", timeout=0, thread_local=False)

    def _clear_up(self) -> None:
        """Removes the partial files and claims of commands that have ended."""
        writers = {path.suffixes[-2][1:] for path in self.path.glob(f"{LEDGER}.*.lock")}
        writers.update(
            writer
            for (writer,) in self._sql(
                "SELECT writer FROM claims UNION SELECT writer FROM workplaces"
            )
        )
        for writer in writers:
            lock = self._lock_of(writer)
            try:
                lock.acquire()
            except Timeout:
                continue
            lock.release()
            if writer != self._writer:  # which removed its own as it went
                for (below,) in self._sql("SELECT folder FROM workplaces WHERE writer = ?", writer):
                    for partial in (self.path / os.fsdecode(below)).glob(f"{PARTIAL}*{writer}-*"):
                        partial.unlink()
            self._sql("DELETE FROM claims WHERE writer = ?", writer)
            self._sql("DELETE FROM workplaces WHERE writer = ?", writer)
            Path(lock.lock_file).unlink(missing_ok=True)


class OutputFile:
    """A single file that the user named. Make it before the work: it refuses at once.

    `option` is the flag that named it. `recognise` tells from a file that no ledger lists
    whether braidseg wrote it.
    """

    def __init__(
        self, path: Path, option: str, recognise: Callable[[Path], bool] | None = None
    ) -> None:
        self.path, self.option = path, option
        with OutputFolder(path.parent, option) as folder:
            if recognise and path.is_file() and not folder.entry(path.name) and recognise(path):
                folder.adopt({path.name: True}, LONE_FILE)
            folder.check([path.name], LONE_FILE)

    @contextmanager
    def write(self) -> Iterator[Path]:
        """Yields a temporary path, which becomes the file once it is whole."""
        with (
            OutputFolder(self.path.parent, self.option) as folder,
            folder.write(self.path.name, LONE_FILE) as temporary,
        ):
            yield temporary


def holds_results(folder: Path) -> bool:
    """Whether `folder` was the --out of `predict` or `report`."""
    if (folder / OLD_PREDICT_LEDGER).exists() or (folder / OLD_REPORT_LEDGER).exists():
        return True
    with OutputFolder(folder) as outputs:
        return outputs.has_results()


def _key(name: str) -> bytes:
    return os.fsencode(name)


def _hash(path: Path) -> str:
    return _hash_of_version(path, file_stamp(path))


@lru_cache(maxsize=64)
def _hash_of_version(path: Path, _version: tuple[int, ...]) -> str:
    """A file is looked at several times as it is replaced, and may be a long video."""
    return file_hash(path)
