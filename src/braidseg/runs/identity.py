"""What makes two runs the same run, and two runs seeds of one experiment."""

import inspect
import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from braidseg.data.dataset import Dataset
from braidseg.errors import UserError
from braidseg.files import bytes_hash, file_hash, json_hash
from braidseg.inference.loading import model_file
from braidseg.models.build import OWN_NETWORKS, find_network
from braidseg.runs.config import Job

# The code between a dataset and the chosen weights. The data's readers are not here,
# because the fingerprint holds what they decide.
TRAINING_CODE = (
    "models/*.py",
    "runs/fit.py", "training/module.py", "training/losses.py", "training/optimisers.py",
    "runs/config.py", "data/sizes.py", "training/convolution.py", "data/teacher.py",
    "data/datamodule.py", "data/transforms.py", "data/masks.py", "data/drawing.py",
    "data/layouts/labelme.py", "data/layouts/ultralytics.py", "evaluation/scores.py",
    "inference/upsample.py", "media/images.py", "depth.py", "scaling.py",
)  # fmt: skip
COSMETIC = {
    "enable_progress_bar",
    "enable_model_summary",
    "log_every_n_steps",
    "profiler",
    "detect_anomaly",
}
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


def identify(job: Job, dataset: Dataset, trust_code: bool) -> Identity:
    model, trainer = dict(job.model), dict(job.trainer)
    if isinstance(weights := model.get("pretrained"), str):
        if not Path(weights).is_file():
            raise UserError(f"pretrained={weights} is not a file. Give one, or true or false.")
        model["pretrained"] = file_hash(Path(weights))[:12]
    if model.get("_target_") not in OWN_NETWORKS:
        model["code"] = _network_code(str(model.get("_target_")), trust_code)
    trainer["devices"] = job.processes // trainer["num_nodes"]
    sections = {
        "model": model,
        "recipe": job.recipe.model_dump(mode="json", exclude={"name"}),
        "data": job.data.model_dump(mode="json", include={"size"}),
        "trainer": {key: value for key, value in trainer.items() if key not in COSMETIC},
    }
    settings = {f"{name}.{k}": v for name, section in sections.items() for k, v in section.items()}
    for key, earlier in {"init": job.init, "teacher": job.teacher}.items():
        if earlier:
            settings[key] = file_hash(model_file(Path(earlier)))[:12]
    if hashes := [dataset.facts[sample].image_hash for sample in dataset.unlabelled]:
        settings["data.unlabelled"] = json_hash(hashes)[:12]
    return Identity(settings, dataset.fingerprint(), training_code())


@cache
def training_code() -> str:
    package = Path(__file__).parents[1]
    return _source_hash(path for pattern in TRAINING_CODE for path in sorted(package.glob(pattern)))


def _network_code(target: str, trust_code: bool) -> str:
    """The user's module, or its whole package if it is in one."""
    network = find_network(target, trust_code)
    top = sys.modules[getattr(network, "__module__", "builtins").partition(".")[0]]
    folders = getattr(top, "__path__", [])
    files = [path for folder in folders for path in sorted(Path(folder).rglob("*.py"))]
    if not files and not getattr(top, "__file__", None):
        raise UserError(f"model._target_={target} is not a network written in Python.")
    return _source_hash(files or [Path(inspect.getfile(top))])


def _source_hash(files: Iterable[Path]) -> str:
    return bytes_hash(b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in files))[:12]


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
