"""Builds a job's objects and trains it, from its checkpoint if it has one."""

import logging
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins import TorchSyncBatchNorm, environments
from torch import nn

from braidseg.data.datamodule import SegmentationData, TrainingStream
from braidseg.data.dataset import DataChanged, Dataset
from braidseg.data.teacher import teacher_answers
from braidseg.data.transforms import Augmentation
from braidseg.errors import UserError, first_line
from braidseg.inference.hardware import keep_freed_memory, usable_cores
from braidseg.inference.loading import model_file
from braidseg.models import Braid
from braidseg.models.build import build_network, without_pretraining
from braidseg.models.layers import Output, as_output
from braidseg.models.weights import start_from
from braidseg.run_folder import RunFolder
from braidseg.runs.checkpoints import Checkpoints, read_checkpoint
from braidseg.runs.config import Job
from braidseg.runs.machine import is_first_process, outside_launcher
from braidseg.runs.signals import DeferredSignals
from braidseg.training.losses import SegmentationLoss, class_weights
from braidseg.training.module import Plan, Progress, SegmentationModule
from braidseg.training.optimisers import build_optimiser
from braidseg.training.progress_bar import ProgressBar


def new_network(job: Job, dataset: Dataset, trust_code: bool) -> nn.Module:
    """The network as it is before step 1."""
    torch.manual_seed(job.seed)
    architecture = without_pretraining(job.model) if job.init else job.model
    network = build_network(architecture, len(dataset.labels), trust_code)
    if job.init:
        start_from(network, dataset.labels.names, model_file(Path(job.init)))
    _check_output(network, job, len(dataset.labels))
    return network


def _check_output(network: nn.Module, job: Job, num_classes: int) -> None:
    output: object = None
    if isinstance(network, nn.Module):
        with torch.no_grad():
            output = as_output(network.eval()(torch.zeros(1, 3, *(job.recipe.crop or ()))))
    if not isinstance(output, Output) or output.logits.shape[:-2] != (1, num_classes):
        raise UserError(
            f"{job.model['_target_']} must be an nn.Module that returns logits of shape "
            f"(batch, {num_classes}, height, width), bare or in a braidseg.models.Output."
        )
    network.train()


def build(
    job: Job, dataset: Dataset, network: nn.Module
) -> tuple[SegmentationModule, SegmentationData]:
    recipe, labels = job.recipe, dataset.labels
    assert recipe.crop is not None and recipe.flip is not None, "set by `complete`"
    pixels = dataset.pixel_counts(dataset.labelled("train")).sum(0)
    loss = SegmentationLoss(
        class_weights(pixels, recipe.class_weights),
        recipe.loss_stride,
        recipe.dice,
        recipe.hard_threshold,
        recipe.booster_weight,
    )
    is_pretrained = bool(job.model.get("pretrained") or job.init)
    if is_pretrained and recipe.frozen_levels and isinstance(network, Braid):
        network.backbone.freeze(recipe.frozen_levels)
    optimiser = partial(
        build_optimiser,
        num_classes=len(labels),
        name=recipe.optimiser,
        lr=recipe.lr,
        weight_decay=recipe.weight_decay,
        backbone_lr=recipe.backbone_lr if is_pretrained else 1,
    )
    warmup = min(recipe.warmup, recipe.total_steps // 10)
    plan = Plan(job.seed, recipe.validations(), warmup, recipe.keep, recipe.target_miou)
    module = SegmentationModule(network, labels, loss, optimiser, plan)

    augment = Augmentation(
        job.input_size,
        recipe.crop,
        recipe.scales,
        recipe.flip,
        recipe.colour,
    )
    workers = job.data.workers
    if workers is None:  # on a CPU, the network already has every core
        on_cpu = job.trainer["accelerator"] == "cpu"
        workers = (
            0 if on_cpu else min(8, usable_cores() * job.trainer["num_nodes"] // job.processes)
        )
    stream = TrainingStream(dataset, augment, job.seed)
    if job.teacher:  # a short run may draw only a part of long footage
        drawn = set(map(stream.sample_at, range(recipe.total_steps * recipe.batch_size)))
        stream.answers = teacher_answers(Path(job.teacher), dataset, drawn)
    return module, SegmentationData(stream, recipe.batch_size, workers, module.steps_to_validation)


def fit(run: RunFolder, job: Job, dataset: Dataset, trust_code: bool) -> Progress:
    keep_freed_memory()
    checkpoint = read_checkpoint(run)
    if checkpoint:
        network = build_network(without_pretraining(job.model), len(dataset.labels), trust_code)
        network.load_state_dict(checkpoint.pop("weights"))
    else:
        network = new_network(job, dataset, trust_code)
    module, data = build(job, dataset, network)
    if checkpoint:
        module.progress = Progress(**checkpoint.pop("progress"))
    if module.progress.stopped_by:
        return module.progress

    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        warnings.filterwarnings("ignore", "Grad strides do not match")
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        callbacks: list[Callback] = []
        if is_first_process() and job.logger.name != "none":
            from braidseg.runs.tracking import tracking

            callbacks.append(stack.enter_context(tracking(module, job, run)))
        if is_first_process() and job.trainer.get("enable_progress_bar", True):
            callbacks.append(ProgressBar(job.name, module))
        signals = stack.enter_context(DeferredSignals())
        callbacks.append(Checkpoints(run, module, checkpoint, job.checkpoint_minutes, signals))
        del checkpoint
        try:
            _trainer(job, run, callbacks, len(module.validations_left())).fit(module, data)
        except DataChanged as error:  # from a loader's worker, it comes wrapped in a traceback
            raise DataChanged(str(error).rpartition("DataChanged: ")[2].strip()) from None
        for number in set(signals.pending):
            signals.deliver(number)
    return module.progress


class SyncBatchNormWithActivations(TorchSyncBatchNorm):
    """timm keeps activations inside its BatchNorm layers, and torch's conversion drops them."""

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(model)


def _trainer(job: Job, run: RunFolder, callbacks: list[Callback], epochs: int) -> Trainer:
    on_gpus = job.trainer["accelerator"] == "cuda"
    defaults: dict[str, Any] = {"enable_model_summary": False}
    if job.processes > 1:
        defaults |= {"strategy": "ddp", "sync_batchnorm": on_gpus}
    environment = {
        "torchrun": environments.TorchElasticEnvironment,
        # Requeueing is the launcher's job; Lightning's would save a checkpoint of its own.
        "slurm": partial(environments.SLURMEnvironment, auto_requeue=False),
        None: environments.LightningEnvironment,
    }[outside_launcher()]
    options: dict[str, Any] = defaults | job.trainer | {"enable_progress_bar": False}
    plugins = [environment()]  # type: ignore[operator]
    if options.get("sync_batchnorm"):
        plugins.append(SyncBatchNormWithActivations())
    try:
        return Trainer(
            **options,
            plugins=plugins,
            callbacks=callbacks,
            max_epochs=epochs,
            reload_dataloaders_every_n_epochs=1,
            use_distributed_sampler=False,
            num_sanity_val_steps=0,
            enable_checkpointing=False,
            logger=False,
            default_root_dir=run.path,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"Lightning refuses trainer.*: {first_line(error)}") from None
