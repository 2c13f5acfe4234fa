"""last.ckpt: a Lightning checkpoint that is saved whole or not at all, and checked when read."""

import io
import pickle
import time
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins import TorchCheckpointIO

from braidseg.errors import UserError, first_line, say
from braidseg.files import atomic
from braidseg.run_folder import RunFolder
from braidseg.runs.progress import Diverged, Progress
from braidseg.runs.signals import DeferredSignals
from braidseg.spec import check_format

DOS_FOLDER = 0x10  # among a zip entry's attributes
AGREE_EVERY = 10  # steps between the times that several GPUs may stop


def read_checkpoint(run: RunFolder) -> dict[str, Any] | None:
    if not run.checkpoint.exists():
        return None
    fix = "Put back a copy of it, or delete it to train this run from the start."
    if not _is_whole(run.checkpoint):
        raise UserError(
            f"{run.checkpoint} is damaged: its bytes fail their checksums, so it is not loaded. "
            + fix
        )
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


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own save is not atomic across file systems. `resumed` has been read already."""

    def __init__(self, resumed: dict[str, Any] | None) -> None:
        self.resumed = resumed

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        contents = io.BytesIO()  # torch hides the cause when a write of its own fails
        torch.save(checkpoint, contents)
        try:
            with atomic(Path(path)) as temporary:
                temporary.write_bytes(contents.getbuffer())
        except OSError as error:
            raise UserError(
                f"{path} could not be saved: {first_line(error)}. What was saved before is "
                "whole. Make room, then repeat the command."
            ) from None

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        resumed, self.resumed = self.resumed, None
        return resumed or super().load_checkpoint(path, weights_only=True)


class LastCheckpoint(Checkpoint):
    """Saves after each validation, every so many minutes, and before acting on a signal."""

    def __init__(
        self, run: RunFolder, progress: Progress, minutes: float, signals: DeferredSignals
    ) -> None:
        self.run, self.progress, self.minutes, self.signals = run, progress, minutes, signals
        self._last_saved, self._is_checked = time.monotonic(), False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.signals.listen()  # Lightning has just put its own handler on SIGTERM
        self._last_saved = time.monotonic()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # A checkpoint holds no gradients, and one at a validation's step must hold that validation.
        is_accumulating = (batch_idx + 1) % trainer.accumulate_grad_batches
        validates = trainer.should_stop or (batch_idx + 1) % trainer.val_check_batch == 0  # type: ignore[operator]
        # For GPUs to agree on stopping, each must wait for its step to end.
        are_gpus = trainer.world_size > 1 and pl_module.device.type != "cpu"
        is_early = are_gpus and trainer.global_step % AGREE_EVERY
        if not (is_accumulating or validates or is_early):
            self._between_steps(trainer, time.monotonic() - self._last_saved >= 60 * self.minutes)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._between_steps(trainer, True)

    def _between_steps(self, trainer: Trainer, due: bool) -> None:
        number = max(self.signals.pending, default=0)
        if trainer.world_size > 1:
            shared = torch.tensor([int(number), due], device=trainer.strategy.root_device)
            number, due = trainer.strategy.reduce(shared, reduce_op="max").tolist()
        if due or number:
            self._save(trainer)
        if number:
            if trainer.is_global_zero:
                say(f"Saved at step {self.progress.step}. To go on, repeat the command.")
            self.signals.deliver(number)

    def _save(self, trainer: Trainer) -> None:
        progress, weights = self.progress, trainer.lightning_module.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise Diverged(progress.step)
        now = time.monotonic()
        progress.seconds, self._last_saved = progress.seconds + now - self._last_saved, now
        trainer.save_checkpoint(self.run.checkpoint, weights_only=False)
        if trainer.is_global_zero:
            progress.write_history(self.run)
            self.run.update(step=progress.step, training_seconds=progress.seconds)
            self._say_if_it_cannot_resume()
        trainer.strategy.barrier()

    def _say_if_it_cannot_resume(self) -> None:
        if not self._is_checked:
            self._is_checked = True
            if objects := torch.serialization.get_unsafe_globals_in_checkpoint(self.run.checkpoint):
                say(
                    f"Warning: a callback or scheduler keeps a {objects[0]} in its state. Only "
                    "tensors and plain values are loaded, so this run cannot be resumed."
                )
