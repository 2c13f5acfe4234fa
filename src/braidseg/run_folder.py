"""The files of one run. docs/formats.md describes each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from braidseg.errors import UserError, first_line
from braidseg.files import read_json, read_text, write_json
from braidseg.spec import FORMAT_VERSION, check_format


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

    def info(self) -> dict[str, Any]:
        info = read_json(self.path / "run.json")
        if not isinstance(info, dict) or "format_version" not in info:
            raise UserError(f"{self.path / 'run.json'} was not written by braidseg.")
        check_format(info, self.path)
        return info

    def update(self, **changes: Any) -> None:
        info = self.info() if self.exists() else {"format_version": FORMAT_VERSION}
        write_json(self.path / "run.json", info | changes)

    def config(self) -> dict[str, Any]:
        try:
            return yaml.safe_load(read_text(self.config_file))
        except yaml.YAMLError as error:
            raise UserError(f"{self.config_file} is not plain YAML: {first_line(error)}") from None

    def metrics(self) -> dict[str, Any]:
        return _read_if_there(self.metrics_file)

    def benchmark(self) -> dict[str, Any]:
        return _read_if_there(self.benchmark_file)

    def split(self) -> dict[str, Any]:
        return _read_if_there(self.split_file)


def _read_if_there(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}
