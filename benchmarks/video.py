"""On real frames: what everything outside the network costs, and what smoothing is worth.

python benchmarks/video.py RUN VIDEO
"""

import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from consistency import temporal_consistency
from eager import eager_labels

import braidseg
from braidseg.inference.benchmark import PAPER_SIZE
from braidseg.inference.motion import Tracker
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.smoothing import Smoother
from braidseg.inference.upsample import to_labels
from braidseg.media.video import read_frames
from braidseg.scaling import resize_rgb, size_of

CLASSES, FRAMES = 19, 100


def timed(times: list[float], function: Callable[..., Any], *arguments: Any) -> Any:
    began = time.perf_counter()
    result = function(*arguments)
    times.append(1000 * (time.perf_counter() - began))
    return result


def cost_of_labels(segmenter: Segmenter, frames: list[np.ndarray]) -> None:
    """Fewer classes than 19 are made up with ones that never win."""
    ours: list[float] = []
    theirs: list[float] = []
    agreements = []
    for frame in frames[::5]:
        logits = segmenter.backend.run(resize_rgb(frame, PAPER_SIZE))
        missing = max(0, CLASSES - logits.shape[2])
        logits = np.pad(logits, ((0, 0), (0, 0), (0, missing)), constant_values=-100)
        planes = torch.tensor(logits).permute(2, 0, 1)[None].contiguous()
        labels = timed(ours, to_labels, logits, PAPER_SIZE)
        agreements.append(np.mean(labels == timed(theirs, eager_labels, planes, PAPER_SIZE)))
    print(
        f"Labels at 512x1024: {median(ours):.1f} ms, against {median(theirs):.1f} ms in eager "
        f"PyTorch ({median(ours) / median(theirs):.3f}); {np.mean(agreements):.4%} agree."
    )


def worth_of_smoothing(segmenter: Segmenter, frames: list[np.ndarray]) -> None:
    raw, track, smoother = (
        [segmenter.logits(frame) for frame in frames],
        Tracker(),
        Smoother(segmenter.backend),
    )

    def smooth(frame: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return smoother(logits, track(frame))

    times: list[float] = []
    scaled = map(segmenter.scale, frames)
    smoothed = [timed(times, smooth, *pair) for pair in zip(scaled, raw, strict=True)]
    for name, series in (("Raw", raw), ("Smoothed", smoothed)):
        labels = (to_labels(logits, size_of(frames[0])) for logits in series)
        score = temporal_consistency(zip(frames, labels, strict=True), len(segmenter.classes))
        print(f"{name}: temporal consistency {100 * score:.1f}")
    print(f"Smoothing takes {median(times):.1f} ms a frame.")


if __name__ == "__main__":
    model = braidseg.load(sys.argv[1], backend="onnxruntime")
    video = [frame.rgb for frame in islice(read_frames(Path(sys.argv[2])), FRAMES)]
    cost_of_labels(model, video)
    worth_of_smoothing(model, video)
