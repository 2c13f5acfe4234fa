"""A step of the default path against a plain one, taking turns, and the share of loading.

python benchmarks/training.py RUN

RUN gives the network, the data and the recipe. The plain step is float32 and NCHW, with SGD and
every loss at full resolution.
"""

import braidseg.runs  # noqa: F401  (sets up the libraries before they are imported)

# isort: split
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from braidseg.inference.hardware import device_name, has_bf16, keep_freed_memory
from braidseg.labels import IGNORE
from braidseg.run_folder import RunFolder
from braidseg.runs.assembly import build_data, build_module, new_network
from braidseg.runs.config import open_data, parse_job
from braidseg.runs.migration import config_from_format_1

WARM_UP, STEPS = 2, 8


def main(run: Path) -> None:
    keep_freed_memory()
    folder = RunFolder.open(run)
    config = folder.config()
    job = parse_job(
        config_from_format_1(config) if folder.info()["format_version"] == 1 else config
    )
    dataset = open_data(job.data)
    module = build_module(job, dataset, new_network(job, dataset))
    data = build_data(job, dataset)
    data.batches_per_epoch = WARM_UP + STEPS  # the run itself may be shorter
    optimiser, batches = module.build_optimiser(), iter(data.train_dataloader())
    plain = new_network(job, dataset)
    sgd = torch.optim.SGD(plain.parameters(), 0.01, momentum=0.9)

    marks = []
    for step in range(WARM_UP + STEPS):
        began = time.perf_counter()
        batch = next(batches)
        image, target = batch["image"], batch["mask"]
        loaded = time.perf_counter()

        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16("cpu")):
            loss = module.loss(module._output({"image": image}), target, step)["loss"]
        loss.backward()
        optimiser.step()
        stepped = time.perf_counter()

        sgd.zero_grad()
        output = plain(module.normalise(image.permute(0, 2, 3, 1)).contiguous())
        heads = (output.logits, *output.boosters)
        full = (F.interpolate(logits, target.shape[1:], mode="bilinear") for logits in heads)
        losses = [F.cross_entropy(logits, target.long(), ignore_index=IGNORE) for logits in full]
        torch.stack(losses).sum().backward()
        sgd.step()
        marks.append([began, loaded, stepped, time.perf_counter()])

    loading, default, usual = np.median(np.diff(marks[WARM_UP:]), 0)
    print(f"{job.name} on {device_name('cpu')}, {'bf16' if has_bf16('cpu') else 'float32'}")
    print(f"Default step {default:.2f} s, plain step {usual:.2f} s: {usual / default:.2f} times.")
    print(f"Loading {1000 * loading:.0f} ms: {loading / (loading + default):.1%} of a step.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
