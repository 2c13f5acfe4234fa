"""Which inputs `predict` reads, and what it names their results."""

import os
import re
import secrets
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from braidseg.errors import UserError
from braidseg.files import file_hash, visible_files
from braidseg.media.images import is_image
from braidseg.media.video import is_video
from braidseg.run_folder import RunFolder

MAPS, PICTURES = ("masks", "mattes"), ("overlays", "blurred")
COPIES, SHAPES = "labels", "shapes"  # of pre-labels, which lie side by side
KINDS = (*MAPS, *PICTURES, COPIES, SHAPES)


def folder_of(kind: str) -> str:
    return COPIES if kind == SHAPES else kind


@dataclass(frozen=True)
class Input:
    source: Path | int  # a file, a folder that holds none, or a camera's number
    name: str

    def __str__(self) -> str:
        return self.name if isinstance(self.source, int) else str(self.source)

    @cached_property
    def identity(self) -> str:
        """By contents: a file may move, and a memory card gives new photos the old ones' paths."""
        if isinstance(self.source, int):
            return secrets.token_hex(16)  # no recording can be made again
        if not os.access(self.source, os.R_OK):
            raise UserError(f"{self.source} does not exist, or you may not read it.")
        if self.source.is_dir():
            raise UserError(f"{self.source} holds no images or videos.")
        if not self.source.is_file():
            raise UserError(f"{self.source} is not a file.")
        return file_hash(self.source)

    def file(self, kind: str, name: str, frame: int = 0) -> str:
        """Where below --out a result goes, if the results are called `name`."""
        if kind in PICTURES:
            return f"{kind}/{name}.mp4" if self.is_video else f"{kind}/{name}.jpg"
        copied = ".jpg" if self.is_video else Path(str(self.source)).suffix.lower()
        suffix = {COPIES: copied, SHAPES: ".json"}.get(kind, ".png")
        # Frames to label are moved into a dataset, where other clips' must not replace them.
        clip = "" if kind in MAPS else f"{Path(name).name}-"
        stem = f"{name}/{clip}{frame:06}" if self.is_video else name
        return f"{folder_of(kind)}/{stem}{suffix}"

    def files(self, kinds: Iterable[str], name: str, out: Path) -> list[str]:
        """`file` for each kind, and every frame of a video that is in `out` already."""
        files = [self.file(kind, name) for kind in kinds]
        series = [out / file for file in files if self.is_video and not file.startswith(PICTURES)]
        for first in series:
            pattern = re.escape(first.stem[:-6]) + r"\d{6,}" + re.escape(first.suffix)
            frames = (path for path in first.parent.glob("*") if re.fullmatch(pattern, path.name))
            files += [frame.relative_to(out).as_posix() for frame in frames]
        return list(dict.fromkeys(files))

    @property
    def is_video(self) -> bool:
        return isinstance(self.source, int) or is_video(self.source)


def find_inputs(given: Iterable[str], out: Path) -> list[Input]:
    own_folders = [out.resolve() / folder_of(kind) for kind in KINDS]
    others = []
    depths: dict[Path, int] = {}  # a file, and how many parts of its path are in its name
    for text in given:
        path = Path(os.path.abspath(text))  # noqa: PTH100 (links keep their own names)
        if not os.path.lexists(path) and (match := re.fullmatch(r"(?:camera:?)?(\d*)", text)):
            number = int(match[1] or 0)
            others.append(Input(number, f"camera{number}"))
        elif not os.access(path, os.R_OK):
            depths.setdefault(path, 1)  # it is reported in its turn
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
                others.append(Input(path, path.name))
            depths |= {file: len(file.relative_to(path).parts) for file in media}
        else:
            depths.setdefault(path, 1)
    return [Input(path, name) for path, name in _distinct_names(depths).items()] + others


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
