"""A run's Lightning loggers."""

import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger

from braidseg.errors import UserError, first_line, say
from braidseg.run_folder import RunFolder
from braidseg.runs.config import Job
from braidseg.targets import built


@contextmanager
def open_loggers(job: Job, run: RunFolder, step: int) -> Iterator[list[Logger]]:
    """`step` is where the run goes on from."""
    with ExitStack() as stack:
        loggers: list[Logger] = []
        if job.logger.wandb:
            loggers.append(stack.enter_context(_wandb(job, run)))
        if job.logger.tensorboard:
            loggers.append(
                TensorBoardLogger(
                    run.path, "tensorboard", "", default_hp_metric=False, purge_step=step
                )
            )
        for key, config in job.logger.others.items():
            loggers.append(built(config, key, save_dir=str(run.path)))
            if not isinstance(loggers[-1], Logger):
                raise UserError(f"{key} is not a logger of pytorch_lightning.")
            loggers[-1].log_hyperparams(job.model_dump(mode="json"))
        yield loggers


@contextmanager
def _wandb(job: Job, run: RunFolder) -> Iterator[WandbLogger]:
    """Lightning leaves a W&B run open, and the sweep's next job would log into it."""
    import wandb

    def start() -> Any:
        return wandb.init(
            project=job.logger.project,
            entity=job.logger.entity,
            id=run.info()["tracking_id"],
            name=run.name,
            group=job.sweep,
            job_type=job.name,
            config=job.model_dump(mode="json"),
            dir=run.path,
            resume="allow",
            mode="offline" if job.logger.offline else None,
            settings=wandb.Settings(console="off", quiet=True),
        )

    try:
        try:
            experiment = start()
        except wandb.Error as error:
            if "deleted" not in str(error).lower():
                raise
            say("Its W&B run was deleted, and W&B never reuses an id. It goes on in a new one.")
            run.update(tracking_id=secrets.token_hex(6))
            experiment = start()
    except wandb.Error as error:
        raise UserError(
            f"W&B did not start: {first_line(error)}\n"
            "Run `wandb login`, or add logger.offline=true."
        ) from None
    # W&B's own step may not go back, and a resumed run does, to its checkpoint.
    experiment.define_metric("*", step_metric="trainer/global_step")
    failed = True
    try:
        yield WandbLogger(save_dir=run.path, experiment=experiment)
        failed = False
    finally:
        experiment.finish(exit_code=int(failed))


class Throughput(Callback):
    """Logs `train/images_per_second`, over all processes, with loading and without validation."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self._since = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._since = time.monotonic()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._since = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        began, self._since = self._since, time.monotonic()
        speed = self.batch_size / (self._since - began)
        # A plain number would be sent to the device, which waits for the step.
        pl_module.log("train/images_per_second", torch.tensor(speed), rank_zero_only=True)
