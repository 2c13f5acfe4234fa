"""Train, compare and deploy real-time semantic segmentation networks."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from braidseg.errors import UserError

if TYPE_CHECKING:
    from pandas import DataFrame

    from braidseg.inference.segmenter import Segmenter

__all__ = ["UserError", "load", "read_runs"]

# These libraries call home unless told not to before they are imported.
os.environ.update(
    NO_ALBUMENTATIONS_UPDATE="1",
    ORT_DISABLE_TELEMETRY="1",
    NNCF_CI="1",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
)
# OpenVINO has no switch, but stays silent if this module cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


def load(model: str | Path, *, backend: str | None = None, trust_code: bool = False) -> Segmenter:
    """Opens a run folder, a `model.safetensors` or an exported file.

    `backend` is "torch", "onnxruntime" or "openvino"; by default, the fastest one installed.
    `trust_code` lets the file import a network from outside this package.
    """
    from braidseg.inference.loading import load_segmenter

    return load_segmenter(Path(model), backend, trust_code)


def read_runs(*paths: str | Path, split: str = "val") -> DataFrame:
    """One row for each run in the given run folders, or folders of runs."""
    from braidseg.analysis.runs import load_runs, to_frame

    return to_frame(load_runs(paths), split)
