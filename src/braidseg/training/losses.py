"""Cross-entropy with class weights and hard-pixel mining, Dice, boosters and distillation."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from braidseg.data.teacher import TEMPERATURE
from braidseg.labels import IGNORE
from braidseg.models.layers import Output, cells

MAX_WEIGHT = 10
HARD_AMONG = 16  # at least one in so many pixels counts as hard

PixelLoss = Callable[[Tensor, Tensor], Tensor]  # of logits and targets of one size


def class_weights(class_pixels: np.ndarray, power: float) -> Tensor:
    """Inverse frequency to a power, relative to the median class. Power 0 weighs all alike."""
    median = np.median(class_pixels[class_pixels > 0])
    weights = (median / class_pixels.clip(1)) ** power
    return torch.tensor(weights.clip(max=MAX_WEIGHT), dtype=torch.float32)


def shrink_target(target: Tensor, height: int, width: int, tie: int | Tensor) -> Tensor:
    """The label at the centre of each coarse cell.

    A centre often lies between two pixels. Alternating `tie` between 0 and 1 takes each in
    turn, where one fixed choice would shift every thin object by half a pixel.
    """
    for axis, count in ((1, height), (2, width)):
        if count != target.shape[axis]:
            centres = (2 * torch.arange(count, device=target.device) + 1) * target.shape[axis]
            target = target.index_select(axis, (centres - tie) // (2 * count))
    return target.long()


class SegmentationLoss(nn.Module):
    """With `stride` 1, all logits are upsampled to the labels, as the papers do.

    With a larger one, the main logits go only that far, and boosters stay as they are.
    `focal` is the power of Lin et al.'s focal loss. `pixel_loss` replaces cross-entropy and Dice.
    """

    weights: Tensor

    def __init__(
        self,
        weights: Tensor,
        stride: int = 1,
        dice: float = 0,
        hard_threshold: float | None = None,
        booster_weight: float = 1,
        focal: float = 0,
        pixel_loss: PixelLoss | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("weights", weights, persistent=False)
        self.stride = stride
        self.dice = dice
        self.hard_threshold = hard_threshold
        self.booster_weight = booster_weight
        self.focal = focal
        self.pixel_loss = pixel_loss

    def forward(
        self,
        output: Output,
        target: Tensor,
        step: int | Tensor = 0,
        teacher_probabilities: Tensor | None = None,
    ) -> dict[str, Tensor]:
        size = [cells(side, self.stride) for side in target.shape[1:]]
        with torch.autocast(target.device.type, enabled=False):
            main = self._one(output.logits, target, size, step, self.dice)
            boosters = main.new_zeros(())
            for logits in output.boosters:
                own_size = size if self.stride == 1 else list(logits.shape[2:])
                boosters = boosters + self._one(logits, target, own_size, step, 0)
            total = main + self.booster_weight * boosters
            parts = {"main_loss": main, "booster_loss": boosters}
            if teacher_probabilities is not None:
                parts["teacher_loss"] = self._distilled(output.logits, teacher_probabilities)
                total = total + parts["teacher_loss"]
        return {"loss": total} | parts

    def _distilled(self, logits: Tensor, teacher: Tensor) -> Tensor:
        """Divergence from the teacher's softened probabilities (Hinton et al., 2015).

        A cell weighs as much as the classes that the teacher sees in it, so padding weighs nothing.
        """
        logits = F.interpolate(logits.float().contiguous(), teacher.shape[2:], mode="bilinear")
        weights = torch.einsum("nchw,c->nhw", teacher, self.weights)
        guess = (logits / TEMPERATURE).log_softmax(1)
        divergence = F.kl_div(guess, F.normalize(teacher, p=1), reduction="none").sum(1)
        return TEMPERATURE**2 * (divergence * weights).sum() / weights.sum().clamp(min=1e-6)

    def _one(
        self, logits: Tensor, target: Tensor, size: list[int], step: int | Tensor, dice: float
    ) -> Tensor:
        # Softmax over a handful of channels is several times quicker when they are not innermost.
        logits = logits.float().contiguous()
        if list(logits.shape[2:]) != size:
            logits = F.interpolate(logits, size, mode="bilinear")
        target = shrink_target(target, size[0], size[1], step % 2)
        scored = target != IGNORE
        if self.pixel_loss:  # torch's own give NaN where every pixel is ignored
            return torch.where(scored.any(), self.pixel_loss(logits, target), 0)
        target = target * scored
        log_probabilities = logits.log_softmax(1)
        losses = -log_probabilities.gather(1, target.unsqueeze(1)).squeeze(1)
        weights = self.weights[target] * self._counted(losses.detach(), scored)
        focused = losses * (-losses.neg().expm1()) ** self.focal if self.focal else losses
        loss = (focused * weights).sum() / weights.sum().clamp(min=1e-6)
        if dice:
            loss = loss + dice * _dice(log_probabilities.exp(), (-losses).exp(), target, scored)
        return loss

    def _counted(self, losses: Tensor, scored: Tensor) -> Tensor:
        """Pixels whose true class is less likely than the threshold; at least the worst 1/16."""
        if self.hard_threshold is None:
            return scored
        # How many are scored stays on the device, so it cannot be the length of a list.
        ranked = (losses * scored).flatten().topk(max(1, scored.numel() // HARD_AMONG)).values
        worst = ranked.gather(0, (scored.sum() // HARD_AMONG - 1).clamp(min=0)[None])
        return scored & (losses >= worst.clamp(max=-math.log(self.hard_threshold)))


def _dice(probabilities: Tensor, of_truth: Tensor, target: Tensor, scored: Tensor) -> Tensor:
    """One minus soft Dice over the whole batch, averaged over the classes in it."""
    # A GPU's threads would queue up at one sum for each class, so each row gets its own.
    ids = target.reshape(-1, target.numel() if target.is_cpu else target.shape[2])
    zeros = probabilities.new_zeros(len(ids), probabilities.shape[1])
    overlap = zeros.scatter_add(1, ids, (of_truth * scored).reshape_as(ids)).sum(0)
    true = zeros.scatter_add(1, ids, scored.float().reshape_as(ids)).sum(0)
    predicted = (probabilities * scored.unsqueeze(1)).sum((0, 2, 3))
    present = true > 0
    misses = 1 - 2 * overlap / (true + predicted).clamp(min=1)
    return (misses * present).sum() / present.sum().clamp(min=1)
