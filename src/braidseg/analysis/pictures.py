"""Figures made of the sample images that runs keep."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from braidseg.analysis.charts import legible, new_figure, plain
from braidseg.analysis.comparison import Group, Study
from braidseg.analysis.runs import Run, leaving_out
from braidseg.analysis.tables import percent
from braidseg.errors import first_line
from braidseg.labels import IGNORE
from braidseg.media.images import Raster, read_raster
from braidseg.run_folder import damaged

MOST_GROUPS = 10
RIGHT, WRONG, UNSCORED = (225, 232, 238), (205, 45, 35), (110, 110, 110)

Row = tuple[str, list[np.ndarray]]


def _read(run: Run, split: str, entry: dict[str, Any], part: str) -> Raster:
    return read_raster(run.folder.samples(split) / f"{entry['file']}-{part}")


def _row(run: Run, split: str, kind: str, part: str) -> list[np.ndarray]:
    return [_read(run, split, entry, part).rgb() for entry in run.samples(split, kind)]


def _errors(run: Run, split: str, kind: str) -> list[np.ndarray]:
    maps = []
    for entry in run.samples(split, kind):
        truth, prediction = (
            _read(run, split, entry, f"{p}.png").pixels for p in ("truth", "prediction")
        )
        verdicts = np.where(truth == IGNORE, 2, truth != prediction)
        maps.append(np.array([RIGHT, WRONG, UNSCORED], np.uint8)[verdicts])
    return maps


def _grid(rows: list[Row], key: dict[str, Any], titles: list[str] | None = None) -> Figure:
    first = rows[0][1]
    shape = float(np.clip(max(picture.shape[0] / picture.shape[1] for picture in first), 0.4, 1.4))
    size = (
        max(6, 1.4 + 2.1 * len(first)),
        2.12 * shape * len(rows) + 0.5 + 0.22 * (len(key) // 6 + 1),
    )
    figure, panels = new_figure(len(rows), len(first), size)
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for (label, pictures), row in zip(rows, panels, strict=True):
        row[0].set_ylabel(plain(label, 18), rotation=0, ha="right", va="center", fontsize=9)
        for picture, axes in zip(pictures, row, strict=False):
            axes.imshow(picture, interpolation="none")  # a PDF then holds the very pixels
    for title, axes in zip(titles or [], panels[0], strict=False):
        axes.set_title(plain(title, 30), fontsize=8)
    marks = [
        Patch(facecolor=np.divide(colour, 255).tolist(), edgecolor="grey")
        for colour in key.values()
    ]
    figure.legend(
        marks, map(plain, key), loc="outside lower center", ncols=6, frameon=False, fontsize=8
    )
    return legible(figure)


def _class_key(run: Run) -> dict[str, Any]:
    return dict(zip(run.info["classes"], run.info["colours"], strict=True))


def with_samples(study: Study) -> list[Group]:
    groups = []
    for group in study.groups:
        with leaving_out():
            if group.typical_run.samples(study.split, "typical"):
                groups.append(group)
    return groups[:MOST_GROUPS]


def predictions_picture(study: Study, groups: list[Group] | None = None) -> Figure:
    split, groups = study.split, groups or with_samples(study)
    first = groups[0].typical_run
    rows = [
        ("Image", _row(first, split, "typical", "image.jpg")),
        ("Truth", _row(first, split, "typical", "truth.png")),
    ]
    rows += [(g.label, _row(g.typical_run, split, "typical", "prediction.png")) for g in groups]
    return _grid(rows, _class_key(first))


def errors_picture(study: Study, groups: list[Group] | None = None) -> Figure:
    split, groups = study.split, groups or with_samples(study)
    rows = [("Image", _row(groups[0].typical_run, split, "typical", "image.jpg"))]
    rows += [(group.label, _errors(group.typical_run, split, "typical")) for group in groups]
    return _grid(rows, {"right": RIGHT, "wrong": WRONG, "not scored": UNSCORED})


def worst_picture(group: Group) -> Figure:
    run, split = group.typical_run, group.split
    parts = {"Image": "image.jpg", "Truth": "truth.png", "Prediction": "prediction.png"}
    rows = [(label, _row(run, split, "worst", part)) for label, part in parts.items()]
    titles = [
        f"{entry['name'][-60:]}: {percent(entry['miou'])}" for entry in run.samples(split, "worst")
    ]
    return _grid([*rows, ("Errors", _errors(run, split, "worst"))], _class_key(run), titles)


def has_offsets(group: Group) -> bool:
    return (group.typical_run.folder.samples(group.split) / "typical0-offsets.npz").exists()


def offsets_picture(group: Group) -> Figure:
    """AAFM's two fields: hue is the direction, and full colour the length named beside the row."""
    run, split = group.typical_run, group.split
    files = [
        run.folder.samples(split) / f"{e['file']}-offsets.npz"
        for e in run.samples(split, "typical")
    ]
    rows = [("Image", _row(run, split, "typical", "image.jpg"))]
    for name, stride in (("high", 8), ("low", 32)):
        fields = [stride * _offsets(file, name) for file in files]
        reach = max(1e-6, *(float(np.percentile(np.hypot(*field), 99)) for field in fields))
        rows.append(
            (f"Offsets at 1/{stride}, up to {reach:.1f} px", [_wheel(f / reach) for f in fields])
        )
    arrows = {"right": (1, 0), "down": (0, 1), "left": (-1, 0), "up": (0, -1)}
    return _grid(rows, {name: 255 * _wheel(np.array(xy, float)) for name, xy in arrows.items()})


def _offsets(file: Path, name: str) -> np.ndarray:
    try:
        with np.load(file) as fields:
            return fields[name].astype(np.float32)
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise damaged(file, first_line(error)) from None


def _wheel(field: np.ndarray) -> np.ndarray:
    hue, length = np.arctan2(field[1], field[0]) / (2 * np.pi) % 1, np.hypot(*field).clip(0, 1)
    return hsv_to_rgb(np.stack([hue, length, np.ones_like(hue)], axis=-1))
