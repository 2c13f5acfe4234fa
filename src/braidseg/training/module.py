"""The LightningModule that trains any network, under any Trainer."""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning.plugins import TorchSyncBatchNorm
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from braidseg.data.datamodule import SegmentationDataModule, default_seed
from braidseg.errors import UserError
from braidseg.evaluation.model_data import how_it_was_read
from braidseg.export.saving import save_model
from braidseg.labels import LabelSet
from braidseg.models import parts
from braidseg.models.build import build_network, without_pretraining
from braidseg.models.layers import Normalise
from braidseg.models.two_strands import TwoStrands
from braidseg.scaling import InputSize
from braidseg.spec import FORMAT_VERSION, ModelSpec, Normalisation, check_format
from braidseg.targets import TARGET, is_own
from braidseg.training.graphed import GraphedLosses
from braidseg.training.late import OneStepLate
from braidseg.training.losses import PixelLoss, SegmentationLoss
from braidseg.training.muon import Muon
from braidseg.training.optimisers import OptimiserFactory, build_optimiser
from braidseg.training.schedules import build_scheduler
from braidseg.training.scoring import Batch, ScoringModule, caller, image_in
from braidseg.training.settling import SETTLE_BATCHES, settle
from braidseg.training.slow_context import SlowContext
from braidseg.training.sync_batch_norm import SyncBatchNorms

ENCODER_LR = 0.25  # of a pretrained encoder
TRAINED_ON = ("image", "mask", "teacher_probabilities", "views", "origins")  # of a batch
NEVER = sys.maxsize  # the frequency of a scheduler that Lightning leaves to the module


class SegmentationModule(ScoringModule):
    """Trains and scores a network. By default, with the `fast` recipe.

    A batch is a dict. `image` is (N, 3, H, W): uint8, which is normalised as the network
    declares, or floats that are normalised already. `mask` is (N, H, W), with 255 to ignore.
    It logs `train/loss`, and for `val` and `test` the `loss`, `miou` and `iou/CLASS`.

    Args:
        network: Maps images to logits (N, classes, h, w), bare or in a `braidseg.models.Output`.
            `load_from_checkpoint` builds braidseg's own again; give it any other as `network=`.
        classes: The names, in id order.
        loss: Takes logits and targets of one size, as `nn.CrossEntropyLoss(ignore_index=255)`
            does. By default cross-entropy and Dice, at half resolution.
        optimizer: Takes parameter groups, and gives an optimiser. By default Muon.
        scheduler: Takes the optimiser, and gives a scheduler that advances with each step, or
            Lightning's dict for one. By default a warm-up and polynomial decay.
        lr: Replaces the optimiser's own rate. Lightning's tuner sets it.
        encoder_lr: The encoder's share of the rate. By default 0.25 if it is pretrained.
        frozen_levels: How much of the encoder is not trained: 1 is up to 1/4, 2 up to 1/8.
            By default 2 if it is pretrained, or 3 beside a slow strand.
        settle_batches: After the last step, BatchNorm's statistics are measured afresh on so many
            of a `SegmentationDataModule`'s batches.
        seed: For dropout. By default that of `seed_everything`, or 0.
        compile: Trains through `torch.compile`, which takes minutes to start.
        cuda_graphs: On one CUDA GPU and without a loss scaler, replays a step's kernels as one
            graph, which spares the time of launching them. A replay runs no Python, so
            the network and the loss must do the same at each step of an epoch.
    """

    def __init__(
        self,
        network: nn.Module | dict[str, Any],
        classes: Sequence[str],
        *,
        loss: PixelLoss | SegmentationLoss | None = None,
        optimizer: OptimiserFactory | None = None,
        scheduler: Callable[[torch.optim.Optimizer], Any] | None = None,
        lr: float | None = None,
        encoder_lr: float | None = None,
        frozen_levels: int | None = None,
        settle_batches: int = SETTLE_BATCHES,
        seed: int | None = None,
        compile: bool = False,
        cuda_graphs: bool = False,
    ) -> None:
        if isinstance(network, dict):
            network = _from_checkpoint(network, len(classes))
        alike = torch.ones(len(classes))
        if not isinstance(loss, SegmentationLoss):
            loss = (
                SegmentationLoss(alike, pixel_loss=loss) if loss else SegmentationLoss(alike, 2, 1)
            )
        super().__init__(network, classes, loss)
        is_pretrained = bool(getattr(network, "pretrained", False))
        self.lr, self.seed = lr, default_seed() if seed is None else seed
        self.encoder_lr = (ENCODER_LR if is_pretrained else 1) if encoder_lr is None else encoder_lr
        usual = parts.frozen_levels_of(network)
        levels = usual * is_pretrained if frozen_levels is None else frozen_levels
        settings: dict[str, Any] = {
            "encoder_lr": self.encoder_lr,
            "frozen_levels": levels,
            "seed": self.seed,
        }
        settings["network"] = without_pretraining(parts.architecture_of(network))
        self.save_hyperparameters({"classes": list(classes), **settings}, logger=False)

        if levels and (encoder := parts.encoder_of(network)):
            parts.freeze(encoder, levels)
        self.make_optimiser, self.make_scheduler = optimizer or Muon, scheduler
        self.input_size: InputSize | None = None
        self.data_reading: dict[str, Any] = {}
        self._probe_size = parts.PROBE
        self._frozen_norms: list[nn.Module] = []
        self.settle_batches = settle_batches
        self.compiles, self.cuda_graphs = compile, cuda_graphs
        self._graphed: GraphedLosses | None = None
        self._shown_loss = OneStepLate()

    def adopt(self, data: SegmentationDataModule) -> None:
        """Notes the colours, scale and reading of the data, which a saved model carries."""
        if len(data.classes) != len(self.labels):
            raise UserError(
                f"The module has {len(self.labels)} classes, and the data {len(data.classes)}."
            )
        self.labels = LabelSet(self.labels.names, data.dataset.labels.colours)
        self.input_size, self._probe_size = data.input_size, data.crop
        self.data_reading = how_it_was_read(data.dataset, data.options)

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, SegmentationDataModule) and (stage == "fit" or not self.input_size):
            self.adopt(data)
        if isinstance(data, SegmentationDataModule) and isinstance(self.network, TwoStrands):
            data.stream.view_size = self.network.slow.view_size
            self._slow_context = SlowContext(self.network)
        # What `sync_batchnorm=True` asks for would change what the network computes.
        if type(getattr(self.trainer.strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
            self.trainer.strategy._layer_sync = SyncBatchNorms()  # type: ignore[attr-defined]

    def build_optimiser(self) -> torch.optim.Optimizer:
        encoder = parts.encoder_of(self.network)
        classifiers = parts.classifiers_of(self.network, len(self.labels), self._probe_size)
        return build_optimiser(
            self.make_optimiser, self, encoder, classifiers, self.encoder_lr, self.lr
        )

    def configure_optimizers(self) -> Any:
        optimiser = self.build_optimiser()
        if self.make_scheduler:
            scheduler = self.make_scheduler(optimiser)
        else:
            steps = self.trainer.estimated_stepping_batches
            scheduler = build_scheduler(optimiser, steps if steps > 0 else math.inf)
        timing: dict[str, Any] = {"interval": "step"}
        if isinstance(scheduler, ReduceLROnPlateau):  # Lightning cannot time it by validations
            monitor = "val/miou" if scheduler.mode == "max" else "val/loss"
            timing |= {"frequency": NEVER, "monitor": monitor}
        config = scheduler if isinstance(scheduler, dict) else {"scheduler": scheduler, **timing}
        return {"optimizer": optimiser, "lr_scheduler": config}

    def on_train_start(self) -> None:
        norms = (
            m for m in self.network.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)
        )
        self._frozen_norms = [m for m in norms if m.affine and not m.weight.requires_grad]
        if self.compiles:
            torch.compiler.reset()  # or after a few jobs of a sweep, it would stop compiling

    def on_train_epoch_end(self) -> None:
        self._graphed = None

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Lightning saves no random state. This way dropout draws the same after a resume.
        position = [self.seed, 2, self.trainer.fit_loop.total_batch_idx, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(position).generate_state(1)[0]))
        for norm in self._frozen_norms:  # whoever has called `train()` since
            norm.training = bool(norm.weight.requires_grad)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        image, position = image_in(batch), self.trainer.fit_loop.total_batch_idx
        self.input_size = self.input_size or InputSize(*image.shape[2:])
        inputs = {key: batch[key] for key in TRAINED_ON if key in batch}
        step = torch.full((), position, device=image.device)
        if self._may_replay():
            self._graphed = self._graphed or GraphedLosses(self.network)
            losses = self._graphed(self._losses, inputs, step)
        else:
            losses = self._losses(inputs, step)
        parts = {name: loss.detach() for name, loss in losses.items()}
        for name, loss in parts.items():
            self.log(f"train/{name}", loss, batch_size=len(image))
        # Lightning fetches what the bar shows at once, which would leave a GPU idle.
        for _, loss in self._shown_loss.add(parts["loss"]):
            self.log("loss", torch.tensor(loss), prog_bar=True, logger=False, batch_size=1)
        return {"loss": losses["loss"], "losses": parts}

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        trainer, data = self.trainer, self.trainer.datamodule  # type: ignore[attr-defined]
        is_last = trainer.global_step == trainer.estimated_stepping_batches
        if is_last and isinstance(data, SegmentationDataModule):
            self._graphed = None
            batches = map(trainer.strategy.batch_to_device, data.last_batches(self.settle_batches))
            with trainer.precision_plugin.forward_context():
                settle(self.network, self._output, batches)

    def _losses(self, batch: Batch, step: Tensor) -> dict[str, Tensor]:
        output, teacher = self._output(batch, self.compiles), batch.get("teacher_probabilities")
        return caller(self.compiles)(self.loss, output, batch["mask"], step, teacher)

    def _may_replay(self) -> bool:
        if not self.cuda_graphs or self.device.type != "cuda" or self.trainer.world_size > 1:
            return False
        has_scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        return not has_scaler and next(self.loss.parameters(), None) is None

    def on_validation_start(self) -> None:
        self._graphed = None  # validation needs its memory

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            for config in self.trainer.lr_scheduler_configs:
                if config.frequency == NEVER:
                    config.scheduler.step(self.scores[str(config.monitor).removeprefix("val/")])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = FORMAT_VERSION
        checkpoint["normalisation"] = [*map(list, parts.normalisation_of(self.network))]
        if self.input_size:
            checkpoint["spec"] = self.spec().to_json()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint, Path("The checkpoint"))
        # A checkpoint is often opened without its loss, which may have had class weights.
        state = checkpoint["state_dict"]
        for key in state.keys() - self.state_dict().keys():
            if key.startswith("loss."):
                del state[key]
        normalisation = Normalisation.of(*checkpoint["normalisation"])
        self.network.normalisation = normalisation  # type: ignore[assignment]
        self.normalise = Normalise(normalisation).to(self.device)
        if "spec" in checkpoint and not self.input_size:
            spec = ModelSpec.from_json(checkpoint["spec"], Path("The checkpoint"))
            self.labels, self.input_size, self.data_reading = (
                spec.labels,
                spec.input_size,
                spec.data,
            )

    def spec(self) -> ModelSpec:
        if self.input_size is None:
            raise UserError("Fit the module first, or give it its data: module.adopt(data).")
        architecture = without_pretraining(parts.architecture_of(self.network))
        name, moments = (
            architecture[TARGET].rpartition(".")[2],
            parts.normalisation_of(self.network),
        )
        return ModelSpec(
            name, architecture, self.labels, self.input_size, self.data_reading, moments
        )

    def save(self, path: str | Path) -> None:
        """Writes a MODEL for every command: `.safetensors`, or `.onnx`, which needs no code."""
        spec = self.spec()
        if self.global_rank == 0:
            save_model(self.network, spec, Path(path))


def _from_checkpoint(architecture: dict[str, Any], num_classes: int) -> nn.Module:
    if not is_own(architecture):
        raise UserError(
            f"{architecture[TARGET]} has code from outside braidseg, which a checkpoint may not "
            "import. Build it, and give it to load_from_checkpoint as network=."
        )
    return build_network(architecture, num_classes, trust_code=False)
