"""Opens a dataset for training, which needs more of it than scoring does."""

from pathlib import Path

from braidseg.data.dataset import BENCHMARKS, Dataset, SplitRecord
from braidseg.data.opening import open_dataset
from braidseg.data.options import DataOptions
from braidseg.data.unlabelled import with_unlabelled
from braidseg.errors import UserError


def open_for_training(
    root: Path,
    options: DataOptions,
    name: str,
    unlabelled: str | Path | None = None,
    record: SplitRecord | None = None,
) -> Dataset:
    """`name` may be a benchmark's. With the `record` of a run, a held-out split is that one."""
    dataset = open_dataset(root, options, for_run=True)
    if name in BENCHMARKS and not dataset.layout.startswith(name):
        raise UserError(
            f"data.root={root} is not {name}: its layout is {dataset.layout}. "
            "Check the path, or use data=custom."
        )
    if dataset.refuse_if_broken().held_out and record:
        dataset = dataset.with_split(record)
    dataset.labelled("train")
    if "val" not in dataset.splits:
        raise UserError(f"{root} needs two different labelled images: one trains, one validates.")
    for split in ("train", "val"):
        if not dataset.pixel_counts(dataset.labelled(split)).any():
            raise UserError(f"Every pixel of {root}'s {split} split is ignored. Check data.ignore.")
    return with_unlabelled(dataset, Path(unlabelled).expanduser()) if unlabelled else dataset
