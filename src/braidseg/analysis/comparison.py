"""Sorts runs into seeds of one experiment, and experiments into tables of like with like."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median
from typing import Any

from braidseg.analysis import naming
from braidseg.analysis.naming import grouped
from braidseg.analysis.runs import Run
from braidseg.analysis.statistics import Difference, differences
from braidseg.errors import UserError, suggest

SPLITS = ("train", "val", "test")
ORDER = (
    *("baseline", "plus_aux", "light_aux", "plus_aafm", "literal_aafm", "plus_cgm", "full"),
    *("aspp_resnet", "braid_n", "braid_s", "braid_m", "braid_l", "braid_teacher"),
)


@dataclass(eq=False)
class Group:
    """Runs that differ only by seed."""

    runs: list[Run]
    split: str
    label: str = ""
    reference: "Group | None" = None
    difference: Difference | None = None

    @property
    def name(self) -> str:
        return self.runs[0].info["name"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        info = self.runs[0].info
        return {"recipe": info["recipe"], **info["settings"], "code": info["code"]}

    @property
    def mious(self) -> list[float]:
        return [run.metrics[self.split]["miou"] for run in self.runs]

    def mean(self, *keys: str) -> float | None:
        """A score's mean over the seeds that have it, as in `mean("iou", "road")`."""
        values = [run.metrics[self.split] for run in self.runs]
        for key in keys:
            values = [value[key] for value in values]
        known = [value for value in values if value is not None]
        return fmean(known) if known else None

    @property
    def typical_run(self) -> Run:
        """The median seed: pictures from the best one would flatter."""
        ranked = sorted(self.runs, key=lambda run: run.metrics[self.split]["miou"])
        return ranked[(len(ranked) - 1) // 2]

    @cached_property
    def speed(self) -> dict[str, Any]:
        """The median over the seeds that were timed the way most were; empty if none was timed."""
        timed = grouped((run.speed for run in self.runs if run.speed), _how_timed)
        if not timed:
            return {}
        alike = max(timed, key=len)
        each = [speed["fps"] for speed in alike]
        return alike[0] | {"fps": median(each), "each_fps": each, "how": _how_timed(alike[0])}


def _how_timed(speed: dict[str, Any]) -> str:
    return "{size}, {backend}, {precision}, {threads} threads, {hardware}".format(**speed)


@dataclass
class Study:
    """The groups that trained on the same data and were scored on the same images."""

    title: str
    split: str
    classes: list[str]
    groups: list[Group]
    differing: list[str]  # settings, other than the network's own


@dataclass
class Comparison:
    studies: list[Study] = field(default_factory=list)
    left_out: list[tuple[str, str]] = field(default_factory=list)  # a run's name, and why


def compare(
    runs: list[Run], split: str = "val", against: str | None = None, rename: Sequence[str] = ()
) -> Comparison:
    """`against` names the reference row. Each of `rename` is "ROW=NAME", to show for that row.

    A row goes by its label, its network's name, or one of its run folders' names.
    """
    if split not in SPLITS:
        raise UserError(f"There is no split {split!r}. {suggest(split, SPLITS)}")
    comparison = Comparison()
    counted: dict[tuple[str, int], Run] = {}
    for run in runs:
        info, reason = run.info, None
        if info["state"] == "failed":
            reason = f"failed: {info.get('error')}"
        elif info["state"] != "finished":
            reason = f"unfinished, at step {info['step']} of {info['steps']}"
        elif split not in run.metrics:
            reason = (
                f"not scored on {split}. Run: braidseg evaluate RUN DATA --split {split} --save"
            )
        elif (first := counted.setdefault((info["group"], info["seed"]), run)) is not run:
            reason = f"the same experiment and seed as {first.folder.path}, which is counted"
        if reason:
            comparison.left_out.append((run.folder.name, reason))

    def data_of(run: Run) -> tuple[str, str]:
        return run.info["data_fingerprint"], run.metrics[split]["data_fingerprint"]

    same_data = grouped(counted.values(), data_of)
    comparison.studies = [_study(members, split) for members in same_data]
    naming.number_twins(comparison.studies, "title", ", version {} of the data")
    chosen = naming.rename([study.groups for study in comparison.studies], rename, against)
    for study in comparison.studies:
        _judge(study, [group for group in study.groups if group in chosen])
    return comparison


def _study(runs: list[Run], split: str) -> Study:
    groups = [Group(seeds, split) for seeds in grouped(runs, lambda run: run.info["group"])]
    groups.sort(key=lambda group: ORDER.index(group.name) if group.name in ORDER else len(ORDER))
    differing = naming.differing(groups, lambda key: not key.startswith("model."))
    naming.label(groups, differing)
    info, metrics = runs[0].info, runs[0].metrics[split]
    title = f"{info['dataset']}, {split} split ({metrics['images']} images)"
    return Study(title, split, list(metrics["iou"]), groups, differing)


def _judge(study: Study, chosen: list[Group]) -> None:
    """The reference comes first. If several rows have its name, each serves those trained alike."""
    groups = study.groups
    if chosen:
        groups.insert(0, groups.pop(groups.index(chosen[0])))
    candidates = chosen or [group for group in groups if group.name == groups[0].name]
    references = [_reference(group, candidates, study.differing) for group in groups[1:]]
    pairs = [(place, groups.index(reference)) for place, reference in enumerate(references, 1)]
    seeds = ([run.info["seed"] for run in group.runs] for group in groups)
    rows = [dict(zip(own, g.mious, strict=True)) for own, g in zip(seeds, groups, strict=True)]
    for group, reference, gap in zip(groups[1:], references, differences(rows, pairs), strict=True):
        group.reference, group.difference = reference, gap


def _reference(group: Group, candidates: list[Group], differing: list[str]) -> Group:
    for other in candidates:
        if all(other.settings.get(key) == group.settings.get(key) for key in differing):
            return candidates[0] if other is group else other
    return candidates[0]
