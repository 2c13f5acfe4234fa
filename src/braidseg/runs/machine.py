"""The `trainer.*` keys, and the processes that a job runs in."""

import inspect
import os
from typing import Any

import torch

from braidseg.errors import UserError, suggest
from braidseg.inference.hardware import has_bf16

# Trainer arguments that would work against the recipe, and what to use in their place.
RESERVED = {
    **dict.fromkeys(
        ["max_steps", "min_steps", "max_epochs", "min_epochs", "max_time", "fast_dev_run"],
        "recipe.steps",
    ),
    **dict.fromkeys(["limit_train_batches", "overfit_batches"], "recipe.steps"),
    **dict.fromkeys(
        [
            "val_check_interval",
            "check_val_every_n_epoch",
            "limit_val_batches",
            "num_sanity_val_steps",
        ],
        "recipe.val_every",
    ),
    **dict.fromkeys(["accumulate_grad_batches", "use_distributed_sampler"], "recipe.batch_size"),
    **dict.fromkeys(["logger", "callbacks", "plugins"], "logger"),
    **dict.fromkeys(
        ["enable_checkpointing", "reload_dataloaders_every_n_epochs"], "checkpoint_minutes"
    ),
    "default_root_dir": "out",
}


def choose_hardware(trainer: dict[str, Any]) -> dict[str, Any]:
    """Replaces each `auto`, so that a run records what it really used."""
    if unusual := trainer.keys() - {"accelerator", "devices", "num_nodes", "precision"}:
        _check_keys(unusual)
    accelerator, devices = trainer["accelerator"], trainer["devices"]
    if accelerator == "auto":
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    if accelerator == "gpu":
        accelerator = "mps" if torch.backends.mps.is_available() else "cuda"
    if accelerator == "cuda" and not torch.cuda.is_available():
        raise UserError(f"trainer.accelerator={trainer['accelerator']}: PyTorch sees no GPU here.")
    if devices in ("auto", -1):
        devices = torch.cuda.device_count() if accelerator == "cuda" else 1
    if not (devices and isinstance(devices, list)) and not _is_count(devices):
        raise UserError(f"trainer.devices={devices}: give a number, a list of GPUs, or auto.")
    if not _is_count(trainer["num_nodes"]):
        raise UserError(f"trainer.num_nodes={trainer['num_nodes']}: give a number from 1.")

    precision = str(trainer["precision"])
    if precision == "auto":
        precision = "bf16" if has_bf16(accelerator) else "16" if accelerator == "cuda" else "32"
    precision = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(precision, precision)
    if precision not in ("32-true", "16-mixed", "bf16-mixed"):
        raise UserError(f"trainer.precision={precision}: choose auto, 32, 16-mixed or bf16-mixed.")
    return trainer | {"accelerator": accelerator, "devices": devices, "precision": precision}


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 1


def _check_keys(keys: set[str]) -> None:
    from pytorch_lightning import Trainer

    known = [f"trainer.{name}" for name in inspect.signature(Trainer).parameters]
    for key in sorted(keys):
        if key in RESERVED:
            raise UserError(f"trainer.{key} is set by braidseg. See {RESERVED[key]} instead.")
        if f"trainer.{key}" not in known:
            raise UserError(f"There is no key trainer.{key}. {suggest(f'trainer.{key}', known)}")


def outside_launcher() -> str | None:
    """Who has started this job's processes already, if anyone."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return "torchrun"
    is_srun = "SLURM_PROCID" in os.environ and os.environ.get("SLURM_JOB_NAME") not in (
        "bash",
        "interactive",
    )
    return "slurm" if is_srun and int(os.environ.get("SLURM_NTASKS", 1)) > 1 else None


def is_first_process() -> bool:
    """The one that writes the run folder."""
    launcher = outside_launcher()
    names = {"torchrun": ["RANK"], "slurm": ["SLURM_PROCID"], None: ["LOCAL_RANK", "NODE_RANK"]}
    return all(int(os.environ.get(name, 0)) == 0 for name in names[launcher])
