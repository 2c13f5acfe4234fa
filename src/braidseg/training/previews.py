"""Sends pictures of each validation to the loggers that can show them."""

import math
from typing import Any

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger, WandbLogger

from braidseg.analysis.charts import confusion_chart
from braidseg.labels import LabelSet
from braidseg.media.overlay import overlay
from braidseg.scaling import resize_labels, size_of

Preview = tuple[np.ndarray, np.ndarray, np.ndarray]  # the image, its truth and its prediction


class Previews(Callback):
    """Logs a few val images with truth and prediction, and the confusion matrix.

    It serves W&B and TensorBoard, for a `SegmentationModule`.

    Args:
        images: How many, evenly spaced.
    """

    def __init__(self, images: int = 3) -> None:
        self.images = images
        self._previews: list[Preview] = []

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not batch or trainer.sanity_checking or not trainer.is_global_zero:
            return
        batches = trainer.num_val_batches[0]  # infinite if the loader has no length
        spacing = math.ceil(batches / self.images) if math.isfinite(batches) else 1
        if batch_idx % spacing == 0 and len(self._previews) < self.images:
            image = batch["image"][0]
            if image.is_floating_point():  # normalised already, by who knows what
                image = 255 * (image - image.min()) / (image.max() - image.min()).clamp(min=1e-6)
            rgb = image.byte().permute(1, 2, 0).contiguous().cpu().numpy()
            truth, prediction = (
                resize_labels(labels[0].byte().cpu().numpy(), size_of(rgb))
                for labels in (batch["mask"], outputs)
            )
            self._previews.append((rgb, truth, prediction))

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        previews, self._previews = self._previews, []
        for logger in trainer.loggers if previews else ():
            if isinstance(logger, WandbLogger | TensorBoardLogger):
                send = _to_wandb if isinstance(logger, WandbLogger) else _to_tensorboard
                chart = _chart(np.array(pl_module.scores["confusion"]), pl_module.labels)
                send(logger, previews, chart, pl_module.labels, trainer.global_step - 1)


def _to_wandb(
    logger: Any, previews: list[Preview], chart: np.ndarray, labels: LabelSet, step: int
) -> None:
    names = dict(enumerate(labels.names))
    masks = [
        {
            kind: {"mask_data": mask, "class_labels": names}
            for kind, mask in (("truth", truth), ("prediction", prediction))
        }
        for _, truth, prediction in previews
    ]
    logger.log_image("predictions", [rgb for rgb, *_ in previews], step, masks=masks)
    logger.log_image("confusion", [chart], step)


def _to_tensorboard(
    logger: Any, previews: list[Preview], chart: np.ndarray, labels: LabelSet, step: int
) -> None:
    for index, (rgb, *masks) in enumerate(previews):
        pair = np.hstack([overlay(rgb, mask, labels) for mask in masks])
        logger.experiment.add_image(f"truth_and_prediction/{index}", pair, step, dataformats="HWC")
    logger.experiment.add_image("confusion", chart, step, dataformats="HWC")


def _chart(confusion: np.ndarray, labels: LabelSet) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(confusion_chart(confusion, labels.names))
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
