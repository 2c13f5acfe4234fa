"""Holding out images for validation, and spotting the same picture on both sides."""

from collections import defaultdict

from braidseg.data.duplicates import group_copies
from braidseg.data.listing import SPLITS, UNSPLIT, Problem, Sample
from braidseg.data.options import DataOptions
from braidseg.data.survey import Facts
from braidseg.files import json_hash

Splits = dict[str, list[Sample]]


def _sources(sample: Sample, facts: Facts) -> list[str]:
    """What copies of a picture share; the most telling first."""
    original, is_roboflow, _ = sample.image.name.partition(".rf.")
    return [original, facts.image_hash] if is_roboflow else [facts.image_hash]


def copies(facts: dict[Sample, Facts]) -> list[list[Sample]]:
    """All samples, with the copies of each picture together."""
    if not facts:
        return []
    thumbnails = [seen.thumbnail for seen in facts.values()]
    numbers = group_copies(thumbnails, [_sources(*item) for item in facts.items()])
    groups = defaultdict(list)
    for sample, number in zip(facts, numbers, strict=True):
        groups[number].append(sample)
    return list(groups.values())


def hold_out(
    given: Splits, groups: list[list[Sample]], facts: dict[Sample, Facts], options: DataOptions
) -> Splits:
    """Makes a val split if there is none.

    Each picture draws its own lot from its contents, so adding pictures moves no others.
    """
    pool = given.get("train", []) + given.get(UNSPLIT, [])
    splits = {"train": pool, "val": given.get("val", []), "test": given.get("test", [])}
    if not splits["val"]:
        in_pool = set(pool)
        lots: dict[Sample, float] = {}
        for group in groups:
            source = min(_sources(sample, facts[sample])[0] for sample in group)
            lot = int(json_hash([options.split_seed, source]), 16) / 16**32
            lots |= {sample: lot for sample in group if sample in in_pool}
        drawn = sorted(set(lots.values()))
        if len(drawn) > 1:
            # However the lots fall in a small set, one picture validates and half of them train.
            most = max(1, int(len(drawn) * max(0.5, options.val_fraction)))
            cut = min(max(options.val_fraction, drawn[0]), drawn[most - 1])
            splits["train"] = [sample for sample in pool if lots[sample] > cut]
            splits["val"] = [sample for sample in pool if lots[sample] <= cut]
    return {split: samples for split, samples in splits.items() if samples}


def leaks(splits: Splits, groups: list[list[Sample]]) -> list[Problem]:
    side = {sample: split for split, samples in splits.items() for sample in samples}
    problems = []
    for group in groups:
        example = {side[sample]: sample for sample in group if sample in side}
        if len(example) > 1:
            names = " and ".join(f"{example[s].image} ({s})" for s in SPLITS if s in example)
            message = f"{names} are the same picture, or nearly, which flatters scores. Keep one."
            problems.append(Problem(message, "warning"))
    return problems
