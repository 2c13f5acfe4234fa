"""From a job's config to the network, the module and the data that it trains."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import albumentations as A
import torch
from pytorch_lightning import Callback
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from braidseg.data.datamodule import SegmentationDataModule
from braidseg.data.dataset import Dataset
from braidseg.errors import UserError, first_line, suggest
from braidseg.inference.loading import model_file
from braidseg.labels import IGNORE
from braidseg.models.build import build_network, is_pretrained, without_pretraining
from braidseg.models.layers import Output, as_output, cells
from braidseg.models.weights import start_from
from braidseg.runs.config import Job, Recipe
from braidseg.targets import TARGET, built, call, prepared, signature_of
from braidseg.training.losses import PixelLoss, SegmentationLoss, class_weights
from braidseg.training.module import SegmentationModule
from braidseg.training.optimisers import OPTIMISERS
from braidseg.training.schedules import build_scheduler

FOCAL_POWER = 2
LOGGED = r"train/\w+|val/(loss|miou|iou/.+)|lr-.+|step|epoch"


def new_network(job: Job, dataset: Dataset) -> nn.Module:
    """The network as it is before step 1."""
    assert job.recipe.crop is not None, "set by `complete`"
    torch.manual_seed(job.seed)
    architecture = without_pretraining(job.model) if job.init else job.model
    network, classes = build_network(architecture, len(dataset.labels), True), dataset.labels.names
    with torch.no_grad():
        output = as_output(network.eval()(torch.zeros(1, 3, *job.recipe.crop)))
    if not isinstance(output, Output) or output.logits.shape[:-2] != (1, len(classes)):
        raise UserError(
            f"{job.model[TARGET]} must return logits of shape (batch, {len(classes)}, height, "
            "width), bare or in a braidseg.models.Output."
        )
    if job.init:
        start_from(network, classes, model_file(Path(job.init)), job.recipe.crop)
    return network.train()


def build_data(job: Job, dataset: Dataset) -> SegmentationDataModule:
    """The whole run is one epoch."""
    recipe = job.recipe
    transforms = [built(config, "recipe.augment") for config in recipe.augment]
    for transform in transforms:
        if not isinstance(transform, A.BasicTransform | A.BaseCompose):
            name = type(transform).__name__
            raise UserError(f"recipe.augment takes albumentations' transforms, and {name} is none.")
    return SegmentationDataModule(
        dataset,
        recipe.batch_size,
        size=job.data.size,
        crop=recipe.crop,
        transform=A.Compose(transforms) if transforms else None,
        stretch=recipe.stretch,
        scales=recipe.scales,
        windows=recipe.windows,
        flip=recipe.flip,
        colour=recipe.colour,
        teacher=job.teacher,
        workers=job.data.workers,
        batches_per_epoch=recipe.total_steps * job.accumulation,
        seed=job.seed,
        **job.data.options.model_dump(),
    )


def build_module(job: Job, dataset: Dataset, network: nn.Module) -> SegmentationModule:
    recipe = job.recipe
    has_learnt = bool(is_pretrained(job.model) or job.init or getattr(network, "pretrained", False))
    steps, warmup, lr = recipe.total_steps, recipe.warmup, None
    if isinstance(recipe.schedule, str):
        scheduler = partial(build_scheduler, steps=steps, decay=recipe.schedule, warmup=warmup)
    else:
        make = prepared(recipe.schedule, "recipe.schedule", total_steps=steps, T_max=steps)
        scheduler = partial(call, make, "recipe.schedule")
    rates = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    if isinstance(recipe.optimiser, str):
        optimiser = partial(OPTIMISERS[recipe.optimiser], **rates)
    else:
        make = prepared(recipe.optimiser, "recipe.optimiser", **rates)
        optimiser = partial(_optimiser, make)
        lr = None if "lr" in make.keywords else recipe.lr  # it may hide its rate in **options
    return SegmentationModule(
        network,
        dataset.labels.names,
        loss=_loss(recipe, dataset),
        optimizer=optimiser,
        scheduler=scheduler,
        lr=lr,
        encoder_lr=recipe.backbone_lr if has_learnt else 1,
        frozen_levels=recipe.frozen_levels if has_learnt else 0,
        settle_batches=recipe.settle_batches,
        seed=job.seed,
        compile=job.compile,
        cuda_graphs=job.cuda_graphs,
    )


def _optimiser(make: partial[Any], groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    if not isinstance(optimiser := call(make, "recipe.optimiser", groups), torch.optim.Optimizer):
        raise UserError(f"recipe.optimiser is a {type(optimiser).__name__}, not an Optimizer.")
    return optimiser


def _loss(recipe: Recipe, dataset: Dataset) -> SegmentationLoss:
    pixels, own = dataset.pixel_counts(dataset.labelled("train")).sum(0), None
    if not isinstance(recipe.loss, str):
        with torch.random.fork_rng(devices=[]):  # on a twin, since a loss may keep statistics
            _try_loss(_own_loss(recipe.loss, len(dataset.labels)), len(dataset.labels), recipe)
        own = _own_loss(recipe.loss, len(dataset.labels))
    return SegmentationLoss(
        class_weights(pixels, recipe.class_weights),
        recipe.loss_stride,
        recipe.dice,
        recipe.hard_threshold,
        recipe.booster_weight,
        FOCAL_POWER * (recipe.loss == "focal"),
        own,
    )


def _own_loss(config: dict[str, Any], num_classes: int) -> PixelLoss:
    make = prepared(config, "recipe.loss", ignore_index=IGNORE, num_classes=num_classes)
    for name, parameter in signature_of(make.func).parameters.items():
        # A config can give class weights only as a list.
        if isinstance(make.keywords.get(name), list) and "Tensor" in str(parameter.annotation):
            make.keywords[name] = torch.tensor(make.keywords[name], dtype=torch.float32)
    return call(make, "recipe.loss") if isinstance(make.func, type) else make


def _try_loss(loss: PixelLoss, num_classes: int, recipe: Recipe) -> None:
    assert recipe.crop is not None, "set by `complete`"
    size = [cells(side, recipe.loss_stride) for side in recipe.crop]
    logits, target = torch.randn(2, num_classes, *size), torch.randint(num_classes, (2, *size))
    target[:, 0] = IGNORE
    need = f"recipe.loss must take logits (N, C, H, W) and ids (N, H, W), with {IGNORE} to ignore"
    try:
        value = loss(logits.requires_grad_(), target)
    except Exception as error:
        raise UserError(f"{need}. {type(error).__name__}: {first_line(error)}") from error
    if not isinstance(value, torch.Tensor) or value.ndim:
        raise UserError(f"{need}, and give a tensor of one number, such as a mean.")


def _callback(config: dict[str, Any], key: str) -> Any:
    # Lightning's default, "min", would keep the worst IoU.
    defaults = {"mode": "max"} if re.match("val/m?iou", str(config.get("monitor"))) else {}
    try:
        return built(config, key, **defaults)
    except MisconfigurationException as error:
        raise UserError(f"{key} cannot be built: {first_line(error)}") from None


def build_callbacks(job: Job) -> list[Callback]:
    named = {f"callbacks.{name}": config for name, config in job.callbacks.items() if config}
    callbacks = {key: _callback(config, key) for key, config in named.items()}
    callbacks |= {f"callbacks[{i}]": callback for i, callback in enumerate(job.given_callbacks)}
    for key, callback in callbacks.items():
        if isinstance(callback, type):
            raise UserError(f"{key} is a class. Give an instance: {callback.__name__}().")
        if not isinstance(callback, Callback):
            raise UserError(
                f"{key} is a {type(callback).__name__}, not a pytorch_lightning.Callback. "
                "Import Lightning's from pytorch_lightning, not from lightning."
            )
    # A callback of the user's may log any other key.
    if all(type(c).__module__.startswith("pytorch_lightning.") for c in callbacks.values()):
        for key, callback in callbacks.items():
            if (name := getattr(callback, "monitor", None)) and not re.fullmatch(LOGGED, name):
                advice = suggest(name, ["train/loss", "val/loss", "val/miou", "val/iou/CLASS"])
                raise UserError(f"{key} monitors {name}, which is not logged. {advice}")
    return list(callbacks.values())
