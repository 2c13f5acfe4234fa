"""Prints a CSV row for each run that was scored on test and timed: python collect.py RUNS..."""

import sys

import braidseg

runs = braidseg.read_runs(*sys.argv[1:], split="test")
runs["val_miou"] = braidseg.read_runs(*sys.argv[1:])["miou"]
runs["ms"] = 1000 / runs["fps"]
runs["minutes"] = runs["training_seconds"] / 60
scores = [column for column in runs if column.startswith("iou/")]
columns = [
    "model",
    "recipe",
    "seed",
    "step",
    "minutes",
    "val_miou",
    "miou",
    "ms",
    "params",
    "gmacs",
]
runs[columns + scores].round(4).to_csv(sys.stdout, index=False)
