"""The peak memory and time of each command that scores, with one large generated val photo.

python benchmarks/large_images.py 10 100

The arguments are megapixels. Peak memory is read from /proc, so this needs Linux.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

CLASSES = 11
# A child's ru_maxrss starts from its parent's, which has just drawn the photo.
WITH_PEAK_MEMORY = """
import re
from braidseg.cli.main import main
try:
    main()
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_pair(folder: Path, seed: int, megapixels: float) -> None:
    """Patches of one colour for each class. A mask of colours takes more memory than one of ids."""
    size = [round(side * math.sqrt(megapixels * 1e6 / 12)) for side in (4, 3)]
    colours = np.random.default_rng(0).integers(256, size=(CLASSES, 3), dtype=np.uint8)
    cells = np.random.default_rng(seed).integers(CLASSES, size=(9, 12), dtype=np.uint8)
    pixels = cv2.resize(colours[cells], size, interpolation=cv2.INTER_NEAREST)
    for name in (f"images/{seed}.jpg", f"masks/{seed}.png"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), pixels)


def commands(scratch: Path, megapixels: float) -> Iterator[tuple[str, list[object]]]:
    """Each must be run before the next is asked for."""
    data, runs = scratch / "data", scratch / "runs"
    for seed in range(4):
        write_pair(data / "train", seed, 0.25)
    write_pair(data / "val", 4, megapixels)
    recipe = ["pretrained=false", "recipe.steps=10", "recipe.val_every=5"]
    yield "train", ["train", "data=custom", f"data.root={data}", f"out={runs}", *recipe]
    (run,) = runs.iterdir()
    yield "evaluate", ["evaluate", run, data]
    yield "evaluate --flip --robustness", ["evaluate", run, data, "--flip", "--robustness"]
    yield "export", ["export", run, "--out", scratch / "model.onnx"]
    yield "score", ["score", data / "val/masks", data]


def measure(words: list[object], cache: Path) -> tuple[float, float]:
    """Seconds and gigabytes."""
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", WITH_PEAK_MEMORY, *map(str, words)],
        env=os.environ | {"BRAIDSEG_CACHE": str(cache)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began, int(done.stdout.split()[-1]) * 1024 / 1e9


def main(sizes: list[float]) -> None:
    for megapixels in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            for name, words in commands(Path(scratch), megapixels):
                seconds, gigabytes = measure(words, Path(scratch, "cache"))
                print(f"{megapixels:g} MP, {name}: {gigabytes:.2f} GB, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main([float(word) for word in sys.argv[1:]] or [10, 100])
