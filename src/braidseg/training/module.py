"""The LightningModule that trains any network."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from braidseg.errors import UserError
from braidseg.evaluation.scores import Confusion, summarise
from braidseg.inference.hardware import release_freed_memory
from braidseg.inference.upsample import to_labels
from braidseg.labels import LabelSet
from braidseg.models.layers import Normalise, Output, as_output
from braidseg.scaling import resize_labels, size_of
from braidseg.training.convolution import quick_gradients
from braidseg.training.losses import SegmentationLoss
from braidseg.training.optimisers import OptimiserFactory, schedule

HISTORY_EVERY = 10
PREVIEWS = 3


class Diverged(UserError):
    def __init__(self, step: int) -> None:
        super().__init__(
            f"The loss became NaN or infinite at step {step}. The last good checkpoint is kept. "
            "Try a lower recipe.lr."
        )


@dataclass
class Progress:
    """With the weights and the optimiser, all that a run needs to go on."""

    step: int = 0
    history: list[dict[str, float | None]] = field(default_factory=list)
    recent: list[dict[str, float]] = field(default_factory=list)  # losses since the last row
    best_step: int = 0
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    stopped_by: str | None = None  # "steps" or "target_miou"
    seconds: float = 0


@dataclass(frozen=True)
class Plan:
    seed: int
    validations: list[int]  # steps; the last one ends the run
    warmup: int
    keep: str
    target_miou: float | None


class SegmentationModule(LightningModule):
    def __init__(
        self,
        network: nn.Module,
        labels: LabelSet,
        loss: SegmentationLoss,
        make_optimiser: OptimiserFactory,
        plan: Plan,
    ) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.network = network.to(memory_format=torch.channels_last)
        self.labels = labels
        self.loss = loss
        self.make_optimiser = make_optimiser
        self.plan = plan
        self.progress = Progress()
        self.confusion = np.zeros(0)  # of the last validation
        self.previews: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def forward(self, rgb: Tensor) -> Output:
        with quick_gradients(rgb.device):
            return as_output(self.network(self.normalise(rgb)))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.make_optimiser(self.network)

    def validations_left(self) -> list[int]:
        return [step for step in self.plan.validations if step > self.progress.step]

    def steps_to_validation(self) -> range:
        return range(self.progress.step, self.validations_left()[0])

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        step = self.progress.step
        # Dropout then draws the same whether or not the run was resumed.
        seeds = np.random.SeedSequence([self.plan.seed, 2, step, self.global_rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        share = schedule(step, self.plan.validations[-1], self.plan.warmup)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * share

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        rgb, target, *taught = batch
        progress = self.progress
        losses = self.loss(self(rgb), target, progress.step, *taught)
        values = self.trainer.strategy.reduce(torch.stack([*losses.values()]).detach()).tolist()
        if not all(map(math.isfinite, values)):
            raise Diverged(progress.step + 1)
        progress.step += 1
        progress.recent.append(dict(zip(losses, values, strict=True)))
        if progress.step % HISTORY_EVERY == 0 or progress.step in self.plan.validations:
            lr = max(group["lr"] for group in self.trainer.optimizers[0].param_groups)
            means = {key: float(np.mean([row[key] for row in progress.recent])) for key in losses}
            progress.history.append({"step": progress.step, "lr": lr, **means})
            progress.recent = []
        return losses["loss"]

    def on_validation_epoch_start(self) -> None:
        release_freed_memory()
        self.counter, self.val_losses, self.previews = Confusion(len(self.labels)), [], []  # type: ignore[var-annotated]
        if self.trainer.world_size > 1:
            # Unsynchronised BatchNorm drifts apart, and it is the first process's that is saved.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        if not batch:
            return
        rgb, truth = batch["rgb"], batch["labels"][0].cpu().numpy()
        output, size = self(rgb), (rgb.shape[1], rgb.shape[2])
        # As in training, the loss is at the network's scale: a large photo's logits would not fit.
        target = resize_labels(truth, size)
        losses = self.loss(output, torch.from_numpy(target)[None].to(self.device))
        self.val_losses.append(losses["main_loss"].item())
        logits = output.logits[0].permute(1, 2, 0).float().cpu().numpy()
        self.counter.add(truth, to_labels(logits, size_of(truth)))
        if batch_idx % math.ceil(self.trainer.num_val_batches[0] / PREVIEWS) == 0:
            self.previews.append((rgb[0].cpu().numpy(), target, to_labels(logits, size)))

    def on_validation_epoch_end(self) -> None:
        progress = self.progress
        self.confusion = self._sum(torch.from_numpy(self.counter.counts))
        total, images = self._sum(torch.tensor([float(sum(self.val_losses)), len(self.val_losses)]))
        loss, scores = float(total / images), summarise(self.confusion, self.labels)
        if not math.isfinite(loss):
            raise Diverged(progress.step)
        progress.history[-1] |= {"val_loss": loss, "val_miou": scores["miou"]}
        progress.history[-1] |= {f"val_iou/{name}": iou for name, iou in scores["iou"].items()}

        score = scores["miou"] if self.plan.keep == "miou" else -loss
        if score >= progress.best_score:
            weights = {k: v.to("cpu", copy=True) for k, v in self.network.state_dict().items()}
            progress.best_step, progress.best_score, progress.best_weights = (
                progress.step,
                score,
                weights,
            )
        if self.plan.target_miou is not None and scores["miou"] >= self.plan.target_miou:
            progress.stopped_by = "target_miou"
            self.trainer.should_stop = True
        elif not self.validations_left():
            progress.stopped_by = "steps"

    def _sum(self, values: Tensor) -> np.ndarray:
        return self.trainer.strategy.reduce(values.to(self.device), reduce_op="sum").cpu().numpy()
