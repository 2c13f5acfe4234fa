"""Writes the report's folder: one self-contained page, the tables, and each figure as a file."""

import base64
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from braidseg.analysis import charts, formats, pictures, tables
from braidseg.analysis.comparison import Comparison, Study
from braidseg.errors import UserError
from braidseg.files import atomic, read_json, write_json, write_text

WRITTEN = ".braidseg-report"  # lists the files of the last report, which the next may replace
TEXT_FILES = ("index.html", "table.csv", "table.md", "table.tex")


@dataclass(frozen=True)
class Exhibit:
    name: str
    title: str
    caption: str
    figure: Figure
    folded: bool = False  # one of many alike: the page shows it on request


def exhibits(study: Study) -> Iterator[Exhibit]:
    yield Exhibit(
        "seeds",
        "Seeds and differences",
        "An interval that crosses zero proves no gain.",
        charts.seeds_chart(study),
    )
    if len(study.groups) > 1:
        caption = "Mean IoU points over the reference. Single classes are noisier than mIoU."
        yield Exhibit("class-gain", "Gain by class", caption, charts.gain_chart(study))
    if tables.timing_setups(study):
        yield Exhibit(
            "speed",
            "Accuracy against speed",
            "Bars are one standard deviation over seeds.",
            charts.speed_chart(study),
        )
    yield Exhibit(
        "curves", "Training curves", "One line for each seed.", charts.curves_chart(study)
    )
    caption = (
        "An object is a connected region of one class. Small is under 0.2% of the image and large "
        "over 2%; compact is under 2.5 times as long as wide, and long over 6. Dots are seeds."
    )
    yield Exhibit(
        "objects", "IoU by object size and elongation", caption, charts.objects_chart(study)
    )
    if not (shown := pictures.with_samples(study)):
        return
    caption = "Evenly spaced images of the split, from each row's median seed."
    yield Exhibit("predictions", "Predictions", caption, pictures.predictions_picture(study))
    yield Exhibit("errors", "Right and wrong", caption, pictures.errors_picture(study))
    best = max(shown, key=lambda group: group.mean("miou") or 0)
    for number, group in enumerate(shown, 1):
        suffix, folded = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '_', group.name)}", group is not best
        counts = np.sum([run.metrics[study.split]["confusion"] for run in group.runs], 0)
        yield Exhibit(
            f"confusion-{suffix}",
            f"Confusion: {group.label}",
            "Per cent of each true class, over all seeds.",
            charts.confusion_chart(counts, study.classes),
            folded,
        )
        caption = "The images with the lowest mIoU of their own, for the median seed."
        yield Exhibit(
            f"worst-{suffix}",
            f"Worst images: {group.label}",
            caption,
            pictures.worst_picture(group),
            folded,
        )
        if pictures.has_offsets(group):
            caption = "Where AAFM fetches semantic features from. White is no offset."
            yield Exhibit(
                f"offsets-{suffix}",
                f"AAFM offsets: {group.label}",
                caption,
                pictures.offsets_picture(group),
                folded,
            )


def write_report(comparison: Comparison, out: Path) -> Path:
    earlier = set(read_json(out / WRITTEN)) if (out / WRITTEN).exists() else set()
    for name in set(TEXT_FILES) - earlier:
        if (out / name).exists():
            raise UserError(f"{out / name} is not from an earlier report. Give another --out.")
    written, sections = set(TEXT_FILES), []
    write_json(out / WRITTEN, sorted(earlier | written))
    for number, study in enumerate(comparison.studies, 1):
        prefix, shown = f"figures/data{number}-" if number > 1 else "figures/", []
        for exhibit in exhibits(study):
            files = _save(exhibit.figure, out, prefix + exhibit.name)
            written.update(files)
            kind = Path(files[0]).suffix[1:].replace("jpg", "jpeg")
            encoded = base64.b64encode((out / files[0]).read_bytes()).decode()
            shown.append(vars(exhibit) | {"figure": f"data:image/{kind};base64,{encoded}"})
        shown.sort(key=lambda exhibit: exhibit["folded"])
        parts = {"summary": tables.summary(study), "per_class": tables.per_class(study)}
        sections.append(
            {"title": study.title, "notes": tables.notes(study), "exhibits": shown, **parts}
        )

    templates = Environment(loader=PackageLoader("braidseg.analysis", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        sections=sections, left_out=comparison.left_out
    )
    texts = (
        page,
        formats.to_csv(comparison),
        formats.to_markdown(comparison),
        formats.to_latex(comparison),
    )
    for name, text in zip(TEXT_FILES, texts, strict=True):
        write_text(out / name, text)
    for path in (out / "figures").glob("*"):
        if f"figures/{path.name}" in earlier - written:
            path.unlink()
    write_json(out / WRITTEN, sorted(written))
    return out / "index.html"


def _save(figure: Figure, out: Path, name: str) -> list[str]:
    """Pictures as JPEG; charts as PNG, and as PDF for a paper."""
    is_picture = len(figure.axes) > 2 and bool(figure.axes[0].images)
    files = [f"{name}.jpg"] if is_picture else [f"{name}.png", f"{name}.pdf"]
    options: dict[str, Any] = {"pil_kwargs": {"quality": 90}} if is_picture else {}
    for file in files:
        with atomic(out / file) as temporary, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|constrained_layout")
            figure.savefig(temporary, dpi=130, **options)
    return files
