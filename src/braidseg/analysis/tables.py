"""A study as rows of plain text. Each output format escapes them its own way."""

from statistics import fmean, stdev
from typing import NamedTuple

from braidseg.analysis.comparison import Group, Study


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def percent(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{100 * value:.{digits}f}"


def timing_setups(study: Study) -> list[str]:
    return list(dict.fromkeys(group.speed["how"] for group in study.groups if group.speed))


def _has_several_references(study: Study) -> bool:
    return len({group.reference for group in study.groups[1:]}) > 1


def summary(study: Study) -> Table:
    setups, against = timing_setups(study), _has_several_references(study)
    header = ["Model", "Seeds", "mIoU", "Difference [95% interval]", "Verdict"]
    rows = []
    for group in study.groups:
        spread = f" ± {percent(stdev(group.mious))}" if len(group.runs) > 1 else ""
        row = [group.label, str(len(group.runs)), percent(fmean(group.mious)) + spread]
        row += _difference(group)
        row += [group.reference.label if group.reference else ""] * against
        rows.append([*row, percent(group.mean("boundary_miou")), *_cost(group, setups)])
    return Table(
        [*header, *["Against"] * against, "Boundary mIoU", "FPS", "Parameters", "GMACs"], rows
    )


def _difference(group: Group) -> list[str]:
    if group.difference is None:
        return ["", "reference"]
    gap, margin = 100 * group.difference.mean, group.difference.margin
    interval = "" if margin is None else f" [{gap - 100 * margin:+.1f}, {gap + 100 * margin:+.1f}]"
    return [f"{gap:+.1f}{interval}", group.difference.verdict]


def _cost(group: Group, setups: list[str]) -> list[str]:
    if not (speed := group.speed):
        return ["-"] * 3
    mark = f" ({setups.index(speed['how']) + 1})" if len(setups) > 1 else ""
    return [f"{speed['fps']:.1f}{mark}", f"{speed['params'] / 1e6:.2f}M", f"{speed['gmacs']:.2f}"]


def per_class(study: Study) -> Table:
    rows = [
        [g.label, *(percent(g.mean("iou", name)) for name in study.classes)] for g in study.groups
    ]
    return Table(["IoU", *study.classes], rows)


def notes(study: Study) -> list[str]:
    """What a reader must know to read the tables."""
    groups, lines = study.groups, []
    settings = groups[0].settings
    if study.differing:
        shown = [
            k
            for k in study.differing
            if "recipe" not in study.differing or not k.startswith("recipe.")
        ]
        lines.append(f"Besides the network, rows differ in: {', '.join(shown)}.")
    else:
        lines.append(
            f"Every row: recipe {settings['recipe']}, {settings['recipe.steps']} steps of "
            f"{settings['recipe.batch_size']} images, {settings['trainer.precision']}."
        )
    if study.split == "val":
        lines.append("Checkpoints were chosen on val, so publish test scores.")
    if any(len(group.runs) > 1 for group in groups):
        lines.append("mIoU is the mean ± the standard deviation over seeds.")
    compared = [group.difference for group in groups if group.difference]
    if any(difference.margin is not None for difference in compared):
        lines.append(
            "Intervals are Welch's, and cover training seeds, not other images. They hold "
            f"together over the {len(compared)} comparison{'s' * (len(compared) > 1)} (Bonferroni)."
        )
    if any(difference.margin is None for difference in compared):
        lines.append(
            "With one seed, or no spread, we cannot tell a gain from luck: add seed=0,1,2."
        )
    setups = timing_setups(study)
    if len(setups) == 1:
        lines.append(f"FPS is from RGB bytes to labels at {setups[0]}.")
    elif setups:
        lines.append("FPS was measured in different ways. Compare only figures with the same mark:")
        lines += [f"({number}) {setup}" for number, setup in enumerate(setups, 1)]
    return lines
