"""Opens a dataset the way that a model's training read its own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from braidseg.data.classes import class_key
from braidseg.data.dataset import EVERYTHING, Dataset
from braidseg.data.layouts.detect import list_dataset
from braidseg.data.listing import Listing
from braidseg.data.opening import examine
from braidseg.data.options import DataOptions, validated
from braidseg.data.seen import seen_by
from braidseg.errors import UserError, say, shortlist
from braidseg.run_folder import RunFolder
from braidseg.spec import ModelSpec

HASH_DIGITS = 10


def how_it_was_read(dataset: Dataset, options: DataOptions) -> dict[str, Any]:
    """For a model's spec: its options, with all that was inferred spelt out."""
    values = {} if dataset.names_classes else dataset.value_options()
    held_out = dataset.splits["val"] if dataset.held_out else []
    return {
        "names_classes": dataset.names_classes,
        "options": options.model_dump() | values | {"photo_range": dataset.photo_range},
        "held_out": [dataset.facts[sample].image_hash[:HASH_DIGITS] for sample in held_out],
    }


def open_for_model(
    root: Path, spec: ModelSpec, model: Path, split: str, overrides: dict[str, Any]
) -> Dataset:
    """Classes get the model's ids by name, and no image that its run trained on is in val."""
    saved = spec.data.get("options", {}) | {"photo_range": spec.photo_range}
    listing = _listed(root, saved, overrides)
    if bool(listing.classes) != spec.data.get("names_classes"):
        saved |= {"classes": None, "ignore": []}
    if not all(sample.search(saved.get("groups") or "") for sample in listing.samples):
        saved["groups"] = None
    options = validated(DataOptions, saved | overrides, "data.")
    run = RunFolder(model if model.is_dir() else model.parent)
    record = run.split()
    dataset = examine(root, listing, options, for_run=bool(record)).refuse_if_broken()
    dataset = _in_model_order(dataset, spec)

    if (
        dataset.held_out
        and split != EVERYTHING
        and (split != "test" or split not in dataset.splits)
    ):
        return (
            _as_run_split_it(dataset, run, split)
            if record
            else _as_spec_split_it(dataset, spec, split)
        )
    if record and split != "train" and (seen := seen_by(run, dataset, dataset.samples(split))):
        names = shortlist(sorted(sample.name for sample in seen))
        say(
            f"Warning: the run trained on {len(seen)} of these {len(dataset.samples(split))} "
            f"images, or on copies of them, which flatters its scores: {names}."
        )
    return dataset


def _listed(root: Path, saved: dict[str, Any], overrides: dict[str, Any]) -> Listing:
    """The folders that were chosen in the training data count only if this data has them too."""
    for key in ("images", "masks"):
        choices = saved.get(key) or []
        names = [Path(name).name for name in (choices if isinstance(choices, list) else [choices])]
        if not all(next(root.rglob(f"*{name.lstrip('*')}"), None) for name in names):
            del saved[key]
    return list_dataset(root, validated(DataOptions, saved | overrides, "data."))


def _as_run_split_it(dataset: Dataset, run: RunFolder, split: str) -> Dataset:
    pool = dataset.pool
    as_trained = dataset.with_split(run.split())
    placed = len(as_trained.pool)
    if "val" in as_trained.splits and 2 * placed >= len(pool):
        if new := len(pool) - placed:
            say(f"{new} images in {dataset.root} are new since the run, and are left out.")
        return as_trained
    seen = seen_by(run, dataset, pool)
    trained_on, unseen = [s for s in pool if s in seen], [s for s in pool if s not in seen]
    if split == "train" and trained_on:
        return replace(dataset, splits={"train": trained_on}, unused=[])
    if not unseen:
        raise UserError(
            f"The run trained on all {len(pool)} images in {dataset.root}, or on copies of them. "
            f"To score them anyway, add --split {EVERYTHING}."
        )
    left_out = f" It trained on the other {len(seen)}, or on copies of them." * bool(seen)
    say(
        f"{dataset.root} has no val split. The {len(unseen)} images that the run did not train on "
        f"are used.{left_out}"
    )
    return replace(dataset, splits={"train": trained_on or unseen, split: unseen}, unused=[])


def _as_spec_split_it(dataset: Dataset, spec: ModelSpec, split: str) -> Dataset:
    """Weights and exports know only which images validated them."""
    held_out = set(spec.data.get("held_out", ()))
    pool = dataset.pool
    is_val = {s: dataset.facts[s].image_hash[:HASH_DIGITS] in held_out for s in pool}
    val, train = [s for s in pool if is_val[s]], [s for s in pool if not is_val[s]]
    if train and 2 * len(val) > len(held_out):
        return replace(dataset, splits=dataset.splits | {"train": train, "val": val}, unused=[])
    say_what_is_held_out(dataset, split)
    if split == "val":
        say("The model may have trained on some of them. Its run folder would leave those out.")
    return dataset


def say_what_is_held_out(dataset: Dataset, split: str) -> None:
    if dataset.held_out and split == "val":
        say(
            f"{dataset.root} has no val split, so {len(dataset.splits['val'])} held-out images are "
            f"used. To score all {len(dataset.facts)}, add --split {EVERYTHING}."
        )


def _in_model_order(dataset: Dataset, spec: ModelSpec) -> Dataset:
    theirs = {class_key(entry.name): entry for entry in dataset.encoding.classes}
    ours = {class_key(name): name for name in spec.labels.names}
    if theirs.keys() != ours.keys():
        only_data = shortlist(theirs[key].name for key in theirs if key not in ours) or "none"
        only_model = shortlist(ours[key] for key in ours if key not in theirs) or "none"
        raise UserError(
            f"The classes of {dataset.root} differ from the model's. "
            f"Only in the data: {only_data}. "
            f"Only in the model: {only_model}.\nIf they mean the same, name them with data.classes."
        )
    classes = tuple(replace(theirs[key], name=name) for key, name in ours.items())
    return replace(dataset, encoding=replace(dataset.encoding, classes=classes))
