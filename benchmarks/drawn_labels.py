"""A training step on COCO, Labelme and YOLO labels, against the same labels as PNG.

python benchmarks/drawn_labels.py

Each photo has 200 objects. The layouts take turns, step by step, with braid_n's default recipe.
"""

import braidseg.runs  # sets up the libraries before they are imported

# isort: split
import json
import os
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from braidseg.data.drawing import draw_objects

SIZES = ((950, 1265), (3000, 4000))
PHOTOS, OBJECTS, CLASSES = 10, 200, 4
STEPS = 12


def objects_on(rng: np.random.Generator, size: tuple[int, int]) -> list[tuple[int, np.ndarray]]:
    turns = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    ring = np.stack([np.cos(turns), np.sin(turns)], 1)
    outlines = (
        rng.uniform(0.1, 0.9, 2) + ring * rng.uniform(0.01, 0.05) * rng.uniform(0.8, 1, (40, 1))
        for _ in range(OBJECTS)
    )
    return [(n % CLASSES + 1, (o * size[::-1]).round(1)) for n, o in enumerate(outlines)]


def write_layouts(root: Path, size: tuple[int, int]) -> None:
    categories = [{"id": n, "name": f"class_{n}"} for n in range(1, CLASSES + 1)]
    coco = {"images": [], "annotations": [], "categories": categories}
    for number in range(PHOTOS):
        rng = np.random.default_rng(number)
        photo = cv2.resize(rng.integers(256, size=(90, 120, 3), dtype=np.uint8), size[::-1])
        for layout in ("png", "coco", "labelme", "yolo"):
            (root / layout).mkdir(exist_ok=True)
            cv2.imwrite(f"{root}/{layout}/{number}.jpg", photo)
        objects = objects_on(rng, size)
        flat = [(value, [points.ravel().tolist()]) for value, points in objects]
        cv2.imwrite(f"{root}/png/{number}.png", draw_objects(flat, size))

        sides = {"height": size[0], "width": size[1]}
        coco["images"].append({"id": number, "file_name": f"{number}.jpg", **sides})
        coco["annotations"] += [
            {"image_id": number, "category_id": value, "segmentation": shape}
            for value, shape in flat
        ]
        shapes = [{"label": f"class_{v}", "points": points.tolist()} for v, points in objects]
        labelme = {"shapes": shapes, "imageHeight": size[0], "imageWidth": size[1]}
        (root / f"labelme/{number}.json").write_text(json.dumps(labelme))
        rows = ([v - 1, *(points / size[::-1]).ravel()] for v, points in objects)
        (root / f"yolo/{number}.txt").write_text("\n".join(" ".join(map(str, r)) for r in rows))
    (root / "coco/labels.json").write_text(json.dumps(coco))


def stepper(root: Path):
    data = braidseg.SegmentationDataModule(root, batches_per_epoch=STEPS + 1)
    network = braidseg.create_model("braid_n", len(data.classes), pretrained=False)
    module = braidseg.SegmentationModule(network, data.classes, lr=0.006)
    optimiser, batches = module.build_optimiser(), iter(data.train_dataloader())

    def step(number: int) -> float:
        began, batch = time.perf_counter(), next(batches)
        optimiser.zero_grad()
        module.loss(module._output(batch), batch["mask"], number)["loss"].backward()
        optimiser.step()
        return time.perf_counter() - began

    return step


def main() -> None:
    torch.manual_seed(0)
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["BRAIDSEG_CACHE"] = f"{scratch}/.cache"
            write_layouts(Path(scratch), size)
            steps = {
                name: stepper(Path(scratch, name)) for name in ("png", "coco", "labelme", "yolo")
            }
            steps["png"](0)  # the first step in a process is slow
            seconds = np.array([[step(n) for step in steps.values()] for n in range(STEPS)])
        first, later = seconds[0], np.median(seconds[1:], 0)
        print(f"{size[0] * size[1] / 1e6:.1f} MP: a step on PNG takes {later[0]:.2f} s")
        for place, name in list(enumerate(steps))[1:]:
            print(
                f"  {name}: {later[place] / later[0]:.2f} times that; "
                f"{first[place] / first[0]:.2f} in the first pass, which draws each mask"
            )


if __name__ == "__main__":
    main()
