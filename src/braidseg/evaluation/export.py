"""Writes an ONNX file, but only once it has been seen to do what its run does."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnxruntime
from tqdm import tqdm

from braidseg.data.dataset import Dataset
from braidseg.data.sources import find_root
from braidseg.errors import UserError, require, say
from braidseg.evaluation.evaluate import miou_of, predictor, spread_over
from braidseg.evaluation.model_data import open_for_model
from braidseg.evaluation.scores import Confusion, class_iou, mean
from braidseg.files import atomic
from braidseg.images import read_rgb
from braidseg.inference.convert import quantise, to_onnx
from braidseg.inference.loading import from_onnx, is_export, model_file
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.torch_backend import TorchBackend
from braidseg.models.weights import load_network
from braidseg.run_folder import RunFolder
from braidseg.scaling import InputSize, Size

CALIBRATION_IMAGES = 64
CHECKED_IMAGES = 32
STANDALONE_IMAGES = 4
MAX_STANDALONE_VALUES = (
    2**26
)  # the whole file upsamples every logit, which a large photo makes costly
# By precision: the least share of pixels that agree with the run, and the most mIoU lost.
LIMITS = {"float32": (0.995, 0.002), "int8": (0.9, 0.03)}
HALF_PRECISION_LIMITS = (0.98, 0.01)


@dataclass(frozen=True)
class ExportCheck:
    images: int
    backend: str
    precision: str
    agreement: float
    run_miou: float  # in the end, at the scale that the run trained for
    export_miou: float


def export(
    model: Path, out: Path, size: Size | None, int8: bool, data: str | None, trust_code: bool
) -> ExportCheck:
    weights = model_file(model)
    if is_export(weights) or out.suffix.lower() != ".onnx":
        raise UserError(
            f"export takes a run or its weights, and --out FILE.onnx, not {model} and {out}."
        )
    if int8:
        require("nncf", "int8")
    network, trained = load_network(weights, trust_code)
    spec = replace(trained, input_size=InputSize(*size, exact=True)) if size else trained
    dataset = open_for_model(_data_root(weights, data), spec, weights, "val", {})
    file = to_onnx(network, spec)
    reference = Segmenter(TorchBackend(network), spec)
    if int8:
        samples = spread_over(dataset.samples("train"), CALIBRATION_IMAGES)
        say(f"Calibrating on {len(samples)} training images")
        file = quantise(file, [reference.scale(read_rgb(sample.image)) for sample in samples])
    contents = file.to_model(fixed=size is not None).SerializeToString()

    exported = from_onnx(file, None)
    check = _compare(reference, exported, dataset)
    least_agreement, most_loss = LIMITS.get(check.precision, HALF_PRECISION_LIMITS)
    agreement = min(check.agreement, _standalone_agreement(contents, reference, dataset))
    if agreement < least_agreement or check.run_miou - check.export_miou > most_loss:
        raise UserError(
            f"{out} was not written: it agrees with its run on {agreement:.1%} of pixels, and mIoU "
            f"goes from {100 * check.run_miou:.1f} to {100 * check.export_miou:.1f}. "
            + ("Export without --int8." if int8 else "If the network needs one size, give --size.")
        )
    with atomic(out) as temporary:
        temporary.write_bytes(contents)
    if size:
        as_trained = predictor(Segmenter(reference.backend, trained))
        samples = spread_over(dataset.labelled("val"), CHECKED_IMAGES)
        return replace(check, run_miou=miou_of(as_trained, dataset, samples))
    return check


def _data_root(weights: Path, data: str | None) -> Path:
    if data:
        return find_root(data)
    run = RunFolder(weights.parent)
    trained_on = run.config()["data"] if run.exists() else {"root": None, "name": None}
    if trained_on["root"] and Path(trained_on["root"]).is_dir():
        return Path(trained_on["root"])
    if trained_on["name"] == "toy":
        return find_root("toy")
    raise UserError(
        f"An export is checked on real images, and the dataset of {weights} is not at hand. "
        "Give its folder with --data."
    )


def _compare(reference: Segmenter, exported: Segmenter, dataset: Dataset) -> ExportCheck:
    samples = spread_over(dataset.labelled("val"), CHECKED_IMAGES)
    confusions, agreements = [Confusion(len(dataset.labels)) for _ in range(2)], []
    for sample in tqdm(samples, "Checking", leave=False, disable=None):
        rgb, truth = read_rgb(sample.image), dataset.read_labels(sample)
        results = reference(rgb), exported(rgb)
        agreements.append(np.mean(results[0] == results[1]))
        for confusion, labels in zip(confusions, results, strict=True):
            confusion.add(truth, labels)
    before, after = (mean(class_iou(confusion.counts)) or 0 for confusion in confusions)
    backend = exported.backend
    return ExportCheck(
        len(samples), backend.name, backend.precision, float(np.mean(agreements)), before, after
    )


def _standalone_agreement(contents: bytes, reference: Segmenter, dataset: Dataset) -> float:
    """Runs the whole file as another program would, from raw bytes."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(contents, options, ["CPUExecutionProvider"])
    fixed = isinstance(session.get_inputs()[0].shape[1], int)
    agreements = []
    for sample in spread_over(dataset.labelled("val"), STANDALONE_IMAGES):
        rgb = read_rgb(sample.image)
        if fixed or rgb.size / 3 * len(dataset.labels) > MAX_STANDALONE_VALUES:
            rgb = reference.scale(rgb)
        (labels,) = session.run(["labels"], {"rgb": rgb[None]})
        agreements.append(np.mean(labels[0] == reference(rgb)))
    return float(np.mean(agreements))
