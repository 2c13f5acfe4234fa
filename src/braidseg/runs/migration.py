"""Brings the config and the checkpoint of a run in format 1 up to date, in memory."""

from collections import defaultdict
from typing import Any

import pytorch_lightning
from pytorch_lightning import Trainer
from torch import nn

from braidseg.data.datamodule import SegmentationDataModule
from braidseg.models.multipath import OffsetField
from braidseg.runs.config import Job
from braidseg.spec import FORMAT_VERSION, IMAGENET
from braidseg.targets import TARGET
from braidseg.training.module import SegmentationModule
from braidseg.training.optimisers import NARROW, OFFSET_LR


def config_from_format_1(config: dict[str, Any]) -> dict[str, Any]:
    """It named one logger, and froze only a braid network's encoder."""
    logger = dict(config.get("logger", {}))
    if (name := logger.pop("name", "none")) != "none":
        logger[name] = True
    is_braid = config.get("model", {}).get(TARGET) == "braidseg.models.Braid"
    frozen = {} if is_braid else {"frozen_levels": 0}
    return config | {"logger": logger, "recipe": config.get("recipe", {}) | frozen}


def checkpoint_from_format_1(
    old: dict[str, Any], job: Job, module: SegmentationModule, trainer: Trainer
) -> dict[str, Any]:
    """It held the network's weights, the optimiser and our progress, and nothing of Lightning's."""
    step = old["progress"]["step"]
    optimiser = module.build_optimiser()
    assert module.make_scheduler is not None
    scheduler = module.make_scheduler(optimiser)
    for number, parameter in enumerate(_in_old_order(module, job)):
        if state := old["optimiser"]["state"].get(number):
            optimiser.state[parameter] = state
    for group, share in zip(optimiser.param_groups, scheduler.lr_lambdas, strict=True):
        group["lr"] = group["initial_lr"] * share(step)
    return {
        "format_version": FORMAT_VERSION,
        "pytorch-lightning_version": pytorch_lightning.__version__,
        "normalisation": IMAGENET,
        "state_dict": {f"network.{name}": tensor for name, tensor in old["weights"].items()},
        "optimizer_states": [optimiser.state_dict()],
        "lr_schedulers": [scheduler.state_dict() | {"last_epoch": step}],
        "loops": {"fit_loop": _loop_after(step, trainer)},
        SegmentationDataModule.__qualname__: {"crops": step * job.recipe.batch_size},
    } | ({"native_amp_scaling_state": old["loss_scaler"]} if old["loss_scaler"] else {})


def _in_old_order(module: SegmentationModule, job: Job) -> list[nn.Parameter]:
    """The optimiser numbered them by groups, which it made from layers' names and shapes."""
    is_pretrained = job.model.get("pretrained") or job.init
    groups = defaultdict(list)
    for name, layer in module.network.named_modules():
        share = job.recipe.backbone_lr if is_pretrained and name.startswith("backbone") else 1
        if job.recipe.optimiser == "muon" and isinstance(layer, OffsetField):
            share = OFFSET_LR
        is_plain = type(layer) in (nn.Conv2d, nn.Linear) and layer.bias is not None
        is_classifier = is_plain and len(layer.get_parameter("weight")) == len(module.labels)
        for parameter in layer.parameters(recurse=False):
            is_matrix = parameter.ndim > 1
            fallback = not is_matrix or min(parameter.shape[:2]) < NARROW or is_classifier
            groups[share, is_matrix, fallback].append(parameter)
    return [parameter for group in groups.values() for parameter in group]


def _loop_after(step: int, trainer: Trainer) -> dict[str, Any]:
    """Lightning's counters, as they stand in the first epoch once that step is complete."""
    loop = trainer.fit_loop.state_dict()
    optimisation = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]
    counters = (loop["epoch_loop.batch_progress"], loop["epoch_loop.scheduler_progress"])
    for span in ("total", "current"):
        loop["epoch_progress"][span] |= {"ready": 1, "started": 1}
        for counter in (*counters, *optimisation.values()):
            counter[span] = dict.fromkeys(counter[span], step)
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = step
    return loop
