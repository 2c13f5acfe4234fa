"""What makes two runs the same run, and two runs seeds of one experiment."""

import inspect
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from braidseg.data.dataset import Dataset
from braidseg.files import file_hash, json_hash
from braidseg.inference.loading import model_file
from braidseg.models.build import weight_files
from braidseg.runs.code_hash import code_hash
from braidseg.runs.config import Job
from braidseg.runs.source_hash import files_hash
from braidseg.targets import TARGET, resolve, targets_in

# The code between a dataset and the chosen weights, but for the network's own. The data's readers
# are not here, because the fingerprint holds what they decide.
TRAINING_CODE = (
    "training/module.py", "training/scoring.py",
    "training/losses.py", "training/optimisers.py", "training/muon.py",
    "training/schedules.py", "training/convolution.py", "training/sync_batch_norm.py",
    "runs/assembly.py", "runs/progress.py", "models/parts.py", "models/layers.py",
    "data/datamodule.py", "data/crops.py", "data/loaders.py", "data/transforms.py",
    "training/slow_context.py", "inference/slow_features.py", "training/graphed.py",
    "training/late.py", "training/settling.py",
    "inference/replay.py", "inference/tensor_labels.py",
    "data/teacher.py", "data/masks.py", "data/drawing.py",
    "inference/upsample.py", "media/images.py", "depth.py", "scaling.py",
)  # fmt: skip
HARDWARE = {"accelerator", "devices", "num_nodes", "precision"}
COSMETIC = {
    "enable_progress_bar",
    "enable_model_summary",
    "log_every_n_steps",
    "profiler",
    "detect_anomaly",
}
GIVEN_CALLBACKS = "callbacks.given."  # how the settings of those from Python begin
ONLOOKERS = ("Monitor", "ProgressBar", "ModelSummary")  # how such callbacks of Lightning's end
LIBRARIES = (
    "braidseg",
    "torch",
    "pytorch-lightning",
    "torchmetrics",
    "timm",
    "albumentations",
    "numpy",
)


@dataclass(frozen=True)
class Identity:
    settings: dict[str, Any]  # every key that affects the result, but the seed
    data_fingerprint: str
    code: str

    @property
    def group(self) -> str:
        return json_hash([self.settings, self.data_fingerprint, self.code])


def identify(job: Job, dataset: Dataset) -> Identity:
    """It imports every `_target_`, so the job must be trusted."""
    model, trainer = dict(job.model), dict(job.trainer)
    model |= {key: file_hash(path)[:12] for key, path in weight_files(model).items()}
    trainer["devices"] = job.processes // trainer["num_nodes"]
    sections = {
        "model": model,
        # Without its default, a key that a later version adds leaves runs as they are.
        "recipe": job.recipe.model_dump(mode="json", exclude={"name"}, exclude_defaults=True),
        "data": job.data.model_dump(mode="json", include={"size"}),
        "trainer": {key: value for key, value in trainer.items() if _counts(key, value)},
        "callbacks": {
            k: c for k, c in job.callbacks.items() if c and not _only_looks(c.get(TARGET))
        },
    }
    settings: dict[str, Any] = {}
    for name, section in sections.items():
        flat = {k: v for key in section for k, v in _flat(f"{name}.{key}", section[key])}
        settings |= flat
        if targets := sorted(set(targets_in(section))):
            keys = {str(value): key.removesuffix(f".{TARGET}") for key, value in flat.items()}
            settings[f"{name}.code"] = code_hash(resolve(t, keys.get(t, name)) for t in targets)
    if job.compile:
        settings["compile"] = True
    for callback in job.given_callbacks:
        if not _only_looks(f"{type(callback).__module__}.{type(callback).__name__}"):
            key = GIVEN_CALLBACKS + type(callback).__name__
            settings[key] = code_hash([callback, settings.get(key)], takes_notes=True)
    for key, earlier in {"init": job.init, "teacher": job.teacher}.items():
        if earlier:
            settings[key] = file_hash(model_file(Path(earlier)))[:12]
    if hashes := [dataset.facts[sample].image_hash for sample in dataset.unlabelled]:
        settings["data.unlabelled"] = json_hash(hashes)[:12]
    return Identity(settings, dataset.fingerprint(), training_code())


def _counts(key: str, value: Any) -> bool:
    """A Trainer's argument at its default is as if it were not given, so a sweep may name it."""
    if key in HARDWARE or key in COSMETIC:
        return key in HARDWARE
    from pytorch_lightning import Trainer

    parameter = inspect.signature(Trainer).parameters.get(key)
    return parameter is None or value != parameter.default


def _only_looks(target: Any) -> bool:
    return str(target).startswith("pytorch_lightning.") and str(target).endswith(ONLOOKERS)


def _flat(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A part given by `_target_` has that name as its value, and a key for each argument."""
    if isinstance(value, dict) and TARGET in value:
        for name, inner in value.items():
            yield from _flat(key if name == TARGET else f"{key}.{name}", inner)
    elif isinstance(value, list) and any(targets_in(value)):
        for number, inner in enumerate(value):
            yield from _flat(f"{key}.{number}", inner)
    else:
        yield key, value


@cache
def training_code() -> str:
    return files_hash(Path(__file__).parents[1] / name for name in TRAINING_CODE)


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
