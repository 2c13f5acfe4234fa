"""The runtimes for an exported network. None of them imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from braidseg.errors import require
from braidseg.inference.hardware import usable_cores
from braidseg.inference.upsample import to_labels
from braidseg.scaling import Size, size_of

COMPILED_SIZES = 4
STEADY = 32  # images of one size in a row: a video, which repays a network compiled for it

Key = TypeVar("Key")


def recently_used(compiled: dict[Key, Any], size: Key, make: Callable[[Key], Any]) -> Any:
    """lru_cache on a method is a reference cycle, which leaves native objects to the collector."""
    compiled[size] = compiled.pop(size, None) or make(size)
    if len(compiled) > COMPILED_SIZES:
        del compiled[next(iter(compiled))]
    return compiled[size]


class Backend(ABC):
    name: str
    precision: str
    threads: int
    device = "cpu"

    @abstractmethod
    def run(self, rgb: np.ndarray) -> Any:
        """From scaled bytes (H, W, 3) to logits (h, w, classes), left where they were computed."""

    def to_numpy(self, logits: Any) -> np.ndarray:
        return logits

    def to_labels(self, logits: Any, size: Size) -> np.ndarray:
        return to_labels(self.to_numpy(logits), size)


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"

    def __init__(self, network: bytes, quantised: bool) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads = usable_cores()
        options.log_severity_level = 3
        # Idle threads would spin on the cores that decode and encode video.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = ["CUDAExecutionProvider"] * onnxruntime_has_cuda() + ["CPUExecutionProvider"]
        self.session = onnxruntime.InferenceSession(network, options, providers)
        self.device = "cuda" if "CUDAExecutionProvider" in self.session.get_providers() else "cpu"
        self.precision = "int8" if quantised else "float32"
        self.input = self.session.get_inputs()[0].name

    def run(self, rgb: np.ndarray) -> np.ndarray:
        return self.session.run(None, {self.input: rgb[None]})[0][0].transpose(1, 2, 0)


class OpenVinoBackend(Backend):
    """Compiled for one size it is a little quicker, but compiling costs as much as many images.

    So only the first size and steady ones get their own. The rest share one that takes any size.
    """

    name = "openvino"

    def __init__(self, network: bytes, quantised: bool) -> None:
        require("openvino", "openvino")
        import openvino

        self.core = openvino.Core()
        self.model = self.core.read_model(network)
        self.threads = usable_cores()
        kind = self.core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = (
            "int8" if quantised else {"f32": "float32", "f16": "float16"}.get(kind, kind)
        )
        self._requests: dict[Size, Any] = {}
        self._any_size: Any = None
        self._last_size, self._in_a_row = (0, 0), 0

    def _request(self, size: Size) -> Any:
        self._in_a_row = self._in_a_row + 1 if size == self._last_size else 1
        self._last_size = size
        if size in self._requests or not self._requests or self._in_a_row >= STEADY:
            return recently_used(self._requests, size, self._compile)
        self._any_size = self._any_size or self._compile((-1, -1))
        return self._any_size

    def _compile(self, size: Size) -> Any:
        model = self.model.clone()
        model.reshape([1, *size, 3])
        # Pinned threads could not move away from a core that is busy with video.
        settings = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        compiled = self.core.compile_model(model, "CPU", settings)
        self.threads = compiled.get_property("INFERENCE_NUM_THREADS")
        return compiled.create_infer_request()

    def run(self, rgb: np.ndarray) -> np.ndarray:
        outputs = self._request(size_of(rgb)).infer([rgb[None]], share_outputs=True)
        return outputs[0][0].transpose(1, 2, 0).copy()


def onnxruntime_has_cuda() -> bool:
    import onnxruntime

    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()
