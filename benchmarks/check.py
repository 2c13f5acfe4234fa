"""The time and memory that `braidseg check` takes on generated 480x360 pairs.

python benchmarks/check.py 2000 20000
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np

SIZE = (480, 360)
GRAIN = np.random.default_rng(0).integers(12, size=(*SIZE[::-1], 3), dtype=np.uint8)


def write_pair(root: Path, index: int) -> None:
    """Grain gives the JPEG about the bytes of a CamVid frame."""
    rng = np.random.default_rng(index)
    photo = cv2.resize(rng.integers(240, size=(18, 24, 3), dtype=np.uint8), SIZE) + GRAIN
    cells = rng.integers(11, size=(18, 24), dtype=np.uint8)
    mask = cv2.resize(cells, SIZE, interpolation=cv2.INTER_NEAREST)
    cv2.imwrite(f"{root}/images/{index}.jpg", photo)
    cv2.imwrite(f"{root}/masks/{index}.png", mask)


def main(counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root, written = Path(scratch, "set"), 0
        for folder in ("images", "masks"):
            (root / folder).mkdir(parents=True)
        for count in sorted(counts):
            with ThreadPoolExecutor() as pool:
                list(pool.map(partial(write_pair, root), range(written, count)))
            written, began = count, time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "braidseg", "check", root],
                env=os.environ | {"BRAIDSEG_CACHE": f"{scratch}/cache{count}"},
                stdout=subprocess.DEVNULL,
                check=True,
            )
            seconds = time.perf_counter() - began
            megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"{count} pairs: {seconds:.1f} s, {count / seconds:.0f}/s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]])
