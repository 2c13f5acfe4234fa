"""Sends a run's progress to W&B or TensorBoard."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer

from braidseg.analysis.charts import confusion_chart
from braidseg.errors import UserError, first_line
from braidseg.media.overlay import overlay
from braidseg.run_folder import RunFolder
from braidseg.runs.config import Job
from braidseg.scaling import resize_labels, size_of
from braidseg.training.module import SegmentationModule


class Tracker(Callback, ABC):
    def __init__(self, module: SegmentationModule, batch_size: int) -> None:
        self.module, self.batch_size = module, batch_size
        self.since = time.monotonic(), module.progress.step

    @abstractmethod
    def scalars(self, values: dict[str, float], step: int) -> None: ...

    @abstractmethod
    def pictures(
        self, previews: list[tuple[np.ndarray, ...]], confusion: np.ndarray, step: int
    ) -> None: ...

    @abstractmethod
    def close(self, failed: bool) -> None: ...

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.since = time.monotonic(), self.module.progress.step

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        progress, now = self.module.progress, time.monotonic()
        if not progress.recent:
            speed = self.batch_size * (progress.step - self.since[1]) / (now - self.since[0])
            self._send(progress.history[-1] | {"images_per_second": speed})
            self.since = now, progress.step

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = self.module
        self._send({k: v for k, v in module.progress.history[-1].items() if k.startswith("val_")})
        previews = [
            (rgb, *(resize_labels(labels, size_of(rgb)) for labels in masks))
            for rgb, *masks in module.previews
        ]
        self.pictures(previews, module.confusion[:, :-1], module.progress.step)

    def _send(self, row: dict[str, float | None]) -> None:
        values = {key: value for key, value in row.items() if value is not None and key != "step"}
        self.scalars(values, self.module.progress.step)


class WandbTracker(Tracker):
    def __init__(self, module: SegmentationModule, job: Job, run: RunFolder) -> None:
        import wandb

        super().__init__(module, job.recipe.batch_size)
        try:
            self.run = wandb.init(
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
        except wandb.Error as error:
            raise UserError(
                f"W&B did not start: {first_line(error)}\n"
                "Run `wandb login`, or add logger.offline=true."
            ) from None
        # W&B's own step may not go back, and a resumed run does, to its checkpoint.
        self.run.define_metric("*", step_metric="step")

    def scalars(self, values: dict[str, float], step: int) -> None:
        self.run.log(values | {"step": step})

    def pictures(
        self, previews: list[tuple[np.ndarray, ...]], confusion: np.ndarray, step: int
    ) -> None:
        import wandb

        names = self.module.labels.names
        overlays = [
            wandb.Image(
                rgb,
                masks={
                    kind: {"mask_data": labels, "class_labels": dict(enumerate(names))}
                    for kind, labels in (("truth", truth), ("prediction", prediction))
                },
            )
            for rgb, truth, prediction in previews
        ]
        chart = wandb.Image(_pixels(confusion, names))
        self.run.log({"predictions": overlays, "confusion": chart, "step": step})

    def close(self, failed: bool) -> None:
        self.run.finish(exit_code=int(failed))


class TensorBoardTracker(Tracker):
    def __init__(self, module: SegmentationModule, job: Job, run: RunFolder) -> None:
        from torch.utils.tensorboard import SummaryWriter

        super().__init__(module, job.recipe.batch_size)
        self.writer = SummaryWriter(run.path / "tensorboard", purge_step=module.progress.step + 1)

    def scalars(self, values: dict[str, float], step: int) -> None:
        for key, value in values.items():
            self.writer.add_scalar(key, value, step)

    def pictures(
        self, previews: list[tuple[np.ndarray, ...]], confusion: np.ndarray, step: int
    ) -> None:
        labels = self.module.labels
        for index, (rgb, *masks) in enumerate(previews):
            pair = np.hstack([overlay(rgb, mask, labels) for mask in masks])
            self.writer.add_image(f"truth_and_prediction/{index}", pair, step, dataformats="HWC")
        self.writer.add_image(
            "confusion", _pixels(confusion, labels.names), step, dataformats="HWC"
        )

    def close(self, failed: bool) -> None:
        self.writer.close()


def _pixels(confusion: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(confusion_chart(confusion, names))
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


@contextmanager
def tracking(module: SegmentationModule, job: Job, run: RunFolder) -> Iterator[Tracker]:
    kind = WandbTracker if job.logger.name == "wandb" else TensorBoardTracker
    tracker, failed = kind(module, job, run), True
    try:
        yield tracker
        failed = False
    finally:
        tracker.close(failed)
