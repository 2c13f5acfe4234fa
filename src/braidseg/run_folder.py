"""The files of one run. docs/formats.md describes each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from braidseg.errors import UserError, first_line, say
from braidseg.files import read_json, read_text, write_json
from braidseg.spec import FORMAT_VERSION, check_format

NUMBER, ANYTHING = (int, float), object
# What readers rely on in each file: its keys, and their types. More keys may be there.
INFO = {
    **dict.fromkeys(("state", "name", "dataset", "recipe", "group", "code", "started"), str),
    **dict.fromkeys(("step", "steps", "seed", "training_seconds"), NUMBER),
    **{"data_fingerprint": str, "settings": dict, "classes": list, "colours": list},
}
CONFIG = {"data": {"name": str, "root": (str, type(None))}}
SCORES = {
    **dict.fromkeys(("iou", "by_size", "by_elongation"), dict),
    **dict.fromkeys(("miou", "boundary_miou"), (*NUMBER, type(None))),
    **{"confusion": list, "images": int, "data_fingerprint": str},
}
SPEED = {
    **dict.fromkeys(("fps", "params", "gmacs"), NUMBER),
    **dict.fromkeys(("size", "backend", "precision", "threads", "hardware"), ANYTHING),
}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        run = cls(path)
        if not run.exists():
            raise UserError(
                f"{path} is not a run: it has no run.json. Give one folder under runs/."
            )
        run.info()
        return run

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoint(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def weights(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def split_file(self) -> Path:
        return self.path / "split.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def history_file(self) -> Path:
        return self.path / "history.csv"

    @property
    def per_image_file(self) -> Path:
        return self.path / "per_image.csv"

    @property
    def benchmark_file(self) -> Path:
        return self.path / "benchmark.json"

    def samples(self, split: str) -> Path:
        return self.path / "samples" / split

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def is_finished(self) -> bool:
        written = (self.weights, self.metrics_file, self.history_file)
        return (
            self.exists() and self.info()["state"] == "finished" and all(map(Path.exists, written))
        )

    def info(self) -> dict[str, Any]:
        path = self.path / "run.json"
        info = checked(read_json(path), {"format_version": int}, path)
        check_format(info, self.path)
        return checked(info, INFO, path)

    def update(self, **changes: Any) -> None:
        info = self.info() if self.exists() else {"format_version": FORMAT_VERSION}
        write_json(self.path / "run.json", info | changes)

    def config(self) -> dict[str, Any]:
        try:
            return checked(yaml.safe_load(read_text(self.config_file)), CONFIG, self.config_file)
        except yaml.YAMLError as error:
            raise UserError(f"{self.config_file} is not plain YAML: {first_line(error)}") from None

    def metrics(self) -> dict[str, Any]:
        metrics = _read_if_there(self.metrics_file, dict)
        return checked(metrics, dict.fromkeys(metrics, SCORES), self.metrics_file)

    def benchmark(self) -> dict[str, Any]:
        return _read_if_there(self.benchmark_file, SPEED)

    def split(self) -> dict[str, Any]:
        return _read_if_there(self.split_file, {"train": dict})


def newest(models: list[Path]) -> Path:
    """A pattern such as runs/braid_n-* may match several runs. The last to begin is meant."""
    if len(models) == 1:
        return models[0]
    runs = [RunFolder.open(path) for path in models]
    finished = [run for run in runs if run.is_finished()] or runs
    chosen = max(finished, key=lambda run: (run.info()["started"], run.config_file.stat().st_mtime))
    say(f"Of the {len(runs)} runs given, the newest finished one is used: {chosen.path}")
    return chosen.path


def checked(value: Any, shape: Any, path: Path, what: str = "its content") -> Any:
    """`value`, if it has the shape: a type, or a dict with a shape for each key that it needs."""
    if not isinstance(value, dict if isinstance(shape, dict) else shape):
        raise damaged(path, f"{what} is empty or of the wrong kind")
    for key, inner in shape.items() if isinstance(shape, dict) else ():
        if key not in value:
            raise damaged(path, f"it has no {key}")
        checked(value[key], inner, path, key)
    return value


def damaged(path: Path, how: str) -> UserError:
    return UserError(f"{path} is damaged: {how}. Restore it from a copy.")


def _read_if_there(path: Path, shape: Any) -> dict[str, Any]:
    return checked(read_json(path), shape, path) if path.is_file() else {}
