"""Writes the report's folder: one self-contained page, the tables, and each figure as a file."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from braidseg.analysis import charts, formats, pictures, tables
from braidseg.analysis.comparison import Comparison, Study
from braidseg.analysis.old_report import adopt_old_report
from braidseg.analysis.runs import leaving_out
from braidseg.ownership import OutputFolder

SOURCE = "report"  # a folder holds one, whichever runs it is about
TEXT_FILES = ("index.html", "table.csv", "table.md", "table.tex")
FORMATS = ("png", "pdf")  # both lossless
CHART_DPI, PICTURE_DPI = 130, 200


@dataclass(frozen=True)
class Exhibit:
    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]
    has_photos: bool = False
    folded: bool = False  # one of many alike: the page shows it on request

    def files(self, study_number: int) -> dict[str, str]:
        """Each file's name, and its format."""
        stem = f"data{study_number}-{self.name}" if study_number > 1 else self.name
        return {f"figures/{stem}.{kind}": kind for kind in FORMATS}


def exhibits(study: Study) -> Iterator[Exhibit]:
    yield Exhibit(
        "seeds",
        "Seeds and differences",
        "An interval that crosses zero proves no gain.",
        partial(charts.seeds_chart, study),
    )
    if len(study.groups) > 1:
        caption = "Mean IoU points over the reference. Single classes are noisier than mIoU."
        yield Exhibit("class-gain", "Gain by class", caption, partial(charts.gain_chart, study))
    if tables.timing_setups(study):
        yield Exhibit(
            "speed",
            "Accuracy against speed",
            "Bars are one standard deviation over seeds, and the range of their timings.",
            partial(charts.speed_chart, study),
        )
    yield Exhibit(
        "curves", "Training curves", "One line for each seed.", partial(charts.curves_chart, study)
    )
    caption = (
        "An object is a connected region of one class. Small is under 0.2% of the image and large "
        "over 2%; compact is under 2.5 times as long as wide, and long over 6. Dots are seeds. "
        "A bin with under 0.1% of the pixels is left out."
    )
    yield Exhibit(
        "objects",
        "IoU by object size and elongation",
        caption,
        partial(charts.objects_chart, study),
    )
    if not (shown := pictures.with_samples(study)):
        return
    caption = "Evenly spaced images of the split, from each row's median seed."
    yield Exhibit(
        "predictions",
        "Predictions",
        caption,
        partial(pictures.predictions_picture, study, shown),
        has_photos=True,
    )
    yield Exhibit(
        "errors",
        "Right and wrong",
        caption,
        partial(pictures.errors_picture, study, shown),
        has_photos=True,
    )
    best = max(shown, key=lambda group: group.mean("miou") or 0)
    for number, group in enumerate(shown, 1):
        suffix, folded = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '_', group.name)}", group is not best
        counts = np.sum([run.metrics[study.split]["confusion"] for run in group.runs], 0)
        yield Exhibit(
            f"confusion-{suffix}",
            f"Confusion: {group.label}",
            "Per cent of each true class, over all seeds.",
            partial(charts.confusion_chart, counts, study.classes),
            folded=folded,
        )
        caption = "The images with the lowest mIoU of their own, for the median seed."
        yield Exhibit(
            f"worst-{suffix}",
            f"Worst images: {group.label}",
            caption,
            partial(pictures.worst_picture, group),
            has_photos=True,
            folded=folded,
        )
        if pictures.has_offsets(group):
            caption = "Where AAFM fetches semantic features from. White is no offset."
            yield Exhibit(
                f"offsets-{suffix}",
                f"AAFM offsets: {group.label}",
                caption,
                partial(pictures.offsets_picture, group),
                has_photos=True,
                folded=folded,
            )


def write_report(comparison: Comparison, out: Path) -> Path:
    planned = {n: list(exhibits(study)) for n, study in enumerate(comparison.studies, 1)}
    figures = [file for n in planned for exhibit in planned[n] for file in exhibit.files(n)]
    with OutputFolder(out) as folder:
        adopt_old_report(folder, SOURCE)
        folder.check([*TEXT_FILES, *figures], SOURCE)
        folder.start()
        folder.replace_all(_contents(comparison, planned), SOURCE)
    return out / "index.html"


def _contents(comparison: Comparison, planned: dict[int, list[Exhibit]]) -> dict[str, bytes]:
    contents: dict[str, bytes] = {}
    sections = []
    for number, study in enumerate(comparison.studies, 1):
        shown = []
        for exhibit in planned[number]:
            with leaving_out():
                figure, dpi = exhibit.draw(), PICTURE_DPI if exhibit.has_photos else CHART_DPI
                files = {f: _saved(figure, kind, dpi) for f, kind in exhibit.files(number).items()}
                contents |= files
                address = _address(next(iter(files.values())), exhibit.has_photos)
                shown.append(vars(exhibit) | {"figure": address})
        shown.sort(key=lambda exhibit: exhibit["folded"])
        parts = {"summary": tables.summary(study), "per_class": tables.per_class(study)}
        sections.append(
            {"title": study.title, "notes": tables.notes(study), "exhibits": shown, **parts}
        )

    templates = Environment(loader=PackageLoader("braidseg.analysis", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        sections=sections, left_out=comparison.left_out, best_cells=tables.best_cells
    )
    texts = (
        page,
        formats.to_csv(comparison),
        formats.to_markdown(comparison),
        formats.to_latex(comparison),
    )
    return contents | {name: text.encode() for name, text in zip(TEXT_FILES, texts, strict=True)}


def _saved(figure: Figure, kind: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "constrained_layout")
        figure.savefig(buffer, format=kind, dpi=dpi)
    figure.set_layout_engine("none")  # the next format can keep this layout
    return buffer.getvalue()


def _address(png: bytes, has_photos: bool) -> str:
    """With photos as PNG, the page would be too large to send to anyone."""
    kind, buffer = "jpeg" if has_photos else "png", io.BytesIO()
    if has_photos:
        Image.open(io.BytesIO(png)).convert("RGB").save(buffer, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue() or png).decode()}"
