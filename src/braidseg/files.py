"""Reading text, and writing files so that a crash never leaves half of one."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from braidseg.errors import UserError, first_line

PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a temporary name beside `path`, which replaces `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield temporary
        flush_to_disk(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_lines(path: Path) -> list[str]:
    """The lines that say something, trimmed: no blank lines, no # comments."""
    lines = (" ".join(line.split()) for line in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}. Save or export it again.") from None


def file_stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does, and costs no reading."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def bytes_hash(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:32]


def json_hash(value: Any) -> str:
    return bytes_hash(json.dumps(value, sort_keys=True).encode())


def cache_dir(name: str) -> Path:
    """A folder for things that can be made again, private to this user."""
    root = cache_root()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(exist_ok=True)
    except OSError as error:
        raise UserError(_unusable_cache(error)) from None
    return root / name


def explain_failure(error: UserError | OSError) -> str:
    """Its message. If a file of the cache was the cause, that says how to move the cache."""
    file = error.filename if isinstance(error, OSError) else None
    if file and Path(str(file)).is_relative_to(cache_root()):
        return _unusable_cache(error)
    return str(error)


def cache_root() -> Path:
    return Path(os.environ.get("BRAIDSEG_CACHE") or user_cache_path("braidseg")).absolute()


def _unusable_cache(error: Exception) -> str:
    return (
        f"The cache in {cache_root()} cannot be used: {first_line(error)}. "
        "Set BRAIDSEG_CACHE to a folder that you can write to."
    )


def visible_files(folder: Path) -> list[Path]:
    """Every file below `folder`, in order, without hidden files and what systems leave behind."""
    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX", "@eaDir"))
            and not _loops_back(Path(parent, name), visited)
        )
        found.extend(Path(parent, name) for name in sorted(names) if not name.startswith("."))
    return found


def _loops_back(folder: Path, visited: set[Path]) -> bool:
    return folder.is_symlink() and folder.resolve() in visited


def spreadsheet_text(text: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
