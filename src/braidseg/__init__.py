"""Train, compare and deploy real-time semantic segmentation networks."""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braidseg.errors import UserError, needing_the_whole_package

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pandas import DataFrame
    from torch import nn

    from braidseg.analysis.runs import Run
    from braidseg.data.datamodule import (
        CamVidDataModule,
        CityscapesDataModule,
        SegmentationDataModule,
        VOCDataModule,
    )
    from braidseg.inference.segmenter import Segmenter
    from braidseg.training.module import SegmentationModule
    from braidseg.training.previews import Previews

__all__ = [
    "CamVidDataModule",
    "CityscapesDataModule",
    "Previews",
    "SegmentationDataModule",
    "SegmentationModule",
    "UserError",
    "VOCDataModule",
    "create_model",
    "load",
    "read_runs",
    "train",
]

# These libraries call home unless told not to before they are imported.
os.environ.update(
    NO_ALBUMENTATIONS_UPDATE="1",
    ORT_DISABLE_TELEMETRY="1",
    NNCF_CI="1",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
)
# Apple's GPUs lack a few operations, such as the gradient of AAFM's warp.
os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
# OpenVINO has no switch, but stays silent if this module cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


@needing_the_whole_package()
def __getattr__(name: str) -> Any:
    """The Lightning classes are imported on first use, so `import braidseg` loads no torch."""
    if name not in __all__:
        raise AttributeError(f"module 'braidseg' has no attribute {name!r}")
    homes = {"SegmentationModule": "training.module", "Previews": "training.previews"}
    return getattr(importlib.import_module(f"braidseg.{homes.get(name, 'data.datamodule')}"), name)


@needing_the_whole_package()
def create_model(model: str | Callable[..., Any], num_classes: int, **options: Any) -> nn.Module:
    """Builds a network that `SegmentationModule.save` can describe.

    Args:
        model: A name that `model=` takes, a `_target_`, or a class that takes `num_classes`.
        num_classes: How many it tells apart.
        options: `backbone`, `pretrained` and any `model.*` key. A block may be given as a class.
    """
    from braidseg.models.build import build_network
    from braidseg.runs.catalogue import architecture_for

    return build_network(architecture_for(model, options), num_classes, trust_code=True)


@needing_the_whole_package()
def train(
    *overrides: str, network: Callable[..., Any] | None = None, callbacks: Sequence[Any] = ()
) -> Run | None:
    """Runs one job of `braidseg train`, or finds it finished, and returns the run.

    Args:
        overrides: As on the command line, such as "model=full" and "recipe.steps=500".
        network: A class or a function that takes `num_classes`. It may be from a notebook's cell.
        callbacks: Lightning callbacks.

    Returns:
        The run, with `path`, `metrics` and `history`. None for `trainer.fast_dev_run`.
    """
    from braidseg.runs.api import train

    return train(overrides, network, callbacks)


@needing_the_whole_package()
def load(model: str | Path, *, backend: str | None = None, trust_code: bool = False) -> Segmenter:
    """Opens a run folder, a `model.safetensors` or an exported file.

    `backend` is "torch", "onnxruntime" or "openvino"; by default, the fastest one installed.
    `trust_code` lets the file import a network from outside this package.
    """
    from braidseg.inference.loading import load_segmenter

    return load_segmenter(Path(model), backend, trust_code)


@needing_the_whole_package()
def read_runs(*paths: str | Path, split: str = "val") -> DataFrame:
    """One row for each run in the given run folders, or folders of runs."""
    from braidseg.analysis.runs import load_runs, to_frame

    return to_frame(load_runs(paths), split)
