"""A step of `braidseg train model=full` against a plain PyTorch loop's, and the wait for data.

python benchmarks/gpu/training.py OUT.csv [--tiny]

The plain loop has autocast, cuDNN's search and the same losses. It is spared some work: its
optimiser is SGD, and its batches are on the device already. Ours reads and augments PNG files of
Cityscapes' size, more than it can keep decoded.
"""

import braidseg.runs

# isort: split
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas
import torch
from PIL import Image
from pytorch_lightning import Callback, Trainer

import braidseg
from braidseg.data.toy import CLASSES, draw_scene
from braidseg.inference.devices import best_device
from braidseg.inference.hardware import has_bf16
from braidseg.scaling import Size
from braidseg.training.losses import SegmentationLoss

BATCH = 8


class Case(NamedTuple):
    picture: Size
    pictures: int
    crop: Size
    cuda_graphs: bool = False
    compile: bool = False
    warm_up: int = 40  # steps, in which the batches that were loaded ahead are used up
    steps: int = 120


LARGE = Case((1024, 2048), 200, (512, 1024))
SMALL = Case((360, 480), 200, (256, 256))
CASES = [
    *(SMALL, SMALL._replace(cuda_graphs=True, steps=300)),
    *(LARGE, LARGE._replace(cuda_graphs=True), LARGE._replace(cuda_graphs=True, compile=True)),
]
TINY_CASES = [Case((48, 64), 10, (32, 32), warm_up=1, steps=2)]


def write_scene(root: Path, size: Size, number: int) -> None:
    rng = np.random.default_rng(number)
    image, mask = draw_scene(rng)
    # With sensor noise, a file takes about as long to decode as a photo.
    rgb = np.asarray(image.resize(size[::-1])) | rng.integers(4, size=(*size, 3), dtype=np.uint8)
    colours = np.array([colour for colour, _ in CLASSES.values()])
    ids = (np.asarray(mask)[:, :, None] == colours).all(3).argmax(2).astype(np.uint8)
    split = root / ("val" if number < 2 else "train")
    labels = Image.fromarray(ids).resize(size[::-1], Image.Resampling.NEAREST)
    for folder, picture in {"images": Image.fromarray(rgb), "masks": labels}.items():
        (split / folder).mkdir(parents=True, exist_ok=True)
        picture.save(split / folder / f"{number}.png", compress_level=1)


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Timed(Exception):
    """Ends a run before its validation."""


class Stopwatch(Callback):
    """The wait is the host's, between one step and the next. The device may be working in it."""

    def __init__(self, warm_up: int, steps: int) -> None:
        self.warm_up, self.steps = warm_up, steps
        self.began = self.ended = self.waited = 0.0

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.waited += time.perf_counter() - self.ended

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == self.warm_up:
            self.began, self.waited = now(), 0
        if trainer.global_step == self.warm_up + self.steps:
            self.ended = now()
            raise Timed
        self.ended = time.perf_counter()


def ours(case: Case, data: Path, out: Path) -> dict[str, float]:
    watch, began = Stopwatch(case.warm_up, case.steps), time.perf_counter()
    overrides = ["model=full", "data=custom", f"data.root={data}", f"out={out}"]
    overrides += [
        "data.size=[{},{}]".format(*case.picture),
        "recipe.crop=[{},{}]".format(*case.crop),
    ]
    overrides += [
        "recipe.steps=10000",
        f"compile={case.compile}",
        f"cuda_graphs={case.cuda_graphs}",
    ]
    try:
        braidseg.train(*overrides, callbacks=[watch])
    except Timed:
        seconds = watch.ended - watch.began
    return {
        "step_ms": 1000 * seconds / case.steps,
        "waiting_share": watch.waited / seconds,
        "start_seconds": watch.began - began,
    }


def plain_step_ms(case: Case, data: Path) -> float:
    device, steps = best_device(), max(1, case.steps // 4)
    source = braidseg.SegmentationDataModule(data, BATCH, size=case.picture, crop=case.crop)
    batch = next(iter(source.train_dataloader()))
    images, masks = (batch["image"].contiguous().to(device) - 120.0) / 60, batch["mask"].to(device)
    network = braidseg.create_model("full", len(source.classes)).to(device)
    loss = SegmentationLoss(torch.ones(len(source.classes)), stride=2, dice=1).to(device)
    optimiser = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9)
    kind, marks = torch.bfloat16 if has_bf16(device) or device == "cpu" else torch.float16, []
    torch.backends.cudnn.benchmark = True
    for count in (min(5, case.warm_up), steps):
        for step in range(count):
            optimiser.zero_grad()
            with torch.autocast(device, kind):
                total = loss(network(images), masks, step)["loss"]
            total.backward()
            optimiser.step()
        marks.append(now())
    return 1000 * (marks[1] - marks[0]) / steps


def main(out: Path, is_tiny: bool) -> None:
    rows, plain = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        for case in TINY_CASES if is_tiny else CASES:
            if not (data := Path(scratch, str(case.picture[0]))).exists():
                with ThreadPoolExecutor() as pool:
                    list(pool.map(partial(write_scene, data, case.picture), range(case.pictures)))
                plain[case.picture] = plain_step_ms(case, data)
            row = {"crop": "{}x{}".format(*case.crop), "batch": BATCH}
            row |= {"cuda_graphs": case.cuda_graphs, "compile": case.compile}
            rows.append(row | ours(case, data, Path(scratch, "runs")))
            rows[-1] |= {"plain_ms": plain[case.picture]}
    table = pandas.DataFrame(rows).eval("times_plain = plain_ms / step_ms")
    table.round(3).to_csv(out, index=False)
    print(table.round(2).to_string(index=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--tiny" in sys.argv)
