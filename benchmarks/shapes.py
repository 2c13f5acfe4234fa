"""What it costs `braidseg predict` that the photos in a folder differ in shape.

python benchmarks/shapes.py MODEL [ROUNDS]
"""

import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from braidseg.files import cache_dir

COUNTS, SHAPES = (200, 2000), 50
AREA = 480 * 640  # of every photo, so that only the shapes differ


def make_photos(folder: Path, count: int, shapes: int) -> Path:
    """Shapes take turns, from 1:2 to 2:1. One shape is 4:3."""
    folder.mkdir()
    aspects = np.geomspace(0.5, 2, shapes) if shapes > 1 else [4 / 3]
    for index in range(count):
        height = round(math.sqrt(AREA / aspects[index % shapes]))
        cells = np.random.default_rng(index).integers(256, size=(6, 6, 3), dtype=np.uint8)
        photo = Image.fromarray(cells).resize((AREA // height, height), Image.Resampling.BICUBIC)
        photo.save(folder / f"{index:04}.jpg")
    return folder


def seconds(model: str, photos: Path) -> tuple[float, float]:
    """On the clock and on the CPU, for the whole command."""

    def now() -> np.ndarray:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])

    shutil.rmtree(cache_dir("openvino"))  # compiling is what shapes may cost
    with tempfile.TemporaryDirectory() as out:
        began = now()
        command = [sys.executable, "-m", "braidseg", "predict", model, str(photos), "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        clock, cpu = now() - began
    return clock, cpu


def compare(model: str, count: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BRAIDSEG_CACHE"] = str(Path(scratch, "cache"))
        seconds(model, make_photos(Path(scratch, "warm-up"), 1, 1))
        folders = [make_photos(Path(scratch, str(n)), count, n) for n in (1, SHAPES)]
        times = np.array([[seconds(model, folder) for folder in folders] for _ in range(rounds)])
    for kind, (one, many) in zip(("clock", "CPU"), times.transpose(2, 1, 0), strict=True):
        print(
            f"{count} photos, {kind}: {median(one):.1f} s in one shape, "
            f"{median(many):.1f} s in {SHAPES}; ratio {median(many / one):.2f}",
            flush=True,
        )


if __name__ == "__main__":
    for size in COUNTS:
        compare(sys.argv[1], size, int(sys.argv[2]) if sys.argv[2:] else 3)
