"""The runtimes for an exported network. None of them imports torch."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from braidseg.errors import require
from braidseg.files import json_hash
from braidseg.inference import prepared
from braidseg.inference.devices import must_stay_on_cpu
from braidseg.inference.hardware import usable_cores
from braidseg.inference.motion import follow
from braidseg.inference.upsample import to_labels
from braidseg.scaling import Size

COMPILED_SIZES = 4
STEADY = 32  # images of one size in a row: a video, which repays a network compiled for it
# Pinned threads could not move away from a core that is busy with video.
OPENVINO_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}

Shapes = tuple[tuple[int, ...], ...]  # of a network's inputs


def recently_used[Key](compiled: dict[Key, Any], size: Key, make: Callable[[Key], Any]) -> Any:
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
        """Another thread may call this while the next image runs."""
        return to_labels(self.to_numpy(logits), size)

    def put(self, values: np.ndarray) -> Any:
        """The values, where logits are."""
        return values

    def follow(self, logits: Any, flow: np.ndarray) -> Any:
        return follow(logits, flow)

    def wait(self) -> None:  # noqa: B027
        """Until what `run` returned has been computed."""


class Runtime(Backend):
    """Runs an ONNX network, whose first input is the image."""

    @abstractmethod
    def infer(self, *inputs: np.ndarray) -> np.ndarray:
        """With the network's own axes. The next call may overwrite the result."""

    def run(self, rgb: np.ndarray) -> np.ndarray:
        return _channels_last(self.infer(rgb[None]))


class TwoStrandBackend(Backend):
    """A network in two parts, of which the slow one may run in another thread."""

    def __init__(self, slow: Runtime, fast: Runtime) -> None:
        self.slow, self.fast = slow, fast
        self.name, self.precision = fast.name, fast.precision
        self.threads, self.device = fast.threads, fast.device
        self._slow_in_use = Lock()

    def context(self, rgb: np.ndarray) -> np.ndarray:
        with self._slow_in_use:  # a photo may be segmented between two frames of a stream
            return self.slow.run(rgb)

    def logits(self, rgb: np.ndarray, context: np.ndarray) -> np.ndarray:
        planes = np.ascontiguousarray(context.transpose(2, 0, 1))
        return _channels_last(self.fast.infer(rgb[None], planes[None]))

    def run(self, rgb: np.ndarray) -> np.ndarray:
        return self.logits(rgb, self.context(rgb))


def _channels_last(batch: np.ndarray) -> np.ndarray:
    return batch[0].transpose(1, 2, 0).copy()


class OnnxRuntimeBackend(Runtime):
    name = "onnxruntime"

    def __init__(self, network: bytes, quantised: bool) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads = usable_cores()
        options.log_severity_level = 3
        # Idle threads would spin on the cores that decode and encode video.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = ["CPUExecutionProvider"]
        if onnxruntime_has_cuda():
            onnxruntime.preload_dlls()  # or it does not find the CUDA libraries that pip installed
            providers.insert(0, "CUDAExecutionProvider")
        self.session = onnxruntime.InferenceSession(network, options, providers)
        self.device = "cuda" if "CUDAExecutionProvider" in self.session.get_providers() else "cpu"
        self.precision = "int8" if quantised else "float32"
        self.inputs = [given.name for given in self.session.get_inputs()]

    def infer(self, *inputs: np.ndarray) -> np.ndarray:
        return self.session.run(None, dict(zip(self.inputs, inputs, strict=True)))[0]


@cache
def _openvino_core() -> Any:
    """Only one. Each swaps the signal stack, so freed out of order they make any signal a crash."""
    import openvino

    return openvino.Core()


def _compiler() -> list[Any]:
    """What else a compiled network depends on. Machines of several kinds may share one cache."""
    import openvino

    properties = "FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"
    return [
        *(openvino.get_version(), OPENVINO_SETTINGS, usable_cores()),
        *(_openvino_core().get_property("CPU", name) for name in properties),
        np.show_config("dicts")["SIMD Extensions"],
    ]


class OpenVinoBackend(Runtime):
    """Compiled for one size it is a little quicker, but compiling costs as much as many images.

    So only the first size and steady ones get their own. The rest share one that takes any size.
    """

    name = "openvino"

    def __init__(self, network: bytes, quantised: bool, key: str | None = None) -> None:
        require("openvino", "openvino")
        self.core = _openvino_core()
        self.model = self.core.read_model(network)
        self.key = key
        self.threads = usable_cores()
        kind = self.core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = (
            "int8" if quantised else {"f32": "float32", "f16": "float16"}.get(kind, kind)
        )
        self._requests: dict[Shapes, Any] = {}
        self._any_size: Any = None
        self._last_shapes: Shapes = ()
        self._in_a_row = 0

    def _request(self, shapes: Shapes) -> Any:
        self._in_a_row = self._in_a_row + 1 if shapes == self._last_shapes else 1
        self._last_shapes = shapes
        if shapes in self._requests or not self._requests or self._in_a_row >= STEADY:
            return recently_used(self._requests, shapes, self._new_request)
        self._any_size = self._any_size or self._new_request(((1, -1, -1, 3),))
        return self._any_size

    def _new_request(self, shapes: Shapes) -> Any:
        compiled = self._kept(shapes) if self.key else self._compile(shapes)
        self.threads = compiled.get_property("INFERENCE_NUM_THREADS")
        return compiled.create_infer_request()

    def _kept(self, shapes: Shapes) -> Any:
        """OpenVINO's own cache has no limit, and no check for damage."""
        key = json_hash([self.key, shapes, *_compiler()])
        with suppress(RuntimeError):  # the model itself is still there to compile
            if contents := prepared.recall("openvino", key, Path.read_bytes):
                return self.core.import_model(contents, "CPU", OPENVINO_SETTINGS)
        compiled = self._compile(shapes)
        with suppress(RuntimeError, MemoryError):
            compiled.export_model(stream := io.BytesIO())
            prepared.keep("openvino", key, stream.getvalue())
        return compiled

    def _compile(self, shapes: Shapes) -> Any:
        model = self.model.clone()
        model.reshape({index: list(shape) for index, shape in enumerate(shapes)})
        return self.core.compile_model(model, "CPU", OPENVINO_SETTINGS)

    def infer(self, *inputs: np.ndarray) -> np.ndarray:
        request = self._request(tuple(given.shape for given in inputs))
        return request.infer(list(inputs), share_outputs=True)[0]


def onnxruntime_has_cuda() -> bool:
    import onnxruntime

    is_built_in = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    return is_built_in and not must_stay_on_cpu()
