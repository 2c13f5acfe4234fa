"""What the terminal shows while a run trains."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from braidseg.errors import say
from braidseg.training.module import SegmentationModule


class ProgressBar(Callback):
    """One bar over all steps. Where there is no terminal, one line for each validation."""

    def __init__(self, name: str, module: SegmentationModule) -> None:
        self.module = module
        self.shown: dict[str, str] = {}
        self.bar = tqdm(
            desc=name,
            initial=module.progress.step,
            total=module.plan.validations[-1],
            bar_format="{desc} {bar} {n}/{total}{postfix}, {remaining} left",
            smoothing=0,
            leave=False,
            disable=None,
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        progress = self.module.progress
        self.shown["loss"] = f"{(progress.recent or progress.history)[-1]['loss']:.3f}"
        self.bar.set_postfix_str(self._summary(), refresh=False)
        self.bar.update()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        progress = self.module.progress
        self.shown["val mIoU"] = f"{100 * (progress.history[-1]['val_miou'] or 0):.1f}"
        if self.bar.disable:
            say(f"  step {progress.step}/{self.module.plan.validations[-1]}: {self._summary()}")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.bar.close()

    def _summary(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in self.shown.items())
