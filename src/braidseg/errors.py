"""The one exception that means "the input is wrong", and help for wording messages."""

import difflib
import importlib.util
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

WHOLE, RUNTIME = "braidseg", "braidseg-runtime"  # the two distributions of this source


class UserError(Exception):
    """A mistake that the user can mend. Its message names the cause and the fix."""

    exit_status = 1


class FileError(UserError):
    """A mistake in one file. Those that share a fix are of one kind, and are told together."""

    def __init__(self, path: Path, what: str, fix: str) -> None:
        super().__init__(f"{path} {what}. {fix}")
        self.path, self.what, self.fix = path, what, fix

    def __reduce__(self) -> tuple[type, tuple[Path, str, str]]:
        return FileError, (self.path, self.what, self.fix)


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence offering the nearest valid name, or all of them if none is near."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(wrong, names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {shortlist(names, 12)}."


def shortlist(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit in one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def require(module: str, extra: str) -> None:
    """Refuses, with the command that mends it, if an optional dependency is missing."""
    if importlib.util.find_spec(module) is None:
        from importlib.metadata import requires

        # Naming the packages works however braidseg itself was installed.
        lines = [line.partition(";") for line in requires(_distribution()) or []]
        packages = [name.strip() for name, _, marker in lines if f"extra == '{extra}'" in marker]
        command = shlex.join([sys.executable, "-m", "pip", "install", *packages])
        raise UserError(f"This needs the {extra} extra. Run: {command}")


@contextmanager
def needing_the_whole_package() -> Iterator[None]:
    """Says what to install, if what fails is an import that braidseg-runtime leaves out."""
    try:
        yield
    except ImportError as error:
        if _distribution() == WHOLE or not error.name:
            raise
        raise UserError(
            f"This needs {error.name}. {RUNTIME} only runs exported .onnx files, with predict, "
            "benchmark and live. For the rest, run in braidseg's checkout: "
            f"pip uninstall {RUNTIME} && pip install ."
        ) from None


def _distribution() -> str:
    from importlib.metadata import distributions

    is_runtime = any(distributions(name=RUNTIME)) and not any(distributions(name=WHOLE))
    return RUNTIME if is_runtime else WHOLE


def say(message: str) -> None:
    """Tells the user something. Results go to stdout; everything else comes through here."""
    print(message, file=sys.stderr, flush=True)
