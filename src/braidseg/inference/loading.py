"""Opens any MODEL on the fastest backend that this machine has."""

import importlib.util
from bisect import bisect
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path
from typing import Any

from braidseg.errors import UserError, say, suggest
from braidseg.files import atomic, bytes_hash, cache_dir, file_hash, json_hash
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
CACHED_CONVERSIONS, CACHED_BYTES = 16, 2 * 10**9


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


def from_onnx(file: OnnxFile, backend: str | None) -> Segmenter:
    is_openvino = choose_backend(backend, has_network=False) == "openvino"
    runtime = OpenVinoBackend if is_openvino else OnnxRuntimeBackend
    parts = [runtime(part.SerializeToString(), file.quantised) for part in file.parts()]
    return Segmenter(TwoStrandBackend(*parts) if len(parts) > 1 else parts[0], file.spec)


def deploy(network: Any, spec: ModelSpec, backend: str | None) -> tuple[Segmenter, OnnxFile | None]:
    """Takes a torch network over. Also gives its conversion, if one is what runs."""
    from braidseg.inference.convert import NotExportable, to_onnx
    from braidseg.inference.gpu_backend import GpuBackend
    from braidseg.inference.torch_backend import TorchBackend

    if choose_backend(backend, has_network=True) != "torch":
        try:
            file = to_onnx(network, spec)
            return from_onnx(file, backend), file
        except NotExportable as error:
            if backend:
                raise
            say(f"{error}\nIt runs in PyTorch instead.")
    runner = GpuBackend(network, spec.input_size.size) if has_gpu() else TorchBackend(network)
    return Segmenter(runner, spec), None


def load_segmenter(model: Path, backend: str | None, trust_code: bool) -> Segmenter:
    path = model_file(model)
    if is_export(path):
        return from_onnx(OnnxFile.read(path), backend)
    if choose_backend(backend, has_network=True) != "torch" and (file := _cached(path)):
        return from_onnx(file, backend)

    from braidseg.models.weights import load_network

    segmenter, file = deploy(*load_network(path, trust_code), backend)
    if file:
        _remember(path, file)
    return segmenter


def load_onnx(model: Path, trust_code: bool) -> OnnxFile:
    """An export as it is, or the conversion of a run."""
    path = model_file(model)
    if is_export(path):
        return OnnxFile.read(path)
    if file := _cached(path):
        return file

    from braidseg.inference.convert import to_onnx
    from braidseg.models.weights import load_network

    _remember(path, file := to_onnx(*load_network(path, trust_code)))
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


def _key(weights: Path) -> str:
    package = Path(__file__).parents[1]
    code = sorted([*package.glob("models/*.py"), *package.glob("inference/*.py")])
    return json_hash([*map(file_hash, [weights, *code]), version("torch"), version("timm")])


def _cached(weights: Path) -> OnnxFile | None:
    """A conversion's name holds its source's hash and its own, so a damaged one is not used."""
    for path in cache_dir("onnx").glob(f"{_key(weights)}-*.onnx"):
        if path.stem.endswith(file_hash(path)):
            return OnnxFile.read(path)
    return None


def _remember(weights: Path, file: OnnxFile) -> None:
    if not is_own(file.spec.architecture):
        return  # a user's network could change without its weights changing
    folder = cache_dir("onnx")
    contents = file.to_model(fixed=False).SerializeToString()
    with atomic(folder / f"{_key(weights)}-{bytes_hash(contents)}.onnx") as temporary:
        temporary.write_bytes(contents)
    newest_first = sorted(folder.glob("[!.]*"), key=lambda path: -path.stat().st_mtime)
    totals = list(accumulate(path.stat().st_size for path in newest_first))
    for old in newest_first[max(1, min(CACHED_CONVERSIONS, bisect(totals, CACHED_BYTES))) :]:
        old.unlink(missing_ok=True)
