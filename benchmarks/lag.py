"""What a lagging slow strand costs in mIoU, on CamVid's val sequence of 15 frames a second.

python benchmarks/lag.py MODEL CAMVID

At 60 FPS the lag is 133 to 250 ms. A pace of 3 frames gives 200 to 333 ms here, which is more.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import braidseg
from braidseg.data.opening import open_dataset
from braidseg.data.options import DataOptions
from braidseg.evaluation.scores import Confusion, miou
from braidseg.inference.lagging import PACE, Lagging
from braidseg.inference.motion import Motion, Tracker
from braidseg.inference.upsample import to_labels
from braidseg.scaling import size_of

PACE_AT_60_FPS = 3


class Remembering:
    """Runs the slow strand once for each frame, and counts how often it is asked."""

    def __init__(self, backend: Any, frames: list[np.ndarray]) -> None:
        self.contexts = {frame.tobytes(): backend.context(frame) for frame in frames}
        self.logits, self.asked = backend.logits, 0

    def context(self, frame: np.ndarray) -> np.ndarray:
        self.asked += 1
        return self.contexts[frame.tobytes()]


def main(model: Path, camvid: Path) -> None:
    segmenter, dataset = braidseg.load(model), open_dataset(camvid, DataOptions())
    samples = sorted(dataset.labelled("val"), key=lambda sample: sample.name)
    frames = [segmenter.scale(dataset.read_photo(sample)) for sample in samples]
    truths = [dataset.read_labels(sample) for sample in samples]
    backend: Any = Remembering(segmenter.backend, frames)
    motions = list(map(Tracker(), frames))
    standstill = [motion and Motion(0 * motion.flow, motion.likeness) for motion in motions]
    trials = {
        "No lag": (1, [None] * len(frames)),
        "The lag of 60 FPS, without following the flow": (PACE_AT_60_FPS, standstill),
        "The lag of 60 FPS": (PACE_AT_60_FPS, motions),
        "The lag that these frames get from predict": (PACE, motions),
    }
    for name, (pace, moves) in trials.items():
        confusion, backend.asked = Confusion(len(segmenter.classes)), 0
        with ThreadPoolExecutor(1) as worker:
            logits = map(Lagging(backend, worker, pace), frames, moves)
            for truth, found in zip(truths, logits, strict=True):
                confusion.add(truth, to_labels(found, size_of(truth)))
        print(f"{name}: mIoU {100 * miou(confusion.counts):.2f}, {backend.asked} slow passes")

    confusion = Confusion(len(segmenter.classes))
    for truth, labels in zip(truths, segmenter.stream(frames), strict=True):
        confusion.add(truth, labels)
    print(f"The same, smoothed: mIoU {100 * miou(confusion.counts):.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
