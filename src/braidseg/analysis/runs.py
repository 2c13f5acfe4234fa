"""Reads run folders, without opening a network or a dataset."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braidseg.errors import UserError, say
from braidseg.files import read_json
from braidseg.run_folder import RunFolder

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    info: dict[str, Any]
    metrics: dict[str, Any]
    speed: dict[str, Any]

    def history(self) -> DataFrame:
        import pandas

        return pandas.read_csv(self.folder.history_file)

    def per_image(self, split: str) -> DataFrame:
        import pandas

        rows = pandas.read_csv(self.folder.per_image_file, dtype={"name": str})
        return rows[rows["split"] == split]

    def samples(self, split: str, kind: str) -> list[dict[str, Any]]:
        """The "typical" or the "worst" images that the run kept; none if they were deleted."""
        index = self.folder.samples(split) / "index.json"
        return (
            [entry for entry in read_json(index) if entry["kind"] == kind] if index.exists() else []
        )


def load_runs(paths: Iterable[str | Path]) -> list[Run]:
    folders: dict[Path, RunFolder] = {}
    for path in map(Path, paths):
        files = [*path.glob("run.json")] or sorted(path.glob("*/run.json"))
        if not files:
            raise UserError(f"{path} holds no runs. Give a run folder, or the folder above it.")
        folders |= {file.resolve(): RunFolder(file.parent) for file in files}
    runs = []
    for folder in folders.values():
        try:
            runs.append(Run(folder, folder.info(), folder.metrics(), folder.benchmark()))
        except UserError as error:
            if len(folders) == 1:
                raise
            say(f"Left out: {error}")
    return sorted(runs, key=lambda run: run.info["started"])


def to_frame(runs: list[Run], split: str) -> DataFrame:
    import pandas

    rows = []
    for run in runs:
        info, metrics = run.info, run.metrics.get(split, {})
        rows.append(
            {"run": run.folder.name, "model": info["name"], "data": info["dataset"]}
            | {key: info[key] for key in ("recipe", "seed", "state", "step", "training_seconds")}
            | {key: metrics.get(key) for key in ("miou", "boundary_miou", "pixel_accuracy")}
            | {key: run.speed.get(key) for key in ("fps", "params", "gmacs", "hardware")}
            | {f"iou/{name}": value for name, value in metrics.get("iou", {}).items()}
            | info["settings"]
            | {"group": info["group"], "split": split, "path": str(run.folder.path)}
        )
    return pandas.DataFrame(rows)
