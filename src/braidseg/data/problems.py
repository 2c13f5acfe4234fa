"""What is wrong with a dataset, in one line for each kind of fault."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from braidseg.errors import FileError, UserError, shortlist

Severity = Literal["error", "warning"]  # an error stops training; a warning does not
EXAMPLES = 6


@dataclass(frozen=True)
class Problem:
    what: str  # a sentence without its full stop; if there are files, about the first
    fix: str = ""
    severity: Severity = "error"
    files: tuple[Path, ...] = ()

    @classmethod
    def in_file(cls, path: Path, what: str, fix: str, severity: Severity = "error") -> "Problem":
        return cls(f"{path} {what}", fix, severity, (path,))

    @classmethod
    def of(cls, error: UserError) -> "Problem":
        if isinstance(error, FileError):
            return cls.in_file(error.path, error.what, error.fix)
        return cls(str(error))

    @property
    def message(self) -> str:
        if not self.fix:
            return self.what
        if len(self.files) < 2:
            return f"{self.what}. {self.fix}"
        first, *others = self.files
        names = (p.name if p.parent == first.parent else Path(*p.parts[-3:]) for p in others)
        return (
            f"{self.what}. {len(self.files)} files have this problem; the others are "
            f"{shortlist(names, EXAMPLES)}. {self.fix}"
        )


def by_kind(problems: Iterable[Problem]) -> list[Problem]:
    """Problems in files are of one kind if they have the same fix."""
    kinds: dict[object, list[Problem]] = {}
    for problem in problems:
        key = (problem.fix, problem.severity) if problem.files else problem
        kinds.setdefault(key, []).append(problem)
    return [
        replace(alike[0], files=tuple(dict.fromkeys(f for one in alike for f in one.files)))
        for alike in kinds.values()
    ]


def refuse_errors(problems: Iterable[Problem]) -> None:
    if errors := [problem.message for problem in by_kind(problems) if problem.severity == "error"]:
        raise UserError("\n".join(errors))


def override(key: str, value: object) -> str:
    """`data.KEY=VALUE`, ready to paste into a shell."""
    return shlex.quote(f"data.{key}={value if isinstance(value, str) else _typed(value)}")


def _typed(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_typed(k)}:{_typed(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_typed, value)) + "]"
    text = str(value)
    is_word = text.isidentifier() and text.lower() not in ("null", "true", "false", "nan", "inf")
    return text if is_word or isinstance(value, int) else '"' + text.replace('"', '\\"') + '"'
