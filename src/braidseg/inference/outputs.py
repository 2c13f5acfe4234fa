"""Which inputs `predict` reads, what it names their results, and what it may overwrite."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from braidseg.errors import UserError
from braidseg.files import visible_files
from braidseg.images import is_image
from braidseg.inference.video import is_video
from braidseg.run_folder import RunFolder

KINDS = ("masks", "overlays", "mattes", "blurred")
LEDGER = ".braidseg-predictions"


@dataclass(frozen=True)
class Input:
    source: Path | int  # a file, or a camera's number
    name: str

    @property
    def is_video(self) -> bool:
        return isinstance(self.source, int) or is_video(self.source)


def find_inputs(given: Iterable[str], out: Path) -> list[Input]:
    own_folders = [out.resolve() / kind for kind in KINDS]
    cameras = []
    depths: dict[Path, int] = {}  # a file, and how many parts of its path are in its name
    for text in given:
        path = Path(os.path.abspath(text))  # noqa: PTH100 (links keep their own names)
        if not path.exists() and (match := re.fullmatch(r"(?:camera:?)?(\d*)", text)):
            number = int(match[1] or 0)
            cameras.append(Input(number, f"camera{number}"))
        elif RunFolder(path).exists():
            raise UserError(
                f"{text} is a run, not an input. If a pattern matches several, give one."
            )
        elif path.is_dir():
            media = [
                file
                for file in visible_files(path)
                if (is_image(file) or is_video(file))
                and not any(map(file.resolve().is_relative_to, own_folders))
            ]
            if not media:
                raise UserError(f"{text} holds no images or videos.")
            depths |= {file: len(file.relative_to(path).parts) for file in media}
        else:
            depths.setdefault(path, 1)
    return [Input(path, name) for path, name in _distinct_names(depths).items()] + cameras


def _distinct_names(depths: dict[Path, int]) -> dict[Path, str]:
    """Names that collide take more of their folders; twins in one folder keep their extensions."""
    stems = Counter(str(path.with_suffix("")).casefold() for path in depths)

    def name(path: Path) -> str:
        parts = Path(*path.parts[1:][-depths[path] :])
        is_twin = stems[str(path.with_suffix("")).casefold()] > 1
        return (parts if is_twin else parts.with_suffix("")).as_posix()

    while True:
        uses = Counter(name(path).casefold() for path in depths)
        clashing = [p for p in depths if uses[name(p).casefold()] > 1 and depths[p] < len(p.parts)]
        if not clashing:
            break
        for path in clashing:
            depths[path] += 1
    # Only names that differ in nothing but case are left.
    seen: Counter[str] = Counter()
    names = {}
    for path in depths:
        seen[key := name(path).casefold()] += 1
        names[path] = name(path) + (f"-{seen[key]}" if seen[key] > 1 else "")
    return names


class OutputFolder:
    """Keeps a ledger of what was written, so that only our own untouched results are replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ledger = path / LEDGER
        if path.exists() and not path.is_dir():
            raise UserError(f"--out {path} is a file. Give a folder.")
        ours = set(self.ledger.read_bytes().splitlines()) if self.ledger.is_file() else set()
        for kind in KINDS:
            for file in visible_files(path / kind):
                if self._entry(file) not in ours and file.name != "Thumbs.db":
                    raise UserError(
                        f"{file} is not a result of `braidseg predict`, or was changed since. "
                        "So that nothing of yours is overwritten, give another --out."
                    )

    def record(self, file: Path) -> None:
        with self.ledger.open("ab") as ledger:
            ledger.write(self._entry(file) + b"\n")

    def _entry(self, file: Path) -> bytes:
        stat = file.stat()
        return ascii(
            (file.relative_to(self.path).as_posix(), stat.st_size, stat.st_mtime_ns)
        ).encode()
