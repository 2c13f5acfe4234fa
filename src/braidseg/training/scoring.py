"""The half of the LightningModule that runs a network: to validate, test and predict."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric

from braidseg.errors import UserError
from braidseg.evaluation.scores import ConfusionMatrix, summarise
from braidseg.inference.hardware import release_freed_memory
from braidseg.inference.tensor_labels import tensor_labels
from braidseg.labels import LabelSet
from braidseg.models import parts
from braidseg.models.layers import Normalise, Output, as_output
from braidseg.scaling import Size
from braidseg.training.convolution import quick_gradients
from braidseg.training.losses import SegmentationLoss, shrink_target
from braidseg.training.slow_context import SlowContext

Batch = dict[str, Any]


class ScoringModule(LightningModule):
    """`SegmentationModule` describes its batches and what it logs."""

    def __init__(self, network: nn.Module, classes: Sequence[str], loss: SegmentationLoss) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.normalise = Normalise(parts.normalisation_of(network))
        self.labels = LabelSet.named(classes)
        self.loss = loss
        self.confusion = ConfusionMatrix(len(classes))
        self.mean_loss = MeanMetric(nan_strategy=math.inf)  # by default, it would skip a NaN
        self.scores: dict[str, Any] = {}  # of the last validation or test
        self._slow_context: SlowContext | None = None

    def forward(self, image: Tensor) -> Tensor:
        """Logits (N, classes, H, W), at the images' size."""
        return F.interpolate(
            self._output({"image": image}).logits, image.shape[2:], mode="bilinear"
        )

    def _output(self, batch: Batch, compiled: bool = False) -> Output:
        image = image_in(batch)
        if image.dtype == torch.uint8:
            image = self.normalise(image.permute(0, 2, 3, 1))
        slow = self._slow_context
        context = [slow(image, batch)] if slow and "views" in batch else []
        with nullcontext() if compiled else quick_gradients(image.device):
            output = as_output(caller(compiled)(self.network, image, *context))
        if output.logits.shape[1] != len(self.labels):
            raise UserError(
                f"The network gives {output.logits.shape[1]} logits for each pixel, and there are "
                f"{len(self.labels)} classes. Build it with num_classes={len(self.labels)}."
            )
        return output

    def on_validation_epoch_start(self) -> None:
        release_freed_memory()
        # A process may get no image, and must still have something to synchronise.
        nothing = torch.zeros(0, dtype=torch.uint8)
        self.confusion.reset()
        self.confusion.update(nothing, nothing)
        self.mean_loss.reset()
        self.mean_loss.update(0, 0)
        if self.trainer.world_size > 1 and torch.distributed.is_initialized():
            # Unsynchronised BatchNorm drifts apart, and it is the first process's that is saved.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)

    def validation_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        """Scores at the masks' own size, and returns the labels at that size."""
        if not batch:
            return None
        image, mask = image_in(batch), batch["mask"]
        output = self._output(batch)
        # As in training, the loss is at the network's scale: a large photo's logits would not fit.
        target = shrink_target(mask, image.shape[2], image.shape[3], 0)
        # One image at a time, so that it does not depend on how a device batches them.
        pairs = zip(output.logits.split(1), target.split(1), strict=True)
        losses = [self.loss(Output(logits), truth)["main_loss"] for logits, truth in pairs]
        self.mean_loss.update(torch.stack(losses))
        labels = _labels(output.logits, (mask.shape[1], mask.shape[2]))
        self.confusion.update(labels, mask)
        return labels

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def test_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        return self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        counts, loss = self.confusion.compute().cpu().numpy(), float(self.mean_loss.compute())
        self.scores = summarise(counts, self.labels) | {"loss": loss}
        values = {key: self.scores[key] for key in ("loss", "miou")}
        values |= {f"iou/{name}": iou for name, iou in self.scores["iou"].items()}
        for key, value in values.items():
            if value is not None:
                self.log(f"{split}/{key}", value, prog_bar=key == "miou", sync_dist=True)

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Class ids, uint8 (N, H, W), at the batch's `size` if it gives one."""
        image = image_in(batch)
        height, width = map(int, batch.get("size", image.shape[2:]))
        return _labels(self._output(batch).logits, (height, width))


def image_in(batch: Batch) -> Tensor:
    if isinstance(batch, list | tuple):
        raise UserError('Have the dataset give a dict: {"image": image, "mask": mask}.')
    return batch["image"]


def _labels(logits: Tensor, size: Size) -> Tensor:
    labels = [tensor_labels(one, size) for one in logits.permute(0, 2, 3, 1)]
    return torch.stack(labels) if len(labels) > 1 else labels[0][None]


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@cache
def caller(compiled: bool) -> Callable[..., Any]:
    """Compiling the call, not the network, leaves validation and copies as they are."""
    return torch.compile(_call, dynamic=False) if compiled else _call
