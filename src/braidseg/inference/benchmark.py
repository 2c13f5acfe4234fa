"""Times models side by side, from RGB bytes to a full-size label map."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from braidseg.files import write_json
from braidseg.inference.backends import TwoStrandBackend
from braidseg.inference.hardware import device_name
from braidseg.inference.lagging import PACE
from braidseg.inference.loading import deploy, is_export, load_segmenter, model_file
from braidseg.inference.onnx_file import OnnxFile
from braidseg.inference.segmenter import Segmenter
from braidseg.labels import LabelSet
from braidseg.media.images import read_rgb
from braidseg.run_folder import RunFolder
from braidseg.scaling import InputSize, Size, resize_rgb, size_of
from braidseg.spec import ModelSpec

PAPER_SIZE = (512, 1024)
CPU_WARM_UP, GPU_WARM_UP = 2, 6  # frames; a GPU's graph is captured among them
BURST = 5  # frames in a row, so that a model finds the cache as it would in a video
VIDEO_FRAMES = 10 * PACE + 1
BUDGET_MS = 1000 / 60
STAGES = ("scale", "network", "labels")


@dataclass(frozen=True)
class Contender:
    name: str
    segmenter: Segmenter
    frame: np.ndarray
    params: int
    gmacs: float


def made_up_frame(size: Size) -> np.ndarray:
    """Patches of colour. Labels take longer the more edges there are, so noise would mislead."""
    patches = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
    return cv2.resize(patches, size[::-1], interpolation=cv2.INTER_NEAREST)


def _at_size(spec: ModelSpec, size: Size | None) -> ModelSpec:
    return replace(spec, input_size=InputSize(*(size or spec.input_size.size), exact=True))


def from_network(name: str, network: Any, spec: ModelSpec, backend: str | None) -> Contender:
    """The network as it would be deployed, at the spec's size."""
    from braidseg.models.cost import count_cost

    spec, frame = _at_size(spec, None), made_up_frame(spec.input_size.size)
    cost = count_cost(network, spec.input_size.size)
    return Contender(name, deploy(network, spec, backend)[0], frame, *cost)


def from_path(model: Path, size: Size | None, backend: str | None, trust_code: bool) -> Contender:
    path = model_file(model)
    if is_export(path):
        file, segmenter = OnnxFile.read(path), load_segmenter(path, backend, trust_code)
        segmenter.spec = _at_size(file.spec, size)
        size = segmenter.spec.input_size.size
        gmacs = file.gmacs * float(np.prod(size) / np.prod(file.spec.input_size.size))
        return Contender(str(model), segmenter, made_up_frame(size), file.params, gmacs)

    from braidseg.models.weights import load_network

    network, spec = load_network(path, trust_code)
    contender = from_network(str(model), network, _at_size(spec, size), backend)
    for sample in sorted(RunFolder(model).samples("val").glob("*-image.jpg"))[:1]:
        return replace(contender, frame=resize_rgb(read_rgb(sample), size_of(contender.frame)))
    return contender


def benchmark_models(
    models: list[str],
    architectures: dict[str, dict[str, Any]],
    size: Size | None,
    num_classes: int,
    backend: str | None,
    trust_code: bool,
) -> list[dict[str, Any]]:
    """Models in `architectures` get random weights; the rest are paths. Runs keep their result."""
    labels = LabelSet.named([f"class_{i}" for i in range(num_classes)])
    contenders = []
    for model in models:
        if architecture := architectures.get(model):
            spec = ModelSpec(model, architecture, labels, InputSize(*(size or PAPER_SIZE)))
            contenders.append(_untrained(spec, backend))
        else:
            contenders.append(from_path(Path(model), size, backend, trust_code))
    results = time_side_by_side(contenders)
    for model, contender, result in zip(models, contenders, results, strict=True):
        if isinstance(contender.segmenter.backend, TwoStrandBackend):
            panning = [np.roll(contender.frame, n, 1) for n in range(VIDEO_FRAMES)]
            (result["video"],) = time_streams([contender.segmenter], panning, rounds=1)
        if (run := RunFolder(Path(model))).exists():
            write_json(run.benchmark_file, result | {"model": run.name})
    return results


def _untrained(spec: ModelSpec, backend: str | None) -> Contender:
    import torch

    from braidseg.models.build import build_network

    torch.manual_seed(0)
    network = build_network(spec.architecture, len(spec.labels), trust_code=False)
    return from_network(spec.name, network, spec, backend)


def time_side_by_side(
    contenders: list[Contender], seconds: float = 3, burst: int = BURST
) -> list[dict[str, Any]]:
    """Models take turns, so that a change in the machine's speed touches all alike.

    `seconds` is the time spent for each model; each gets at least two bursts of frames.
    """
    timings: list[list[list[float]]] = [[] for _ in contenders]
    for contender in contenders:
        for _ in range(CPU_WARM_UP if contender.segmenter.backend.device == "cpu" else GPU_WARM_UP):
            _time_frame(contender)
    deadline = time.perf_counter() + seconds * len(contenders)
    while len(timings[0]) < 2 * burst or (time.perf_counter() < deadline and len(timings[0]) < 200):
        for contender, frames in zip(contenders, timings, strict=True):
            frames.extend(_time_frame(contender) for _ in range(burst))
    return [_summary(c, np.array(frames)) for c, frames in zip(contenders, timings, strict=True)]


def time_streams(
    segmenters: list[Segmenter], frames: list[np.ndarray], rounds: int
) -> list[dict[str, float]]:
    """The mean and p95 of a video's frames after its first, smoothing included. They take turns."""
    timings: list[list[float]] = [[] for _ in segmenters]
    for _ in range(rounds):
        for segmenter, times in zip(segmenters, timings, strict=True):
            times.extend(1000 * np.diff([time.perf_counter() for _ in segmenter.stream(frames)]))
    return [{"mean_ms": float(np.mean(t)), "p95_ms": float(np.percentile(t, 95))} for t in timings]


def _time_frame(contender: Contender) -> list[float]:
    segmenter, marks = contender.segmenter, [time.perf_counter()]
    scaled = segmenter.scale(contender.frame)
    marks.append(time.perf_counter())
    logits = segmenter.backend.run(scaled)
    segmenter.backend.wait()
    marks.append(time.perf_counter())
    segmenter.backend.to_labels(logits, size_of(contender.frame))
    marks.append(time.perf_counter())
    return (1000 * np.diff(marks)).tolist()


def _summary(contender: Contender, stage_ms: np.ndarray) -> dict[str, Any]:
    backend = contender.segmenter.backend
    median, p95 = np.percentile(stage_ms.sum(1), [50, 95]).tolist()
    return {
        "model": contender.name,
        "backend": backend.name,
        "precision": backend.precision,
        "size": "{}x{}".format(*size_of(contender.frame)),
        "threads": backend.threads,
        "hardware": device_name(backend.device),
        "median_ms": median,
        "p95_ms": p95,
        "fps": 1000 / median,
        "holds_60_fps": p95 <= BUDGET_MS,
        "stage_ms": dict(zip(STAGES, np.median(stage_ms, 0).tolist(), strict=True)),
        "frames": len(stage_ms),
        "backbone": contender.segmenter.spec.architecture.get("backbone"),
        "params": contender.params,
        "gmacs": contender.gmacs,
    }
