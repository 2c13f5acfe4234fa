"""A study as rows of plain text. Each output format escapes them its own way."""

import re
from collections import Counter
from statistics import fmean, stdev
from typing import NamedTuple

from braidseg.analysis.comparison import Group, Study
from braidseg.analysis.naming import shared_backbone

UNSTEADY = 1.25  # the fastest of a row's timings over the slowest, past which they disagree
RANKED = ("mIoU", "Boundary mIoU", "FPS")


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
    gap, bounds = group.difference, group.difference.interval
    interval = " [{:+.1f}, {:+.1f}]".format(*(100 * end for end in bounds)) if bounds else ""
    return [f"{100 * gap.mean:+z.1f}{interval}", gap.verdict]


def is_unsteady(group: Group) -> bool:
    each = group.speed.get("each_fps", [1])
    return max(each) > UNSTEADY * min(each)


def _cost(group: Group, setups: list[str]) -> list[str]:
    if not (speed := group.speed):
        return ["-"] * 3
    digits, each = int(speed["fps"] < 100), speed["each_fps"]
    fps = f"{speed['fps']:.{digits}f}" + (f" ± {stdev(each):.{digits}f}" if each[1:] else "")
    fps += "†" * is_unsteady(group) + f" ({setups.index(speed['how']) + 1})" * (len(setups) > 1)
    return [fps, f"{speed['params'] / 1e6:.2f}M", f"{speed['gmacs']:.2f}"]


def best_cells(table: Table) -> set[tuple[int, int]]:
    """Each (row, column) with the highest value shown. A column with a caveat has none."""
    best = set()
    for column, title in enumerate(table.header):
        if column and table.rows[1:] and (title in RANKED or table.header[0] == "IoU"):
            cells = {
                place: row[column] for place, row in enumerate(table.rows) if row[column] != "-"
            }
            if not re.search("[†(]", "".join(cells.values())):
                values = {place: float(cell.split()[0]) for place, cell in cells.items()}
                highest = max(values.values(), default=0)
                if len(winners := [p for p in values if values[p] == highest]) < len(values):
                    best |= {(place, column) for place in winners}
    return best


def per_class(study: Study) -> Table:
    rows = [
        [g.label, *(percent(g.mean("iou", name)) for name in study.classes)] for g in study.groups
    ]
    return Table(["IoU", *study.classes], rows)


class Advice(str):
    """A note for whoever runs the study, which has no place in their paper."""


def notes(study: Study) -> list[str]:
    """What a reader must know to read the tables."""
    groups, lines = study.groups, []
    settings = groups[0].settings
    precisions = Counter(run.precision for group in groups for run in group.runs)
    if study.differing:
        shown = [
            k
            for k in study.differing
            if "recipe" not in study.differing or not k.startswith("recipe.")
        ]
        lines.append(f"Besides the network, rows differ in: {', '.join(shown)}.")
    else:
        precision = f", {next(iter(precisions))}" * (len(precisions) == 1)
        lines.append(
            f"Every row: recipe {settings['recipe']}, {settings['recipe.steps']} steps of "
            f"{settings['recipe.batch_size']} images{precision}."
        )
    if len(precisions) > 1:
        counts = (f"{count} in {precision}" for precision, count in precisions.most_common())
        lines.append(f"The runs differ in precision: {', '.join(counts)}.")
    if backbone := shared_backbone(groups):
        lines.append(f"Every row's backbone: {backbone}.")
    if study.split == "val":
        lines += ["Checkpoints were chosen on val.", Advice("So publish test scores.")]
    if any(len(group.runs) > 1 for group in groups):
        lines.append("mIoU is the mean ± the standard deviation over seeds.")
    lines += _about_intervals(groups)
    setups = timing_setups(study)
    if len(setups) == 1:
        lines.append(f"FPS is from RGB bytes to labels at {setups[0]}.")
    elif setups:
        lines.append("FPS was measured in different ways. Compare only figures with the same mark:")
        lines += [f"({number}) {setup}" for number, setup in enumerate(setups, 1)]
    if any(group.speed.get("each_fps", [])[1:] for group in groups):
        lines.append("FPS is the median ± the standard deviation over the seeds' timings.")
    if any(map(is_unsteady, groups)):
        lines += [
            "† These timings disagree.",
            Advice("On an idle machine: braidseg benchmark RUNS"),
        ]
    return lines


def _about_intervals(groups: list[Group]) -> list[str]:
    gaps = {group.label: group.difference for group in groups if group.difference}
    known, lines = {label: gap for label, gap in gaps.items() if gap.interval}, []
    if known:
        lines.append(
            "Intervals cover training seeds, not other images."
            + f" They hold together over the {len(gaps)} comparisons." * (len(gaps) > 1)
        )
        wordings = {
            "pooled": "seed by seed, with the spread that the rows share (Dunnett)",
            "noisy": "seed by seed, with their own spread, as they or their reference are noisier",
            "welch": "without pairing their seeds (Welch)",
        }
        rows = {
            method: [n for n, gap in known.items() if gap.method == method] for method in wordings
        }
        usual = max(rows, key=lambda method: len(rows[method]))
        lines.append(f"Rows are compared {wordings[usual]}.")
        for method in (method for method in rows if rows[method] and method != usual):
            lines.append(f"But these are compared {wordings[method]}: {'; '.join(rows[method])}.")
        if rows["welch"]:
            lines.append(Advice("For narrower intervals, give every row the same seeds."))
        typical = sorted(known.values(), key=lambda gap: gap.detectable)[(len(known) - 1) // 2]
        lines.append(
            f"For a typical row, a true gain of {percent(min(1, typical.detectable))} points would "
            "be detected four times in five."
        )
        lines.append(Advice(f"{typical.seeds_to_halve} seeds for every row would halve that."))
    if len(known) < len(gaps):
        lines.append("With one seed, or no spread, we cannot tell a gain from luck.")
    if any(gap.seeds == 1 for gap in gaps.values()):
        lines.append(Advice("To tell, add seed=0,1,2."))
    return lines
