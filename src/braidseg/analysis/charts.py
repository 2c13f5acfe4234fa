"""A study's charts. Each function returns a matplotlib figure, for the report or a notebook."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from braidseg.analysis.comparison import Group, Study
from braidseg.analysis.runs import leaving_out
from braidseg.analysis.tables import timing_setups
from braidseg.media.fonts import families_for, is_latin

MOST_CELLS_NUMBERED = 24
NEARLY_EMPTY = 0.001  # of the pixels
OBJECT_AXES = {"by_size": "Object size", "by_elongation": "Object elongation"}


def plain(text: str, width: int = 0) -> str:
    """Keeps matplotlib from reading a name as mathematics."""
    return (textwrap.fill(text, width) if width else text).replace("$", r"\$")


class _PaperFigure(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Publishers refuse Type 3 fonts, which are matplotlib's default. 42 is TrueType."""
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)


def new_figure(rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    figure = _PaperFigure(size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def legible(figure: Figure) -> Figure:
    """Gives each name in another script the fonts that have its letters."""
    for text in figure.findobj(Text):
        if not is_latin(text.get_text()):
            text.set_fontfamily(families_for(text.get_text()))
    return figure


def _colour(study: Study, group: Group) -> Any:
    return matplotlib.colormaps["tab10"](study.groups.index(group) % 10)


def _tidy(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _legend(figure: Figure, study: Study) -> None:
    marks = [matplotlib.patches.Patch(color=_colour(study, group)) for group in study.groups]
    labels = [plain(group.label, 44) for group in study.groups]
    figure.legend(marks, labels, loc="outside lower center", ncols=3, frameon=False, fontsize=9)


def _points(values: Sequence[float | None]) -> np.ndarray:
    return 100 * np.array(values, float)


def _height_of_rows(groups: list[Group]) -> float:
    lines = max((len(plain(group.label, 34).splitlines()) for group in groups), default=1)
    return len(groups) * max(0.42, 0.17 * lines)


def seeds_chart(study: Study) -> Figure:
    figure, ((left, right),) = new_figure(1, 2, (9, 1 + _height_of_rows(study.groups)))
    for row, group in enumerate(study.groups):
        colour, gap = _colour(study, group), group.difference
        left.plot(_points(group.mious), [row] * len(group.runs), "o", color=colour, alpha=0.8)
        if gap:
            right.plot(_points(gap.interval or [gap.mean] * 2), [row] * 2, color=colour)
            right.plot(100 * gap.mean, row, "o", color=colour)
    right.axvline(0, color="black", linewidth=0.8)
    has_intervals = any(g.difference and g.difference.margin for g in study.groups)
    about = "with its 95% interval" if has_intervals else "from too few seeds for an interval"
    for axes, title in ((left, "mIoU of each seed"), (right, f"Difference, {about}")):
        _tidy(axes, title, "")
        labels = [plain(group.label, 34) if axes is left else "" for group in study.groups]
        axes.set_yticks(range(len(labels)), labels, fontsize=9)
        axes.set_ylim(len(labels) - 0.5, -0.5)
    return legible(figure)


def gain_chart(study: Study) -> Figure:
    """For each class, the IoU gained over the reference."""
    groups = [group for group in study.groups if group.reference]
    gains = np.array(
        [
            _points([group.mean("iou", name) for name in study.classes])
            - _points([(group.reference or group).mean("iou", name) for name in study.classes])
            for group in groups
        ]
    ).reshape(len(groups), len(study.classes))
    size = max(7, min(16, 3.5 + 0.5 * len(study.classes))), 1.5 + _height_of_rows(groups)
    figure, ((axes,),) = new_figure(1, 1, size)
    reach = max(1, np.abs(np.nan_to_num(gains)).max(initial=0))
    _heat_map(axes, gains, "RdBu", -reach, reach, "{:+z.1f}")
    _ticks(axes, study.classes, [group.label for group in groups])
    return legible(figure)


def speed_chart(study: Study) -> Figure:
    """One panel for each way of timing: speeds from different machines share no axis."""
    setups = timing_setups(study)
    height = max(3.2, _height_of_rows(study.groups))  # so that every name finds room
    figure, panels = new_figure(len(setups), 1, (8, 1 + height * len(setups)))
    for (axes,), setup in zip(panels, setups, strict=True):
        points = {}
        for group in (group for group in study.groups if group.speed.get("how") == setup):
            mious, fps, each = _points(group.mious), group.speed["fps"], group.speed["each_fps"]
            spread = mious.std(ddof=1) if len(mious) > 1 else 0
            reach = [[fps - min(each)], [max(each) - fps]]
            axes.errorbar(fps, mious.mean(), spread, reach, "o", color=_colour(study, group))
            points[group.label] = fps, mious.mean(), _colour(study, group)
        axes.axvline(60, color="grey", linestyle=":")
        axes.annotate(
            "60 FPS",
            (60, 0.02),
            xycoords=("data", "axes fraction"),
            rotation=90,
            ha="right",
            color="grey",
        )
        axes.set_title(plain(setup, 90), fontsize=9)
        axes.set_xlim(left=0)
        _tidy(axes, "Frames a second, from bytes to labels", "mIoU")
        name_points(axes, points)
    return legible(figure)


def name_points(axes: Axes, points: dict[str, tuple[float, float, Any]]) -> None:
    """Takes each name's x, y and colour. A name moves up or down until it covers no other."""
    axes.margins(y=0.15)
    frame = axes.get_window_extent()
    axes.autoscale_view()
    spots = axes.transData.transform([point[:2] for point in points.values()])
    taken = [Bbox([spot - 4, spot + 4]) for spot in spots]
    for (name, (x, y, colour)), spot in zip(points.items(), spots, strict=True):
        side = -1 if spot[0] > frame.x0 + 0.75 * frame.width else 1
        text = axes.annotate(
            plain(name, 34),
            (x, y),
            (0, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            color=colour,
            fontsize=9,
            arrowprops={
                "arrowstyle": "-",
                "color": colour,
                "alpha": 0.4,
                "relpos": (side < 0, 0.5),
            },
        )
        for rise in sorted(range(-400, 401, 8), key=lambda rise: abs(rise - 7)):
            text.set_position((8 * side, rise))
            text.get_window_extent()  # which places it
            box = Text.get_window_extent(text).padded(2)
            if frame.y0 < box.y0 < box.y1 < frame.y1 and not box.count_overlaps(taken):
                break
        else:
            text.set_position((8 * side, 0))
        taken.append(box)


def curves_chart(study: Study) -> Figure:
    figure, ((left, right),) = new_figure(1, 2, (9, 4))
    for group in study.groups:
        for run in group.runs:
            with leaving_out():
                history, style = run.history, {"color": _colour(study, group), "linewidth": 1.1}
                left.plot(history["step"], history["main_loss"], **style)
                scored = history.dropna(subset="val_miou")
                right.plot(scored["step"], 100 * scored["val_miou"], marker=".", **style)
    _tidy(left, "Step", "Training loss, without boosters")
    _tidy(right, "Step", "Validation mIoU")
    for axes in (left, right):
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=True, min_n_ticks=1))
    _legend(figure, study)
    return legible(figure)


def objects_chart(study: Study) -> Figure:
    figure, (panels,) = new_figure(1, 2, (9, 4))
    width = 0.8 / len(study.groups)
    for axes, (measure, title) in zip(panels, OBJECT_AXES.items(), strict=True):
        bins = _bins(study, measure)
        for index, group in enumerate(study.groups):
            places = np.arange(len(bins)) - 0.4 + (index + 0.5) * width
            heights = _points([group.mean(measure, name) for name in bins])
            axes.bar(places, heights, width, color=_colour(study, group))
            for run in group.runs if len(group.runs) > 1 else []:
                axes.plot(
                    places,
                    _points([run.metrics[study.split][measure][name] for name in bins]),
                    "k.",
                    markersize=3,
                )
        axes.set_xticks(range(len(bins)), bins.values())
        _tidy(axes, title, "Mean IoU")
    _legend(figure, study)
    return legible(figure)


def _bins(study: Study, measure: str) -> dict[str, str]:
    """Each bin that is worth showing, and its caption. Runs of format 1 did not count pixels."""
    scores = [run.metrics[study.split] for group in study.groups for run in group.runs]
    if not (counted := [one["bin_pixels"][measure] for one in scores if "bin_pixels" in one]):
        return {name: name for name, iou in scores[0][measure].items() if iou is not None}
    least = NEARLY_EMPTY * sum(counted[0].values())
    return {name: f"{name}\n{n:,} pixels" for name, n in counted[0].items() if n >= least}


def confusion_chart(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Each row, a true class, sums to 100."""
    side = min(14, 3 + 0.36 * len(classes))
    figure, ((axes,),) = new_figure(1, 1, (side + 0.6, side))
    totals = counts.sum(1, keepdims=True)
    shares = np.where(totals > 0, 100 * counts / totals.clip(1), np.nan)
    _heat_map(axes, shares, "Blues", 0, 100, "{:.0f}")
    _ticks(axes, classes, classes)
    axes.set(xlabel="Predicted", ylabel="True")
    return legible(figure)


def _heat_map(
    axes: Axes, values: np.ndarray, colours: str, low: float, high: float, form: str
) -> None:
    axes.imshow(values, cmap=colours, vmin=low, vmax=high, aspect="auto")
    if values.shape[1] <= MOST_CELLS_NUMBERED:
        for (row, column), value in np.ndenumerate(values):
            text = "-" if np.isnan(value) else form.format(value)
            ink = "white" if abs(value) > 0.6 * high else "black"
            axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=8)


def _ticks(axes: Axes, columns: Sequence[str], rows: Sequence[str]) -> None:
    size = 9 if len(columns) <= MOST_CELLS_NUMBERED else 6
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(columns)), map(plain, columns), fontsize=size, **slanted)
    axes.set_yticks(range(len(rows)), [plain(row, 34) for row in rows], fontsize=size)
