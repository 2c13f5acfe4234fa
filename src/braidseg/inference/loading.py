"""Opens any MODEL on the fastest backend that this machine has."""

import importlib.util
from importlib.metadata import version
from pathlib import Path
from typing import Any

from braidseg.errors import UserError, say, suggest
from braidseg.files import file_hash, file_stamp, json_hash
from braidseg.inference import prepared
from braidseg.inference.backends import (
    OnnxRuntimeBackend,
    OpenVinoBackend,
    TwoStrandBackend,
    onnxruntime_has_cuda,
)
from braidseg.inference.devices import has_gpu
from braidseg.inference.onnx_file import OnnxFile
from braidseg.inference.segmenter import Segmenter
from braidseg.run_folder import RunFolder
from braidseg.spec import ModelSpec
from braidseg.targets import is_own

BACKENDS = ("torch", "onnxruntime", "openvino")


def model_file(model: Path) -> Path:
    """The weights or the export that MODEL stands for."""
    if model.is_dir():
        run = RunFolder.open(model)
        if not run.weights.is_file():
            raise UserError(f"{model} has no weights yet. Continue it: braidseg resume {model}")
        return run.weights
    if not model.is_file():
        raise UserError(f"{model} does not exist. Give a run folder, its weights or an export.")
    if model.suffix.lower() not in (".safetensors", ".onnx"):
        raise UserError(
            f"{model} is not opened: a pickled checkpoint can run code. "
            "Give a run folder, a .safetensors file or an exported .onnx file."
        )
    return model


def is_export(model: Path) -> bool:
    return model.suffix.lower() == ".onnx" and not model.is_dir()


def choose_backend(asked: str | None, has_network: bool) -> str:
    """The one place that decides. `has_network` is false for an export, which torch cannot run."""
    if asked not in (None, *BACKENDS):
        raise UserError(f"There is no backend {asked}. {suggest(str(asked), BACKENDS)}")
    if asked == "torch" and not has_network:
        raise UserError("An export runs on onnxruntime or openvino. For torch, give its run.")
    if asked:
        return asked
    if has_network and has_gpu():
        return "torch"
    is_best = importlib.util.find_spec("openvino") and not onnxruntime_has_cuda()
    return "openvino" if is_best else "onnxruntime"


def from_onnx(file: OnnxFile, backend: str | None, key: str | None = None) -> Segmenter:
    """With a `key`, which must change if the file does, what is compiled is kept for next time."""
    is_openvino = choose_backend(backend, has_network=False) == "openvino"
    parts = [
        OpenVinoBackend(network, file.quantised, key and f"{key}-{place}")
        if is_openvino
        else OnnxRuntimeBackend(network, file.quantised)
        for place, network in enumerate(part.SerializeToString() for part in file.parts())
    ]
    return Segmenter(TwoStrandBackend(*parts) if len(parts) > 1 else parts[0], file.spec)


def deploy(
    network: Any, spec: ModelSpec, backend: str | None, key: str | None = None
) -> tuple[Segmenter, OnnxFile | None]:
    """Takes a torch network over. Also gives its conversion, if one is what runs."""
    from braidseg.inference.convert import NotExportable, to_onnx
    from braidseg.inference.gpu_backend import GpuBackend
    from braidseg.inference.torch_backend import TorchBackend

    if choose_backend(backend, has_network=True) != "torch":
        try:
            file = to_onnx(network, spec)
            return from_onnx(file, backend, key), file
        except NotExportable as error:
            if backend:
                raise
            say(f"{error}\nIt runs in PyTorch instead.")
    runner = GpuBackend(network, spec.input_size.size) if has_gpu() else TorchBackend(network)
    return Segmenter(runner, spec), None


def load_segmenter(model: Path, backend: str | None, trust_code: bool) -> Segmenter:
    path = model_file(model)
    key = _Key(path)
    if is_export(path):
        return from_onnx(OnnxFile.read(path), backend, key.after_reading())
    if choose_backend(backend, has_network=True) != "torch" and (file := _converted(key.text)):
        return from_onnx(file, backend, key.text)

    from braidseg.models.weights import load_network

    network, spec = load_network(path, trust_code)
    kept_as = key.for_converting(spec)
    segmenter, file = deploy(network, spec, backend, kept_as)
    if file and kept_as:
        _keep(kept_as, file)
    return segmenter


def load_onnx(model: Path, trust_code: bool) -> OnnxFile:
    """An export as it is, or the conversion of a run."""
    path = model_file(model)
    if is_export(path):
        return OnnxFile.read(path)
    key = _Key(path)
    if file := _converted(key.text):
        return file

    from braidseg.inference.convert import to_onnx
    from braidseg.models.weights import load_network

    file = to_onnx(*load_network(path, trust_code))
    if kept_as := key.for_converting(file.spec):
        _keep(kept_as, file)
    return file


def load_reference(model: Path, trust_code: bool) -> Segmenter:
    """Trained weights in float32 PyTorch, which every faster path is measured against."""
    from braidseg.inference.torch_backend import CachedStrandBackend, TorchBackend
    from braidseg.models.two_strands import TwoStrands
    from braidseg.models.weights import load_network

    network, spec = load_network(model_file(model), trust_code)
    if isinstance(network, TwoStrands):
        return Segmenter(CachedStrandBackend(network), spec)
    return Segmenter(TorchBackend(network), spec)


class _Key:
    """What a model file's conversions are cached under."""

    def __init__(self, model: Path) -> None:
        self.model = model
        self.stamp = file_stamp(model)
        package = Path(__file__).parents[1]
        code = sorted([*package.glob("models/*.py"), *package.glob("inference/*.py")])
        converters = [] if is_export(model) else ["torch", "timm"]
        self.text = json_hash([*map(file_hash, [model, *code]), *map(version, converters)])

    def after_reading(self) -> str | None:
        """None if the file was replaced since it was hashed, as a training run's weights are."""
        return self.text if file_stamp(self.model) == self.stamp else None

    def for_converting(self, spec: ModelSpec) -> str | None:
        """None also for a user's network, which could change without its weights changing."""
        return self.after_reading() if is_own(spec.architecture) else None


def _converted(key: str) -> OnnxFile | None:
    return prepared.recall("onnx", key, OnnxFile.read)


def _keep(key: str, file: OnnxFile) -> None:
    prepared.keep("onnx", key, file.to_model(fixed=False).SerializeToString())
