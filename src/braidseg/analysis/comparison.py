"""Sorts runs into seeds of one experiment, and experiments into tables of like with like."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median
from typing import Any, TypeVar

from braidseg.analysis.runs import Run
from braidseg.analysis.statistics import Difference, difference
from braidseg.errors import UserError, suggest

T = TypeVar("T")
SPLITS = ("train", "val", "test")
ORDER = (
    *("baseline", "plus_aux", "plus_aafm", "literal_aafm", "plus_cgm", "full", "aspp_resnet"),
    *("braid_n", "braid_s", "braid_m", "braid_l", "braid_teacher"),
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
        timed = _grouped((run.speed for run in self.runs if run.speed), _how_timed)
        if not timed:
            return {}
        alike = max(timed, key=len)
        return alike[0] | {"fps": median(s["fps"] for s in alike), "how": _how_timed(alike[0])}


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


def compare(runs: list[Run], split: str = "val") -> Comparison:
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

    same_data = _grouped(counted.values(), data_of)
    comparison.studies = [_study(members, split, len(same_data) > 1) for members in same_data]
    return comparison


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _study(runs: list[Run], split: str, is_one_of_several: bool) -> Study:
    groups = [Group(seeds, split) for seeds in _grouped(runs, lambda run: run.info["group"])]
    groups.sort(key=lambda group: ORDER.index(group.name) if group.name in ORDER else len(ORDER))
    differing = _differing(groups, lambda key: not key.startswith("model."))
    _label(groups, differing)

    for group in groups[1:]:
        group.reference = _reference(group, groups, differing)
    for group in groups[1:]:
        assert group.reference is not None
        group.difference = difference(group.mious, group.reference.mious, len(groups) - 1)

    info, metrics = runs[0].info, runs[0].metrics[split]
    title = f"{info['dataset']}, {split} split ({metrics['images']} images)"
    if is_one_of_several:
        title += f", data {info['data_fingerprint'][:6]}-{metrics['data_fingerprint'][:4]}"
    return Study(title, split, list(metrics["iou"]), groups, differing)


def _reference(group: Group, groups: list[Group], differing: list[str]) -> Group:
    """The first row's network, trained as this group was if there is such a row."""
    for other in groups:
        trained_alike = all(other.settings.get(k) == group.settings.get(k) for k in differing)
        if other.name == groups[0].name and trained_alike:
            return groups[0] if other is group else other
    return groups[0]


def _differing(groups: list[Group], wanted: Callable[[str], bool]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.settings if wanted(key))
    return [key for key in keys if len({str(group.settings.get(key)) for group in groups}) > 1]


def _label(groups: list[Group], differing: list[str]) -> None:
    """A network's name and backbone, and whatever else tells its row from the others."""
    keys = {group: [k for k in differing if not k.startswith("recipe.")] for group in groups}
    for alike in _grouped(groups, lambda group: group.settings["recipe"]):
        changed = _differing(alike, lambda key: key.startswith("recipe."))
        keys |= {group: keys[group] + changed for group in alike}
    for alike in _grouped(groups, lambda group: group.name):
        changed = _differing(alike, lambda k: k.startswith("model.") and k != "model.backbone")
        keys |= {group: keys[group] + changed for group in alike}
    for group in groups:
        settings, details = group.settings, []
        if backbone := settings.get("model.backbone"):
            is_random = settings.get("model.pretrained") is False and "init" not in settings
            details.append(f"{backbone}, random start" if is_random else backbone)
        shown = dict.fromkeys([*keys[group], *group.runs[0].info.get("changed_in_model", [])])
        details += [
            f"{key}={_shown(settings[key])}"
            for key in shown
            if key in settings and not key.endswith(".code")
        ]
        group.label = group.name + (f" ({', '.join(details)})" if details else "")
    for twins in _grouped(groups, lambda group: group.label):
        for group in twins if len(twins) > 1 else []:
            group.label += f" #{group.runs[0].info['group'][:6]}"


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).replace(" ", "")
