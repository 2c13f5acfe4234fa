"""Saving and restoring last.ckpt.

Lightning's own checkpoints restart the epoch when resumed, go stale when they watch a metric,
and are not atomic across file systems.
"""

import csv
import io
import pickle
import time
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from braidseg.errors import UserError, first_line, say
from braidseg.files import atomic, write_text
from braidseg.run_folder import RunFolder
from braidseg.runs.signals import DeferredSignals
from braidseg.spec import FORMAT_VERSION, check_format
from braidseg.training.module import Diverged, Progress, SegmentationModule

DOS_FOLDER = 0x10  # among a zip entry's attributes


def read_checkpoint(run: RunFolder) -> dict[str, Any] | None:
    if not run.checkpoint.exists():
        return None
    fix = "Put back a copy of it, or delete it to train this run from the start."
    if not _is_whole(run.checkpoint):
        raise UserError(f"{run.checkpoint} is damaged: its bytes fail their checksums. {fix}")
    try:
        checkpoint = torch.load(run.checkpoint, "cpu", weights_only=True)
        check_format(checkpoint, run.checkpoint)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, OSError):
        raise UserError(
            f"{run.checkpoint} is damaged, or holds more than weights and numbers, so it is "
            f"not loaded. {fix}"
        ) from None
    return checkpoint


def _is_whole(checkpoint: Path) -> bool:
    """A torch file is a zip with a CRC for each tensor, which torch writes but never checks."""
    with checkpoint.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            # No CRC covers this flag, and torch would leave such a tensor's memory unfilled.
            folders = any(entry.external_attr & DOS_FOLDER for entry in archive.infolist())
            return not folders and archive.testzip() is None
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError, OSError):
            return False


def write_history(run: RunFolder, progress: Progress) -> None:
    columns = list(dict.fromkeys(key for row in progress.history for key in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(progress.history)
    write_text(run.history_file, text.getvalue())


class Checkpoints(Callback):
    """Saves after each validation, every so many minutes, and before acting on a signal."""

    def __init__(
        self,
        run: RunFolder,
        module: SegmentationModule,
        resumed: dict[str, Any] | None,
        minutes: float,
        signals: DeferredSignals,
    ) -> None:
        self.run, self.module, self.resumed = run, module, resumed
        self.minutes, self.signals = minutes, signals
        self.last_saved = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.signals.listen()  # Lightning has just put its own handler on SIGTERM
        if self.resumed:
            trainer.optimizers[0].load_state_dict(self.resumed["optimiser"])
            trainer.precision_plugin.load_state_dict(self.resumed["loss_scaler"])
            self.resumed = None
        self.last_saved = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # A checkpoint at a validation's step must hold that validation.
        if self.module.progress.step not in self.module.plan.validations:
            self._between_steps(trainer, time.monotonic() - self.last_saved >= 60 * self.minutes)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._between_steps(trainer, True)

    def _between_steps(self, trainer: Trainer, due: bool) -> None:
        number = max(self.signals.pending, default=0)
        if trainer.world_size > 1:
            shared = torch.tensor(int(number), device=self.module.device)
            number = int(trainer.strategy.reduce(shared, reduce_op="max"))
        if (due or number) and trainer.is_global_zero:
            self._save(trainer)
        if number:
            trainer.strategy.barrier()
            if trainer.is_global_zero:
                say(f"Saved at step {self.module.progress.step}. To go on, repeat the command.")
            self.signals.deliver(number)

    def _save(self, trainer: Trainer) -> None:
        progress, weights = self.module.progress, self.module.network.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise Diverged(progress.step)
        now = time.monotonic()
        progress.seconds, self.last_saved = progress.seconds + now - self.last_saved, now
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "weights": weights,
            "optimiser": trainer.optimizers[0].state_dict(),
            "loss_scaler": trainer.precision_plugin.state_dict(),
            "progress": vars(progress),
        }
        contents = io.BytesIO()  # torch hides the cause when a write of its own fails
        torch.save(checkpoint, contents)
        try:
            with atomic(self.run.checkpoint) as temporary:
                temporary.write_bytes(contents.getbuffer())
        except OSError as error:
            raise UserError(
                f"{self.run.checkpoint} could not be saved: {first_line(error)}. What was saved "
                "before is whole. Make room, then repeat the command."
            ) from None
        write_history(self.run, progress)
        self.run.update(step=progress.step, training_seconds=progress.seconds)
