"""A job's settings: checked, then completed from the data and the machine."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from braidseg.data import sizes
from braidseg.data.dataset import BENCHMARKS, Dataset, SplitRecord
from braidseg.data.opening import open_dataset
from braidseg.data.options import DataOptions, Settings, validated
from braidseg.data.sources import default_root
from braidseg.data.unlabelled import with_unlabelled
from braidseg.errors import UserError, say
from braidseg.scaling import MAX_SIDE, InputSize

Side = Annotated[int, Field(ge=16, le=MAX_SIDE)]
Share = Annotated[float, Field(ge=0, le=1)]

DEEPEST_STRIDE = 32


class Recipe(Settings):
    """conf/recipe/fast.yaml explains each key."""

    name: str
    steps: PositiveInt | None
    batch_size: PositiveInt
    optimiser: Literal["muon", "adamw", "adam", "sgd"]
    lr: PositiveFloat
    backbone_lr: NonNegativeFloat
    frozen_levels: NonNegativeInt
    weight_decay: NonNegativeFloat
    warmup: NonNegativeInt
    stretch: tuple[Side, Side] | None
    crop: tuple[Side, Side] | None
    scales: list[Annotated[float, Field(ge=0.1, le=10)]] = Field(min_length=1)
    flip: bool | None
    colour: Share
    class_weights: NonNegativeFloat
    dice: NonNegativeFloat
    hard_threshold: Annotated[float, Field(gt=0, le=1)] | None
    booster_weight: NonNegativeFloat
    loss_stride: PositiveInt
    val_every: PositiveInt | None
    keep: Literal["miou", "loss"]
    target_miou: Share | None

    @property
    def total_steps(self) -> int:
        assert self.steps is not None, "set by `complete`"
        return self.steps

    def validations(self) -> list[int]:
        every = self.val_every or min(2000, math.ceil(self.total_steps / 5))
        return [*range(every, self.total_steps, every), self.total_steps]


class Data(DataOptions):
    name: str
    root: str | None
    size: tuple[Side, Side] | None
    workers: NonNegativeInt | None
    unlabelled: str | None

    @property
    def options(self) -> DataOptions:
        return DataOptions(**self.model_dump(include=set(DataOptions.model_fields)))


class Logger(Settings):
    name: Literal["none", "wandb", "tensorboard"]
    project: str = "braidseg"
    entity: str | None = None
    offline: bool = False


class Job(Settings):
    """What a run's config.yaml holds."""

    name: str
    seed: int = Field(ge=0, lt=2**32)
    model: dict[str, Any]
    init: str | None
    teacher: str | None
    data: Data
    recipe: Recipe
    trainer: dict[str, Any]
    logger: Logger
    checkpoint_minutes: NonNegativeFloat
    sweep: str | None

    @property
    def input_size(self) -> InputSize:
        assert self.data.size is not None, "set by `complete`"
        return InputSize(*(self.recipe.stretch or self.data.size), exact=bool(self.recipe.stretch))

    @property
    def processes(self) -> int:
        devices = self.trainer["devices"]
        return self.trainer["num_nodes"] * (devices if isinstance(devices, int) else len(devices))


def parse_job(config: dict[str, Any]) -> Job:
    sections: dict[str, type[Settings]] = {"data": Data, "recipe": Recipe, "logger": Logger}
    parsed = {
        key: validated(kind, config.get(key, {}), f"{key}.") for key, kind in sections.items()
    }
    job = validated(Job, config | parsed, "")
    if job.data.unlabelled and not job.teacher:
        raise UserError(f"data.unlabelled={job.data.unlabelled} needs a teacher=RUN to label it.")
    return job


def open_data(data: Data, record: SplitRecord | None = None) -> Dataset:
    """With the `record` of a run's split, a held-out split is that one."""
    if data.name == "toy" and data.root:
        raise UserError(f"data.root={data.root} needs data=custom, or camvid, cityscapes or voc.")
    root = Path(data.root).expanduser() if data.root else default_root(data.name)
    dataset = open_dataset(root, data.options, for_run=True)
    if data.name in BENCHMARKS and not dataset.layout.startswith(data.name):
        raise UserError(
            f"data.root={root} is not {data.name}: its layout is {dataset.layout}. "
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
    if data.unlabelled:
        return with_unlabelled(dataset, Path(data.unlabelled).expanduser())
    return dataset


def complete(job: Job, dataset: Dataset) -> Job:
    """Fills in what was left to follow from the data, and makes paths absolute."""
    samples, recipe = dataset.labelled("train"), job.recipe
    is_custom = job.data.name == "custom"
    size = plain = job.data.size or sizes.typical_size(
        dataset, sizes.CUSTOM_PIXELS if is_custom else math.inf
    )
    if is_custom and not (job.data.size or recipe.stretch):
        name, needed = sizes.thinnest_class(dataset)
        size = sizes.typical_size(dataset, max(needed, sizes.CUSTOM_PIXELS))
        if size != plain:
            say(f"Images are scaled to {size[0]}x{size[1]}: less would thin {name} too far.")

    # Lines that call for a larger size grow longer with its side, not with its area.
    seen = recipe.stretch or plain
    pixels = math.prod(seen) * size[0] / plain[0]
    crop = recipe.crop or sizes.crop_for(seen)
    if recipe.batch_size == job.processes and max(crop) <= DEEPEST_STRIDE:
        raise UserError(
            f"recipe.crop={list(crop)} leaves BatchNorm one value in a batch of one image. "
            "Use a larger crop or recipe.batch_size."
        )
    steps = recipe.steps or sizes.steps_for(len(samples), pixels, recipe.batch_size, crop)
    words = re.findall(
        "[a-z]+", re.sub("(?=[A-Z][a-z])", " ", " ".join(dataset.labels.names)).lower()
    )
    flip = not {"left", "right"} & set(words) if recipe.flip is None else recipe.flip

    chosen = {"steps": steps, "crop": crop, "flip": flip}

    root = str(dataset.root.resolve()) if job.data.root else None
    data: dict[str, Any] = {
        "size": size,
        "root": root,
        "unlabelled": _absolute(job.data.unlabelled),
    }
    data["photo_range"] = dataset.photo_range
    model = dict(job.model)
    if isinstance(model.get("pretrained"), str):
        model["pretrained"] = _absolute(model["pretrained"])
    return job.model_copy(
        update={
            "model": model,
            "init": _absolute(job.init),
            "teacher": _absolute(job.teacher),
            "data": job.data.model_copy(update=data),
            "recipe": recipe.model_copy(update=chosen),
        }
    )


def _absolute(path: str | None) -> str | None:
    return path and str(Path(path).expanduser().resolve())
