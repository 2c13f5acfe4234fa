"""A job's settings: checked, then completed from the data and the machine."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from braidseg.data.dataset import Dataset, SplitRecord
from braidseg.data.options import DataOptions, Settings, validated
from braidseg.data.sizes import choose_view
from braidseg.data.sources import default_root
from braidseg.data.training_set import open_for_training
from braidseg.errors import UserError
from braidseg.models.build import weight_files
from braidseg.models.parts import frozen_levels_of
from braidseg.models.two_strands import TwoStrands
from braidseg.scaling import MAX_SIDE
from braidseg.targets import TARGET, resolve

Side = Annotated[int, Field(ge=16, le=MAX_SIDE)]
Share = Annotated[float, Field(ge=0, le=1)]
Target = dict[str, Any]  # a `_target_` and its arguments

DEEPEST_STRIDE = 32


class Recipe(Settings):
    """conf/recipe/fast.yaml explains each key."""

    name: str
    steps: PositiveInt | None
    batch_size: PositiveInt
    optimiser: Literal["muon", "adamw", "adam", "sgd"] | Target
    schedule: Literal["poly", "cosine"] | Target = "poly"
    lr: PositiveFloat
    backbone_lr: NonNegativeFloat
    frozen_levels: NonNegativeInt | None
    weight_decay: NonNegativeFloat
    warmup: NonNegativeInt
    stretch: tuple[Side, Side] | None
    crop: tuple[Side, Side] | None
    scales: list[Annotated[float, Field(ge=0.1, le=10)]] = Field(min_length=1)
    windows: Annotated[int, Field(ge=1, le=100)] = 1
    flip: bool | None
    colour: Share
    augment: list[Target] = Field(default=[])
    loss: Literal["cross_entropy", "focal"] | Target = "cross_entropy"
    class_weights: NonNegativeFloat
    dice: NonNegativeFloat
    hard_threshold: Annotated[float, Field(gt=0, le=1)] | None
    booster_weight: NonNegativeFloat
    loss_stride: PositiveInt
    settle_batches: NonNegativeInt = 0
    val_every: PositiveInt | None
    keep: Literal["miou", "loss"]
    target_miou: Share | None

    @property
    def total_steps(self) -> int:
        assert self.steps is not None, "set by `complete`"
        return self.steps

    @property
    def steps_between_validations(self) -> int:
        return min(self.total_steps, self.val_every or min(2000, math.ceil(self.total_steps / 5)))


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
    wandb: bool = False
    tensorboard: bool = False
    project: str = "braidseg"
    entity: str | None = None
    offline: bool = False
    others: dict[str, Target] = Field(default={})  # by their keys in the config

    @property
    def is_on(self) -> bool:
        return self.wandb or self.tensorboard or bool(self.others)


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
    callbacks: dict[str, Target | None] = Field(default={})
    given_callbacks: tuple[Any, ...] = Field(default=(), exclude=True)  # objects, from Python
    logger: Logger
    compile: bool = False
    cuda_graphs: bool = False
    checkpoint_minutes: NonNegativeFloat
    sweep: str | None

    @property
    def accumulation(self) -> int:
        return self.trainer.get("accumulate_grad_batches", 1)

    @property
    def processes(self) -> int:
        devices = self.trainer["devices"]
        return self.trainer["num_nodes"] * (devices if isinstance(devices, int) else len(devices))


def parse_job(config: dict[str, Any]) -> Job:
    sections: dict[str, type[Settings]] = {"data": Data, "recipe": Recipe, "logger": Logger}
    config = config | {"logger": _loggers_apart(config.get("logger", {}))}
    parsed = {
        key: validated(kind, config.get(key, {}), f"{key}.") for key, kind in sections.items()
    }
    return validated(Job, config | parsed, "")


def _loggers_apart(keys: dict[str, Any]) -> dict[str, Any]:
    """Beside ours, there may be `logger._target_` and any number of `logger.NAME._target_`."""
    keys = dict(keys)
    others = dict(keys.pop("others", {}))
    for name in [name for name, value in keys.items() if isinstance(value, dict)]:
        if TARGET in keys[name]:
            others[f"logger.{name}"] = keys.pop(name)
    if TARGET in keys:
        ours = Logger.model_fields if keys.get("wandb") else ["tensorboard"]
        others["logger"] = {name: keys.pop(name) for name in list(keys) if name not in ours}
    return keys | {"others": others}


def open_data(data: Data, record: SplitRecord | None = None) -> Dataset:
    """With the `record` of a run's split, a held-out split is that one."""
    if data.name == "toy" and data.root:
        raise UserError(f"data.root={data.root} needs data=custom, or camvid, cityscapes or voc.")
    root = Path(data.root).expanduser() if data.root else default_root(data.name)
    return open_for_training(root, data.options, data.name, data.unlabelled, record)


def complete(job: Job, dataset: Dataset) -> Job:
    """Fills in what was left to follow from the data, and makes paths absolute."""
    recipe, is_custom = job.recipe, job.data.name == "custom"
    given = job.data.size, recipe.stretch, recipe.crop, recipe.flip
    kind = resolve(str(job.model.get(TARGET)), "model")
    has_slow_strand = isinstance(kind, type) and issubclass(kind, TwoStrands)
    if job.init and job.model.get("slow_weights"):
        raise UserError("init brings its own slow strand. Leave out model.slow_weights.")
    view = choose_view(dataset, is_custom, *given, has_slow_strand)
    crop = view.crop
    if recipe.batch_size == job.processes and max(crop) <= DEEPEST_STRIDE:
        raise UserError(
            f"recipe.crop={list(crop)} leaves BatchNorm one value in a batch of one image. "
            "Use a larger crop or recipe.batch_size."
        )
    images = len(dataset.labelled("train"))
    steps = recipe.steps or view.steps(images, recipe.batch_size * job.accumulation)
    chosen = {"steps": steps, "crop": crop, "flip": view.flip}
    if recipe.frozen_levels is None:
        chosen["frozen_levels"] = frozen_levels_of(kind)
    data = {
        "size": view.size,
        "root": str(dataset.root.resolve()) if job.data.root else None,
        "unlabelled": _absolute(job.data.unlabelled),
        "photo_range": dataset.photo_range,
    }
    model = job.model | {key: str(path) for key, path in weight_files(job.model).items()}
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
