"""Trains a job with a Lightning Trainer, from its checkpoint if it has one."""

import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ProgressBar, TQDMProgressBar

from braidseg.data.datamodule import SegmentationDataModule
from braidseg.data.dataset import Dataset
from braidseg.errors import UserError, first_line
from braidseg.inference.devices import using
from braidseg.inference.hardware import keep_freed_memory
from braidseg.models.build import build_network, without_pretraining
from braidseg.run_folder import RunFolder
from braidseg.runs.assembly import build_callbacks, build_data, build_module, new_network
from braidseg.runs.checkpoints import AtomicCheckpoints, LastCheckpoint, read_checkpoint
from braidseg.runs.config import Job
from braidseg.runs.kernel_search import KernelSearch
from braidseg.runs.loggers import Throughput, open_loggers
from braidseg.runs.machine import cluster_environment, is_first_process, precision_here
from braidseg.runs.migration import checkpoint_from_format_1
from braidseg.runs.progress import HISTORY_EVERY, Progress, Recorder
from braidseg.runs.signals import DeferredSignals
from braidseg.spec import IMAGENET, ModelSpec
from braidseg.targets import call, prepared, signature_of
from braidseg.training.module import SegmentationModule
from braidseg.training.previews import Previews


def rehearse(job: Job, dataset: Dataset) -> None:
    """Builds every part, so that a mistake in one leaves no run folder behind."""
    module, data = build_module(job, dataset, new_network(job, dataset)), build_data(job, dataset)
    module.adopt(data)
    assert module.make_scheduler is not None
    module.make_scheduler(module.build_optimiser())
    with tempfile.TemporaryDirectory() as scratch, _quietly():
        _trainer(job, Path(scratch), build_callbacks(job), logger=False)
    for key, config in job.logger.others.items():  # building one may start a run on a server
        call(partial(signature_of(prepared(config, key, save_dir="")).bind), key)
    data.stream[0]


def fast_dev_run(job: Job, dataset: Dataset, scratch: Path) -> None:
    module, data = build_module(job, dataset, new_network(job, dataset)), build_data(job, dataset)
    with _quietly(), using(job.trainer["accelerator"]):
        trainer = _trainer(job, scratch, build_callbacks(job), enable_checkpointing=True)
        _fit(trainer, module, data, None)


def fit(run: RunFolder, job: Job, dataset: Dataset) -> tuple[Progress, ModelSpec]:
    keep_freed_memory()
    checkpoint = read_checkpoint(run)
    if checkpoint:
        network = build_network(without_pretraining(job.model), len(dataset.labels), True)
        network.normalisation = checkpoint.get("normalisation", IMAGENET)
    else:
        network = new_network(job, dataset)
    module, data = build_module(job, dataset, network), build_data(job, dataset)
    module.adopt(data)
    progress = Progress(**checkpoint["progress"]) if checkpoint else Progress()
    if progress.stopped_by:
        return progress, module.spec()

    tracking: Any = (
        open_loggers(job, run, progress.step)
        if is_first_process(job.processes)
        else nullcontext([])
    )
    with _quietly(), tracking as loggers, DeferredSignals() as signals:
        callbacks = build_callbacks(job)
        if job.logger.is_on:  # in every process, since all must make the same calls
            callbacks += [Throughput(job.recipe.batch_size), Previews()]
        if loggers and not any(isinstance(c, LearningRateMonitor) for c in callbacks):
            callbacks.append(LearningRateMonitor("step"))
        speaks = job.trainer.get("enable_progress_bar", True) and not _shows_bar(job, callbacks)
        callbacks.append(Recorder(progress, job.recipe, speaks))
        callbacks.append(LastCheckpoint(run, progress, job.checkpoint_minutes, signals))
        saving = AtomicCheckpoints(checkpoint)
        trainer = _trainer(job, run.path, callbacks, [saving], logger=loggers or False)
        if checkpoint and checkpoint["format_version"] == 1:
            saving.resumed = checkpoint_from_format_1(checkpoint, job, module, trainer)
        resumed_from = run.checkpoint if checkpoint else None
        del checkpoint
        _fit(trainer, module, data, resumed_from)
        for number in set(signals.pending):
            signals.deliver(number)
    if not progress.best_weights:
        raise UserError("A callback ended the run before its first validation.")
    progress.stopped_by = progress.stopped_by or "callback"
    return progress, module.spec()


def _fit(
    trainer: Trainer, module: SegmentationModule, data: SegmentationDataModule, resume: Path | None
) -> None:
    try:
        trainer.fit(module, data, ckpt_path=resume)
    except SystemExit as error:  # what Lightning makes of a KeyboardInterrupt
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses this: {first_line(error)}") from None
    except UserError as error:
        if str(error).startswith("Caught "):  # a loader's worker wraps it in a traceback
            raise UserError(str(error).strip().splitlines()[-1].partition(": ")[2]) from None
        raise


@contextmanager
def _quietly() -> Iterator[None]:
    """Without Lightning's banners, or the warnings that a user can do nothing about."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The '.*' does not have many workers")
            warnings.filterwarnings("ignore", "Grad strides do not match")  # DDP, channels-last
            warnings.filterwarnings("ignore", ".*LeafSpec")  # torch, to Lightning
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _shows_bar(job: Job, callbacks: list[Callback]) -> bool:
    is_watched = sys.stdout.isatty() or (
        "ipykernel" in sys.modules
        and "IPython" in sys.modules
        and bool(sys.modules["IPython"].get_ipython())
    )
    is_wanted = is_watched or any(isinstance(callback, ProgressBar) for callback in callbacks)
    return job.trainer.get("enable_progress_bar", True) and is_wanted


def _trainer(
    job: Job, folder: Path, callbacks: list[Callback], plugins: list[Any] | None = None, **more: Any
) -> Trainer:
    steps, shows_bar = job.recipe.total_steps, _shows_bar(job, callbacks)
    if shows_bar and not any(isinstance(callback, ProgressBar) for callback in callbacks):
        callbacks = [*callbacks, TQDMProgressBar()]
    options: dict[str, Any] = {
        "enable_model_summary": False,
        "log_every_n_steps": min(HISTORY_EVERY, steps),
    }
    if job.processes > 1:
        options |= {"strategy": "ddp", "sync_batchnorm": job.trainer["accelerator"] == "cuda"}
    is_left_to_us = not {"benchmark", "deterministic"} & job.trainer.keys()
    if job.trainer["accelerator"] == "cuda" and is_left_to_us:
        callbacks = [*callbacks, KernelSearch()]
    options |= job.trainer | {"precision": precision_here(job.trainer)} | more
    options["enable_progress_bar"] = shows_bar
    try:
        return Trainer(
            **options,
            plugins=[cluster_environment(), *(plugins or [])],
            callbacks=callbacks,
            max_epochs=1,
            max_steps=steps,
            val_check_interval=job.recipe.steps_between_validations * job.accumulation,
            check_val_every_n_epoch=None,  # or callbacks would take an interval of 1 for an epoch
            num_sanity_val_steps=0,
            default_root_dir=folder,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"Lightning refuses trainer.*: {first_line(error)}") from None
