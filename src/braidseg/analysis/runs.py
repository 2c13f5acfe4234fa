"""Reads run folders, without opening a network or a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braidseg.errors import UserError, first_line, say
from braidseg.files import read_json
from braidseg.run_folder import RunFolder, checked, damaged

if TYPE_CHECKING:
    from pandas import DataFrame

SAMPLE = {"file": str, "kind": str, "name": str, "miou": (int, float, type(None))}


@dataclass(frozen=True)
class Run:
    """A run folder's contents. `metrics` is metrics.json: for each scored split, its scores."""

    folder: RunFolder
    info: dict[str, Any]
    metrics: dict[str, Any]
    speed: dict[str, Any]

    @classmethod
    def open(cls, folder: RunFolder) -> Run:
        return cls(folder, folder.info(), folder.metrics(), folder.benchmark())

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def precision(self) -> str:
        return self.info.get("precision", self.info["settings"]["trainer.precision"])

    @property
    def history(self) -> DataFrame:
        return _table(
            self.folder.history_file, {"step": int, "main_loss": float, "val_miou": float}
        )

    def per_image(self, split: str) -> DataFrame:
        rows = _table(self.folder.per_image_file, {"split": str, "name": str})
        return rows[rows["split"] == split]

    def samples(self, split: str, kind: str) -> list[dict[str, Any]]:
        """The "typical" or the "worst" images that the run kept; none if they were deleted."""
        index = self.folder.samples(split) / "index.json"
        entries = checked(read_json(index), list, index) if index.exists() else []
        return [entry for entry in entries if checked(entry, SAMPLE, index)["kind"] == kind]


def _table(path: Path, columns: dict[str, type]) -> DataFrame:
    import pandas

    try:
        table = pandas.read_csv(path, dtype=columns)
    except (OSError, ValueError) as error:
        raise damaged(path, first_line(error)) from None
    if missing := [column for column in columns if column not in table]:
        raise damaged(path, f"it has no column {missing[0]}")
    return table


@contextmanager
def leaving_out() -> Iterator[None]:
    """A damaged file costs only the part of a report that needs it."""
    try:
        yield
    except UserError as error:
        say(f"Left out: {error}")


def load_runs(paths: Iterable[str | Path]) -> list[Run]:
    folders: dict[Path, RunFolder] = {}
    for path in map(Path, paths):
        files = [*path.glob("run.json")] or sorted(path.glob("*/run.json"))
        if not files:
            raise UserError(f"{path} holds no runs. Give a run folder, or the folder above it.")
        folders |= {file.resolve(): RunFolder(file.parent) for file in files}
    runs = []
    for folder in folders.values():
        with leaving_out() if len(folders) > 1 else nullcontext():
            runs.append(Run.open(folder))
    return sorted(runs, key=lambda run: run.info["started"])


def to_frame(runs: list[Run], split: str) -> DataFrame:
    import pandas

    rows = []
    for run in runs:
        info, metrics = run.info, run.metrics.get(split, {})
        rows.append(
            {"run": run.folder.name, "model": info["name"], "data": info["dataset"]}
            | {key: info[key] for key in ("recipe", "seed", "state", "step", "training_seconds")}
            | {"precision": run.precision}
            | {key: metrics.get(key) for key in ("miou", "boundary_miou", "pixel_accuracy")}
            | {key: run.speed.get(key) for key in ("fps", "params", "gmacs", "hardware")}
            | {f"iou/{name}": value for name, value in metrics.get("iou", {}).items()}
            | info["settings"]
            | {"group": info["group"], "split": split, "path": str(run.folder.path)}
        )
    return pandas.DataFrame(rows)
