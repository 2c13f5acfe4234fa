"""What `evaluate` and `score` do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from braidseg.data.dataset import EVERYTHING, Dataset
from braidseg.data.opening import open_dataset
from braidseg.data.options import DataOptions, validated
from braidseg.data.sources import find_root
from braidseg.errors import UserError
from braidseg.evaluation.evaluate import predictor, score_split
from braidseg.evaluation.mask_folder import read_predictions
from braidseg.evaluation.model_data import open_for_model, say_what_is_held_out
from braidseg.evaluation.record import record
from braidseg.evaluation.robustness import robustness
from braidseg.evaluation.submission import write_submission
from braidseg.inference.loading import is_export, load_reference, load_segmenter
from braidseg.inference.segmenter import Segmenter
from braidseg.run_folder import RunFolder


@dataclass(frozen=True)
class Scoring:
    split: str
    flip: bool
    scales: list[float]
    backend: str | None
    overrides: dict[str, Any]
    trust_code: bool


def parse_scales(text: str) -> list[float]:
    try:
        scales = [float(part) for part in text.split(",")]
    except ValueError:
        scales = []
    if not scales or not all(0.1 <= scale <= 4 for scale in scales):
        raise UserError(f"--scales {text}: give numbers from 0.1 to 4, as in 0.75,1,1.25.")
    return scales


def _open(model: Path, data: str, scoring: Scoring) -> tuple[Segmenter, Dataset]:
    if scoring.backend or is_export(model):
        segmenter = load_segmenter(model, scoring.backend, scoring.trust_code)
    else:
        segmenter = load_reference(model, scoring.trust_code)
    return segmenter, open_for_model(
        find_root(data), segmenter.spec, model, scoring.split, scoring.overrides
    )


def evaluate_model(
    model: Path, data: str, scoring: Scoring, save: bool, with_robustness: bool
) -> dict[str, Any]:
    is_plain = not (scoring.flip or scoring.backend) and scoring.scales == [1]
    if save and not (model.is_dir() and is_plain and scoring.split != EVERYTHING):
        raise UserError(
            "--save takes a run folder and one split, and no --flip, --scales or --backend: "
            "a report compares only scores that were made alike."
        )
    segmenter, dataset = _open(model, data, scoring)
    if save and dataset.fingerprint() != RunFolder(model).info()["data_fingerprint"]:
        raise UserError(
            f"{dataset.root} is not the data that {model} trained on, so its scores do not "
            "belong in the run. Leave out --save."
        )
    evaluation = score_split(
        predictor(segmenter, dataset, scoring.flip, scoring.scales), dataset, scoring.split
    )
    if with_robustness:
        evaluation.metrics["robustness"] = robustness(segmenter, dataset, scoring.split)
    if save:
        record(RunFolder(model), evaluation, segmenter, dataset, scoring.split)
    backend = segmenter.backend
    method = {"backend": backend.name, "precision": backend.precision}
    return evaluation.metrics | method | {"flip": scoring.flip, "scales": scoring.scales}


def submit(model: Path, data: str, scoring: Scoring, archive: Path) -> None:
    segmenter, dataset = _open(model, data, scoring)
    write_submission(
        predictor(segmenter, dataset, scoring.flip, scoring.scales), dataset, scoring.split, archive
    )


def score_masks(masks: Path, data: str, split: str, overrides: dict[str, Any]) -> dict[str, Any]:
    options = validated(DataOptions, overrides, "data.")
    dataset = open_dataset(find_root(data), options).refuse_if_broken()
    say_what_is_held_out(dataset, split)
    return score_split(read_predictions(masks, dataset, split), dataset, split).metrics
