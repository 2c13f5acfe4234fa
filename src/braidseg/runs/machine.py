"""The `trainer.*` keys, and the processes that a job runs in."""

import inspect
import os
from typing import Any

import torch

from braidseg.errors import UserError, suggest
from braidseg.inference.devices import check_kernels, present_device
from braidseg.inference.hardware import has_bf16

# Trainer arguments that would work against the recipe, and what to use in their place.
RESERVED = {
    **dict.fromkeys(
        ["max_steps", "min_steps", "max_epochs", "min_epochs"],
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
    "use_distributed_sampler": "recipe.batch_size",
    "logger": "logger",
    **dict.fromkeys(["callbacks", "plugins"], "callbacks"),
    **dict.fromkeys(
        ["enable_checkpointing", "reload_dataloaders_every_n_epochs"], "checkpoint_minutes"
    ),
    "default_root_dir": "out",
}
SPECIAL_STEPS = 2**32 - 16  # Slurm numbers its batch and interactive steps from the top


def choose_hardware(trainer: dict[str, Any]) -> dict[str, Any]:
    """Replaces each `auto` but precision's, so that a run can go on with another CPU or GPU."""
    if unusual := trainer.keys() - {"accelerator", "devices", "num_nodes", "precision"}:
        _check_keys(unusual)
    accelerator, devices = trainer["accelerator"], trainer["devices"]
    if accelerator == "auto":
        accelerator = present_device()
    if accelerator == "gpu":
        accelerator = "mps" if torch.backends.mps.is_available() else "cuda"
    check_accelerator(accelerator)
    if devices in ("auto", -1):
        devices = torch.cuda.device_count() if accelerator == "cuda" else 1
    if not (devices and isinstance(devices, list)) and not _is_count(devices):
        raise UserError(f"trainer.devices={devices}: give a number, a list of GPUs, or auto.")
    if not _is_count(trainer["num_nodes"]):
        raise UserError(f"trainer.num_nodes={trainer['num_nodes']}: give a number from 1.")
    if not _is_count(batches := trainer.get("accumulate_grad_batches", 1)):
        raise UserError(f"trainer.accumulate_grad_batches={batches}: give a number from 1.")
    layout = {"devices": devices, "num_nodes": trainer["num_nodes"]}
    if trainer["devices"] in ("auto", -1) or layout == {"devices": 1, "num_nodes": 1}:
        layout = _launched() or layout
    check_launcher(trainer | layout)

    precision = str(trainer["precision"])
    precision = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(precision, precision)
    if precision not in ("auto", "32-true", "16-mixed", "bf16-mixed"):
        raise UserError(f"trainer.precision={precision}: choose auto, 32, 16-mixed or bf16-mixed.")
    return trainer | {"accelerator": accelerator, "precision": precision} | layout


def check_accelerator(accelerator: str) -> None:
    if accelerator in ("cuda", "mps") and not getattr(torch, accelerator).is_available():
        raise UserError(
            f"trainer.accelerator={accelerator}: PyTorch sees no GPU of that kind here."
        )
    try:
        check_kernels(accelerator)
    except UserError as error:
        raise UserError(f"{error} Or set trainer.accelerator=cpu.") from None


def precision_here(trainer: dict[str, Any]) -> str:
    if trainer["precision"] != "auto":
        return trainer["precision"]
    if has_bf16(trainer["accelerator"]):
        return "bf16-mixed"
    return "16-mixed" if trainer["accelerator"] == "cuda" else "32-true"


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
    # A batch script and an interactive shell have Slurm's variables too, but are no job step.
    step = os.environ.get("SLURM_STEP_ID", os.environ.get("SLURM_STEPID", ""))
    is_step = step.isdecimal() and int(step) < SPECIAL_STEPS
    return "slurm" if is_step and _slurm_number("NUM_TASKS", "NTASKS") > 1 else None


def _slurm_number(of_step: str, of_job: str) -> int:
    return int(os.environ.get(f"SLURM_STEP_{of_step}", os.environ.get(f"SLURM_{of_job}", 1)))


def _launched() -> dict[str, int] | None:
    """How the launcher has laid the processes out."""
    if not (launcher := outside_launcher()):
        return None
    if launcher == "torchrun":
        processes = int(os.environ["WORLD_SIZE"])
        nodes = processes // int(os.environ["LOCAL_WORLD_SIZE"])
    else:
        processes, nodes = (
            _slurm_number("NUM_TASKS", "NTASKS"),
            _slurm_number("NUM_NODES", "NNODES"),
        )
    return {"devices": processes // nodes, "num_nodes": nodes}


def check_launcher(trainer: dict[str, Any]) -> None:
    """Otherwise processes would wait for others that never come, or each train a copy."""
    devices = trainer["devices"] if isinstance(trainer["devices"], int) else len(trainer["devices"])
    wanted = {"devices": devices, "num_nodes": trainer["num_nodes"]}
    if (launched := _launched()) and launched != wanted:
        raise UserError(
            "{launcher} has started {devices} processes on each of {num_nodes} nodes, but this run "
            "has trainer.devices={0} trainer.num_nodes={1}. Make them agree.".format(
                *wanted.values(), launcher=outside_launcher(), **launched
            )
        )


def is_first_process(processes: int) -> bool:
    """The one that writes the run folder."""
    names = {"torchrun": ["RANK"], "slurm": ["SLURM_PROCID"], None: ["LOCAL_RANK", "NODE_RANK"]}
    ranks = (int(os.environ.get(name, 0)) for name in names[outside_launcher()])
    return processes == 1 or not any(ranks)


def cluster_environment() -> Any:
    """Left to look for itself, Lightning would take a batch script for srun."""
    from pytorch_lightning.plugins import environments

    if outside_launcher() == "slurm":
        # Requeueing is the launcher's job; Lightning's would save a checkpoint of its own.
        return environments.SLURMEnvironment(auto_requeue=False)
    if outside_launcher():
        return environments.TorchElasticEnvironment()
    return environments.LightningEnvironment()
