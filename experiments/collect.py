"""Prints a CSV row for each run: python collect.py [--val] RUNS...

`miou` and each class's IoU are of the test split, or with `--val` of val.
"""

import json
import sys
from pathlib import Path

import braidseg

COLUMNS = ["model", "data", "images", "recipe", "seed", "step", "minutes", "val_miou", "miou"]
COST = ["ms", "params", "gmacs"]


def training_images(run: str) -> int:
    return len(json.loads(Path(run, "split.json").read_text())["train"])


paths = [word for word in sys.argv[1:] if word != "--val"]
runs = braidseg.read_runs(*paths, split="val" if "--val" in sys.argv else "test")
runs["val_miou"] = braidseg.read_runs(*paths)["miou"]
runs["images"] = runs["path"].map(training_images)
runs["ms"] = 1000 / runs["fps"]
runs["minutes"] = runs["training_seconds"] / 60
scores = [column for column in runs if column.startswith("iou/")]
runs[COLUMNS + COST + scores].round(4).to_csv(sys.stdout, index=False)
