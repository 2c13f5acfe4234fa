"""Opens a dataset the way that a model's training read its own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from braidseg.data.dataset import EVERYTHING, Dataset, examine
from braidseg.data.layouts.detect import list_dataset
from braidseg.data.options import DataOptions, validated
from braidseg.errors import UserError, say, shortlist
from braidseg.run_folder import RunFolder
from braidseg.spec import ModelSpec


def how_it_was_read(dataset: Dataset, options: DataOptions) -> dict[str, Any]:
    """For a model's spec: its options, with the value mapping spelt out if it was inferred."""
    values = {} if dataset.names_classes else dataset.value_options()
    return {"names_classes": dataset.names_classes, "options": options.model_dump() | values}


def open_for_model(
    root: Path, spec: ModelSpec, model: Path, split: str, overrides: dict[str, Any]
) -> Dataset:
    """Classes get the model's ids by name, and no image that its run trained on is in val."""
    saved = dict(spec.data.get("options", {}))
    for key in ("images", "masks"):
        if saved.get(key) and not next(root.rglob(f"*{Path(saved[key]).name}"), None):
            del saved[key]
    listing = list_dataset(root, validated(DataOptions, saved | overrides, "data."))
    if bool(listing.classes) != spec.data.get("names_classes"):
        saved |= {"classes": None, "ignore": []}
    options = validated(DataOptions, saved | overrides, "data.")
    record = RunFolder(model if model.is_dir() else model.parent).split()
    dataset = examine(root, listing, options, for_run=bool(record)).refuse_if_broken()
    dataset = _in_model_order(dataset, spec)
    if not dataset.held_out or split == EVERYTHING or (split == "test" and split in dataset.splits):
        return dataset
    if not record:
        say_what_is_held_out(dataset, split)
        return dataset
    as_trained, pool = dataset.with_split(record), dataset.splits["train"] + dataset.splits["val"]
    trained_on, validated_on = (as_trained.splits.get(side, []) for side in ("train", "val"))
    new = len(pool) - len(trained_on) - len(validated_on)
    if validated_on and 2 * new <= len(pool):
        if new:
            say(f"{new} images in {root} are new since the run, and are left out of its split.")
        return as_trained
    seen = set(trained_on)
    unseen = [sample for sample in pool if sample not in seen]
    if not unseen:
        return as_trained
    say(
        f"{root} has no val split. The {len(unseen)} images that the run did not train on are used."
    )
    return replace(dataset, splits={"train": trained_on or unseen, split: unseen})


def say_what_is_held_out(dataset: Dataset, split: str) -> None:
    if dataset.held_out and split == "val":
        say(
            f"{dataset.root} has no val split, so {len(dataset.splits['val'])} held-out images are "
            f"used. To score all {len(dataset.facts)}, add --split {EVERYTHING}."
        )


def _in_model_order(dataset: Dataset, spec: ModelSpec) -> Dataset:
    theirs = {entry.name.casefold(): entry for entry in dataset.encoding.classes}
    ours = {name.casefold(): name for name in spec.labels.names}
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
