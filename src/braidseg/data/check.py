"""What `check` tells about a dataset: a summary, and a contact sheet to look at."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.data.opening import open_dataset
from braidseg.data.options import DataOptions, validated
from braidseg.data.problems import Problem, by_kind
from braidseg.data.sources import find_root
from braidseg.errors import UserError
from braidseg.files import atomic, cache_dir, json_hash
from braidseg.labels import IGNORED_COLOUR, LabelSet
from braidseg.media.overlay import draw_text, legend, paint
from braidseg.ownership import OutputFile
from braidseg.scaling import resize_labels, resize_rgb

SHEET_PICTURES, SHEET_COLUMNS = 20, 5
CELL_HEIGHT, CELL_WIDTH, CAPTION = 220, 300, 18


def check_dataset(data: str, overrides: dict[str, Any], sheet: Path | None) -> dict[str, Any]:
    root, options = find_root(data), validated(DataOptions, overrides, "data.")
    if sheet and (sheet.resolve().is_relative_to(root.resolve()) or sheet.suffix != ".jpg"):
        raise UserError(f"--sheet {sheet}: give a .jpg file outside the dataset's folder.")
    target = OutputFile(sheet, "--sheet") if sheet else None
    try:
        dataset = open_dataset(root, options)
    except UserError as error:
        return _refusal(None, [Problem.of(error)])
    if dataset.messages("error"):  # a table of a wrong reading would look like an answer
        return _refusal(dataset.layout, dataset.problems)
    if "train" not in dataset.splits:
        dataset.problems.append(Problem(dataset.lacks("train"), severity="warning"))
    sheet = sheet or cache_dir("sheets") / f"{json_hash(str(root.resolve()))[:8]}.jpg"
    if drawn := _draw_sheet(dataset):
        with target.write() if target else atomic(sheet) as temporary:
            drawn.save(temporary, quality=88)
    return {
        "layout": dataset.layout,
        "classes": list(dataset.labels.names),
        "description": dataset.describe(),
        "held_out": dataset.held_out or None,
        "splits": {split: _summary(dataset, samples) for split, samples in dataset.splits.items()},
        "problems": _listed(dataset.problems),
        "contact_sheet": str(sheet) if drawn else None,
    }


def _refusal(layout: str | None, problems: list[Problem]) -> dict[str, Any]:
    return {"layout": layout, "classes": [], "splits": {}, "problems": _listed(problems)}


def _listed(problems: list[Problem]) -> list[dict[str, Any]]:
    return [
        {"severity": found.severity, "message": found.message, "files": [*map(str, found.files)]}
        for found in by_kind(problems)
    ]


def _summary(dataset: Dataset, samples: list[Sample]) -> dict[str, Any]:
    counts = dataset.pixel_counts(samples)
    sizes = Counter("{}x{}".format(*dataset.facts[sample].size) for sample in samples)
    return {
        "images": len(samples),
        "pixels": counts.sum(0).tolist(),
        "images_with": (counts > 0).sum(0).tolist(),
        "sizes": dict(sizes.most_common()),
    }


def _draw_sheet(dataset: Dataset) -> Image.Image | None:
    """The image with most of each class, rarest first, then others from all over the dataset."""
    samples = [sample for sample in dataset.facts if sample.mask]
    if not samples or not len(dataset.labels):
        return None
    counts = dataset.pixel_counts(samples)
    richest = [counts[:, c].argmax() for c in counts.sum(0).argsort() if counts[:, c].any()]
    spread = np.linspace(0, len(samples) - 1, SHEET_PICTURES).round().astype(int)
    chosen = sorted(list(dict.fromkeys([*richest, *spread]))[:SHEET_PICTURES])

    width = SHEET_COLUMNS * CELL_WIDTH
    names, colours = dataset.labels.names, dataset.labels.colours
    shown = LabelSet((*names, "(ignored)"), (*colours, IGNORED_COLOUR))
    key = legend(shown, tuple(range(len(shown))), width)
    rows = math.ceil(len(chosen) / SHEET_COLUMNS)
    sheet = Image.new("RGB", (width, len(key) + rows * (CELL_HEIGHT + CAPTION)), (24, 24, 24))
    sheet.paste(Image.fromarray(key))
    for place, sample in enumerate(samples[index] for index in chosen):
        rgb = dataset.read_photo(sample, CELL_WIDTH)
        scale = min(CELL_HEIGHT / rgb.shape[0], (CELL_WIDTH - 4) / rgb.shape[1])
        size = max(1, int(rgb.shape[0] * scale)), max(1, int(rgb.shape[1] * scale))
        labels = resize_labels(dataset.read_labels(sample), size).clip(max=len(names))
        row, column = divmod(place, SHEET_COLUMNS)
        x, y = column * CELL_WIDTH, len(key) + row * (CELL_HEIGHT + CAPTION)
        sheet.paste(Image.fromarray(paint(resize_rgb(rgb, size), labels, shown)), (x, y))
        draw_text(ImageDraw.Draw(sheet), (x, y + size[0] + CAPTION / 2), sample.name[-40:], 12)
    return sheet
