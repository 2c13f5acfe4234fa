"""A run's own record of its training: the history, the best weights, and why it stopped."""

import csv
import io
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Timer
from torch import Tensor

from braidseg.errors import UserError, say
from braidseg.files import write_text
from braidseg.models.two_strands import TwoStrands
from braidseg.run_folder import RunFolder
from braidseg.runs.config import Recipe
from braidseg.training.late import OneStepLate

HISTORY_EVERY = 10


class Diverged(UserError):
    def __init__(self, step: int) -> None:
        super().__init__(
            f"The loss became NaN or infinite at step {step}. The last good checkpoint is kept. "
            "Try a lower recipe.lr."
        )


@dataclass
class Progress:
    step: int = 0
    history: list[dict[str, float | None]] = field(default_factory=list)
    recent: list[dict[str, float]] = field(default_factory=list)  # losses since the last row
    best_step: int = 0
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    stopped_by: str | None = None  # "steps", "target_miou", "max_time" or "callback"
    seconds: float = 0

    def write_history(self, run: RunFolder) -> None:
        columns = list(dict.fromkeys(key for row in self.history for key in row))
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.history)
        write_text(run.history_file, text.getvalue())


class _Step(NamedTuple):
    names: list[str]  # of its losses
    before: int  # the optimiser's steps
    after: int
    lr: float


class Recorder(Callback):
    """Keeps a `Progress`. It goes after the user's callbacks, to see what they did."""

    def __init__(self, progress: Progress, recipe: Recipe, speaks: bool) -> None:
        self.progress, self.recipe, self.speaks = progress, recipe, speaks
        self._lr, self._late = 0.0, OneStepLate()
        self._validated_weights: dict[str, Tensor] = {}

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._lr = max(group["lr"] for group in trainer.optimizers[0].param_groups)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        progress, losses = self.progress, outputs["losses"]
        note = _Step([*losses], progress.step, trainer.global_step, self._lr)
        self._record(self._late.add(trainer.strategy.reduce(torch.stack([*losses.values()])), note))
        progress.step = trainer.global_step
        if progress.step == self.recipe.total_steps:
            trainer.should_stop = True  # which has Lightning validate, whatever the interval

    def _record(self, arrived: list[tuple[_Step, list[float]]]) -> None:
        for step, values in arrived:
            if not all(map(math.isfinite, values)):
                raise Diverged(step.before + 1)
            self.progress.recent.append(dict(zip(step.names, values, strict=True)))
            if step.after > step.before and step.after % HISTORY_EVERY == 0:
                self._add_row(step.after, step.lr)

    def _add_row(self, step: int, lr: float) -> None:
        if recent := self.progress.recent:
            means = {key: float(np.mean([row[key] for row in recent])) for key in recent[0]}
            self.progress.history.append({"step": step, "lr": lr, **means})
            self.progress.recent = []

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._record(self._late.rest())
        # Only now are they the weights that are scored, if a callback swaps in an average.
        network = pl_module.network
        # A slow strand never changes, and a checkpoint holds a shared tensor only once.
        constant = ("slow.",) if isinstance(network, TwoStrands) else ()
        self._validated_weights = {
            name: tensor.to("cpu", copy=not name.startswith(constant))
            for name, tensor in network.state_dict().items()
        }

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        progress, scores = self.progress, pl_module.scores
        if not math.isfinite(scores["loss"]):
            raise Diverged(progress.step)
        self._add_row(progress.step, self._lr)
        row = progress.history[-1]
        row |= {"val_loss": scores["loss"], "val_miou": scores["miou"]}
        row |= {f"val_iou/{name}": iou for name, iou in scores["iou"].items()}
        score = scores["miou"] if self.recipe.keep == "miou" else -scores["loss"]
        if score >= progress.best_score:
            progress.best_step, progress.best_score = progress.step, score
            progress.best_weights = self._validated_weights
        self._validated_weights = {}
        progress.stopped_by = self._reason_to_stop(trainer, scores["miou"])
        trainer.should_stop = bool(progress.stopped_by)
        if self.speaks and trainer.is_global_zero:
            say(
                f"  step {progress.step}/{self.recipe.total_steps}: loss {row['loss']:.3f}, "
                f"val mIoU {100 * scores['miou']:.1f}"
            )

    def _reason_to_stop(self, trainer: Trainer, miou: float) -> str | None:
        if self.recipe.target_miou is not None and miou >= self.recipe.target_miou:
            return "target_miou"
        if self.progress.step == self.recipe.total_steps:
            return "steps"
        if not trainer.should_stop:
            return None
        timers = (c for c in trainer.callbacks if isinstance(c, Timer))  # type: ignore[attr-defined]
        return "max_time" if any((t.time_remaining() or 0) < 0 for t in timers) else "callback"

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]
    ) -> None:
        self._record(self._late.rest())
        checkpoint["progress"] = vars(self.progress)
        checkpoint["weights"] = pl_module.network.state_dict()  # the same tensors, so no larger
