"""Opens any MODEL on the fastest backend that this machine has."""

import shutil
from importlib.metadata import version
from pathlib import Path

from braidseg.errors import UserError, say, suggest
from braidseg.files import atomic, bytes_hash, cache_dir, file_hash, json_hash
from braidseg.inference.backends import BACKENDS, onnx_backend
from braidseg.inference.onnx_file import OnnxFile
from braidseg.inference.segmenter import Segmenter
from braidseg.run_folder import RunFolder

CACHED_CONVERSIONS = 16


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


def check_backend(backend: str | None) -> None:
    if backend not in (None, *BACKENDS):
        raise UserError(f"There is no backend {backend}. {suggest(str(backend), BACKENDS)}")


def has_gpu() -> bool:
    if not shutil.which("nvidia-smi"):  # spares the import
        return False
    import torch

    return torch.cuda.is_available()


def from_onnx(file: OnnxFile, backend: str | None) -> Segmenter:
    runtime = onnx_backend(backend, file.network.SerializeToString(), file.quantised)
    return Segmenter(runtime, file.spec)


def load_segmenter(model: Path, backend: str | None, trust_code: bool) -> Segmenter:
    check_backend(backend)
    path = model_file(model)
    if is_export(path):
        if backend == "torch":
            raise UserError(f"{path} runs on onnxruntime or openvino. For torch, give its run.")
        return from_onnx(OnnxFile.read(path), backend)
    if backend == "torch" or (backend is None and has_gpu()):
        return _in_torch(path, trust_code)
    if file := _cached(path):
        return from_onnx(file, backend)

    from braidseg.inference.convert import NotExportable, to_onnx
    from braidseg.models.build import OWN_NETWORKS
    from braidseg.models.weights import load_network

    try:
        file = to_onnx(*load_network(path, trust_code))
    except NotExportable as error:
        if backend:
            raise
        say(f"{error}\nIt runs in PyTorch instead.")
        return _in_torch(path, trust_code)
    # A user's network could change without its weights changing.
    if file.spec.architecture["_target_"] in OWN_NETWORKS:
        _remember(path, file)
    return from_onnx(file, backend)


def load_reference(model: Path, trust_code: bool) -> Segmenter:
    """Trained weights in float32 PyTorch, which every faster path is measured against."""
    from braidseg.inference.torch_backend import TorchBackend
    from braidseg.models.weights import load_network

    network, spec = load_network(model_file(model), trust_code)
    return Segmenter(TorchBackend(network), spec)


def _in_torch(weights: Path, trust_code: bool) -> Segmenter:
    from braidseg.inference.torch_backend import torch_backend
    from braidseg.models.weights import load_network

    network, spec = load_network(weights, trust_code)
    return Segmenter(torch_backend(network), spec)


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
    folder = cache_dir("onnx")
    contents = file.to_model(fixed=False).SerializeToString()
    with atomic(folder / f"{_key(weights)}-{bytes_hash(contents)}.onnx") as temporary:
        temporary.write_bytes(contents)
    for old in sorted(folder.glob("[!.]*"), key=lambda path: -path.stat().st_mtime)[
        CACHED_CONVERSIONS:
    ]:
        old.unlink(missing_ok=True)
