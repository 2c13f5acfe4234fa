"""From a job's config to the network, the module and the data that it trains."""

from functools import partial
from pathlib import Path
from typing import Any

import albumentations as A
import torch
from pytorch_lightning import Callback
from torch import nn

from braidseg.data.datamodule import SegmentationDataModule
from braidseg.data.dataset import Dataset
from braidseg.errors import UserError
from braidseg.inference.loading import model_file
from braidseg.models.build import build_network, is_pretrained, without_pretraining
from braidseg.models.layers import Output, as_output
from braidseg.models.weights import start_from
from braidseg.runs.config import Job, Recipe
from braidseg.targets import TARGET, built, call, prepared
from braidseg.training.losses import SegmentationLoss, class_weights
from braidseg.training.module import SegmentationModule
from braidseg.training.optimisers import OPTIMISERS
from braidseg.training.schedules import build_scheduler

FOCAL_POWER = 2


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
    return SegmentationDataModule(
        dataset,
        recipe.batch_size,
        size=job.data.size,
        crop=recipe.crop,
        transform=A.Compose(transforms) if transforms else None,
        stretch=recipe.stretch,
        scales=recipe.scales,
        flip=recipe.flip,
        colour=recipe.colour,
        teacher=job.teacher,
        workers=job.data.workers,
        batches_per_epoch=recipe.total_steps * job.accumulation,
        seed=job.seed,
        **job.data.options.model_dump(),
    )


def build_module(job: Job, dataset: Dataset, network: nn.Module) -> SegmentationModule:
    recipe, has_learnt = job.recipe, is_pretrained(job.model) or bool(job.init)
    if isinstance(recipe.schedule, str):
        steps, warmup = recipe.total_steps, recipe.warmup
        scheduler = partial(build_scheduler, steps=steps, decay=recipe.schedule, warmup=warmup)
    else:
        scheduler = partial(call, prepared(recipe.schedule, "recipe.schedule"), "recipe.schedule")
    rates = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    if isinstance(recipe.optimiser, str):
        optimiser = partial(OPTIMISERS[recipe.optimiser], **rates)
    else:
        make = prepared(recipe.optimiser, "recipe.optimiser", **rates)
        optimiser = partial(call, make, "recipe.optimiser")
    return SegmentationModule(
        network,
        dataset.labels.names,
        loss=_loss(recipe, dataset),
        optimizer=optimiser,
        scheduler=scheduler,
        encoder_lr=recipe.backbone_lr if has_learnt else 1,
        frozen_levels=recipe.frozen_levels * has_learnt,
        seed=job.seed,
    )


def _loss(recipe: Recipe, dataset: Dataset) -> SegmentationLoss:
    pixels, own = dataset.pixel_counts(dataset.labelled("train")).sum(0), None
    if not isinstance(recipe.loss, str):
        known: dict[str, Any] = {"ignore_index": 255, "num_classes": len(dataset.labels)}
        own = prepared(recipe.loss, "recipe.loss", **known)
        own = call(own, "recipe.loss") if isinstance(own.func, type) else own
    return SegmentationLoss(
        class_weights(pixels, recipe.class_weights),
        recipe.loss_stride,
        recipe.dice,
        recipe.hard_threshold,
        recipe.booster_weight,
        FOCAL_POWER * (recipe.loss == "focal"),
        own,
    )


def build_callbacks(job: Job) -> list[Callback]:
    named = {f"callbacks.{name}": config for name, config in job.callbacks.items() if config}
    callbacks = {key: built(config, key) for key, config in named.items()}
    callbacks |= {f"callbacks[{i}]": callback for i, callback in enumerate(job.given_callbacks)}
    for key, callback in callbacks.items():
        if not isinstance(callback, Callback):
            raise UserError(
                f"{key} is a {type(callback).__name__}, not a pytorch_lightning.Callback. "
                "Import Lightning's from pytorch_lightning, not from lightning."
            )
    return list(callbacks.values())
