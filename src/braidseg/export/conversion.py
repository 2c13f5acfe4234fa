"""Converts a run to ONNX, and refuses unless that is seen to do what the run does."""

from dataclasses import replace
from pathlib import Path

from braidseg.data.sources import default_root, find_root
from braidseg.errors import UserError, require, say, shortlist
from braidseg.evaluation.evaluate import miou_of, predictor, spread_over
from braidseg.evaluation.model_data import open_for_model
from braidseg.export.check import Checker, ExportCheck
from braidseg.export.int8 import quantise
from braidseg.export.mixed_precision import safer_mixes
from braidseg.inference.convert import to_onnx
from braidseg.inference.onnx_file import OnnxFile
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.torch_backend import TorchBackend
from braidseg.models.weights import load_network
from braidseg.run_folder import RunFolder
from braidseg.scaling import InputSize, Size

CALIBRATION_IMAGES = 64
RANKING_IMAGES = 4
CHECKED_IMAGES = 32
INT8_CHECKED_IMAGES = 128  # on fewer, one of several tries could pass by luck


def checked_export(
    weights: Path, size: Size | None, int8: bool, data: str | None, trust_code: bool
) -> tuple[OnnxFile, ExportCheck]:
    if int8:
        require("nncf", "int8")
    network, trained = load_network(weights, trust_code)
    spec = replace(trained, input_size=InputSize(*size, exact=True)) if size else trained
    dataset = open_for_model(_data_root(weights, data), spec, weights, "val", {})
    file = to_onnx(network, spec)
    reference = Segmenter(TorchBackend(network), spec)
    samples = spread_over(dataset.labelled("val"), INT8_CHECKED_IMAGES if int8 else CHECKED_IMAGES)
    checker = Checker(reference, dataset, samples, size)
    file, check = _in_int8(file, checker) if int8 else (file, checker.check(file))
    if check.faults:
        advice = "If the network needs one size, give --size."
        if int8:
            advice = (
                f"That is with {check.float_layers} of {check.layers} layers in floating point. "
                "Export without --int8."
            )
        raise UserError(f"The export was not written: {shortlist(check.faults)}. {advice}")
    if size:
        as_trained = predictor(Segmenter(reference.backend, trained), dataset)
        return file, replace(check, run_miou=miou_of(as_trained, dataset, samples))
    return file, check


def _in_int8(exact: OnnxFile, checker: Checker) -> tuple[OnnxFile, ExportCheck]:
    """The first mix of precisions to pass, or else the last one tried. Val only judges them."""
    samples = spread_over(checker.dataset.samples("train"), CALIBRATION_IMAGES)
    say(f"Calibrating on {len(samples)} training images")
    images = [checker.reference.scale(checker.dataset.read_photo(sample)) for sample in samples]
    file = quantise(exact, images)
    check = checker.check(file)
    if check.faults:
        say(f"In plain int8, {shortlist(check.faults)}. Looking for the sensitive layers")
        for mixed in safer_mixes(exact, file, spread_over(images, RANKING_IMAGES)):
            file, check = mixed, checker.check(mixed)
            if not check.faults:
                break
    return file, check


def _data_root(weights: Path, data: str | None) -> Path:
    if data:
        return find_root(data)
    if (run := RunFolder(weights.parent)).exists():
        trained_on = run.config()["data"]
        if not trained_on["root"]:
            return default_root(trained_on["name"])
        if Path(trained_on["root"]).is_dir():
            return Path(trained_on["root"])
    raise UserError(
        f"An export is checked on real images, and the dataset of {weights} is not at hand. "
        "Give its folder with --data."
    )
