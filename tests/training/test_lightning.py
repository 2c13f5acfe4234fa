"""The module and the DataModules under a plain Trainer."""

from functools import partial
from unittest import mock

import albumentations as A
import numpy as np
import pandas
import pytest
import torch
from own_parts import Activated, GatedFusion, ScaledLoss
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import (
    EarlyStopping,
    LearningRateMonitor,
    ModelCheckpoint,
    WeightAveraging,
)
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from support import blocks, cli, make_camvid, make_cityscapes, make_folders, make_voc, python
from tiny import Tiny
from torch import nn
from torch.nn import functional as F
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader
from torchmetrics.functional.classification import multiclass_jaccard_index

import braidseg
from braidseg import SegmentationDataModule, SegmentationModule, UserError

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec|logging interval)")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Eight images to train on, so four batches to an epoch, and two to validate."""
    return make_folders(tmp_path_factory.mktemp("photos"), [blocks((0, 1, 2))] * 10)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data_of(root, **options):
    options = {"size": (48, 64), "crop": (32, 32), "classes": ["a", "b", "c"]} | options
    return SegmentationDataModule(root, batch_size=2, **options)


def new_module(network=Tiny, **options):
    torch.manual_seed(0)
    return SegmentationModule(braidseg.create_model(network, 3), ["a", "b", "c"], **options)


def trainer_of(*callbacks, **options):
    quiet = dict.fromkeys(["enable_progress_bar", "enable_model_summary", "logger"], False)
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return Trainer(
        accelerator="cpu", callbacks=[*callbacks], enable_checkpointing=saves, **quiet | options
    )


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


class Watcher(Callback):
    def __init__(self):
        self.batches, self.rates, self.weights = [], [], []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.batches.append(batch)
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, module, *_):
        self.weights.append(module.network[0].weight.detach().clone())


def test_importing_the_package_loads_no_torch():
    python("-c", "import sys, braidseg; braidseg.train; assert 'torch' not in sys.modules")


def test_validate_agrees_with_torchmetrics_on_what_predict_gives(root):
    module, data, trainer = new_module(), data_of(root), trainer_of(max_steps=8)
    trainer.fit(module, data)
    (scores,) = trainer.validate(module, data, verbose=False)
    predicted = torch.cat(trainer.predict(module, data)).long()
    truth = torch.cat([batch["mask"] for batch in data.val_dataloader()]).long()
    ious = multiclass_jaccard_index(predicted, truth, 3, average=None)
    assert set(scores) == {"val/loss", "val/miou", "val/iou/a", "val/iou/b", "val/iou/c"}
    assert [scores[f"val/iou/{name}"] for name in "abc"] == pytest.approx(ious.tolist())
    assert scores["val/miou"] == pytest.approx(float(ious.mean()))


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_a_saved_module_scores_the_same_in_the_command(root, name):
    module, data, trainer = new_module(), data_of(root), trainer_of(max_steps=8)
    trainer.fit(module, data)
    module.save(name)
    (scores,) = trainer.validate(module, data, verbose=False)
    told = cli("evaluate", name, root, "--trust-code", "--json").json
    assert told["miou"] == pytest.approx(scores["val/miou"], abs=1e-3)


@pytest.mark.parametrize(
    "saving",
    [
        {"every_n_epochs": 1},
        {"every_n_train_steps": 3},
        {"every_n_train_steps": 4},
    ],
    ids=["between epochs", "within an epoch", "at an epoch's last step"],
)
def test_going_on_from_a_checkpoint_equals_an_unbroken_run(root, saving):
    unbroken, resumed = new_module(), new_module()
    saver = ModelCheckpoint("saved", "{step:02}", save_top_k=-1, **saving)
    trainer_of(saver, max_steps=10).fit(unbroken, data_of(root))
    first = f"saved/step={saving.get('every_n_train_steps', 4):02}.ckpt"
    trainer_of(max_steps=10).fit(resumed, data_of(root), ckpt_path=first)
    assert_same_weights(unbroken, resumed)


def test_fitting_for_longer_draws_new_crops(root):
    watcher, module, data = Watcher(), new_module(), data_of(root)
    trainer = trainer_of(watcher, max_epochs=1)
    trainer.fit(module, data)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, data)
    assert len({batch["image"].numpy().tobytes() for batch in watcher.batches}) == 8


def test_the_best_checkpoint_opens_with_its_score_and_can_be_saved(root):
    saver, data = ModelCheckpoint(monitor="val/miou", mode="max"), data_of(root)
    trainer = trainer_of(saver, max_epochs=3)
    trainer.fit(new_module(loss=nn.CrossEntropyLoss(torch.ones(3), ignore_index=255)), data)
    opened = SegmentationModule.load_from_checkpoint(saver.best_model_path, network=Tiny(3))
    (scores,) = trainer_of().validate(opened, data, verbose=False)
    assert scores["val/miou"] == pytest.approx(float(saver.best_model_score))
    (again,) = trainer.validate(datamodule=data, ckpt_path="best", verbose=False)
    assert again["val/miou"] == scores["val/miou"]
    opened.save("model.safetensors")
    assert list(braidseg.load("model.safetensors", trust_code=True).classes) == ["a", "b", "c"]


def test_a_checkpoint_of_our_own_network_opens_by_itself(root):
    network = braidseg.create_model("baseline", 3, head_width=8)
    module, trainer = (
        SegmentationModule(network, "abc"),
        trainer_of(max_steps=1, limit_val_batches=0),
    )
    trainer.fit(module, data_of(root))
    trainer.save_checkpoint("one.ckpt")
    assert_same_weights(module, SegmentationModule.load_from_checkpoint("one.ckpt"))


def test_a_checkpoint_imports_no_outside_network(root):
    trainer = trainer_of(max_steps=1)
    trainer.fit(new_module(), data_of(root))
    trainer.save_checkpoint("one.ckpt")
    with pytest.raises(UserError, match=r"tiny\.Tiny.*network="):
        SegmentationModule.load_from_checkpoint("one.ckpt")


def test_early_stopping_watches_the_miou(root):
    trainer = trainer_of(EarlyStopping("val/miou", 1, patience=2, mode="max"), max_epochs=9)
    trainer.fit(new_module(), data_of(root))
    assert trainer.global_step == 3 * 4


def test_weight_averaging_leaves_the_mean_of_the_steps(root):
    watcher, module = Watcher(), new_module()
    trainer_of(watcher, WeightAveraging(), max_steps=6).fit(module, data_of(root))
    torch.testing.assert_close(module.network[0].weight, torch.stack(watcher.weights).mean(0))


def test_a_logger_gets_the_documented_keys(root):
    logger = CSVLogger("logs", version=0)
    trainer = trainer_of(LearningRateMonitor(), logger=logger, max_steps=4, log_every_n_steps=1)
    trainer.fit(new_module(), data_of(root))
    table = pandas.read_csv(f"{logger.log_dir}/metrics.csv")
    assert {"train/loss", "val/loss", "val/miou", "val/iou/b"} <= set(table)
    rates = list(table["lr-Muon/rest_vectors"].dropna())
    assert rates == pytest.approx([0.006 * (1 - step / 4) ** 0.9 for step in range(4)])


def test_the_tuner_finds_a_rate_and_training_uses_it(root):
    watcher, module, data = Watcher(), new_module(), data_of(root)
    trainer = trainer_of(watcher, max_steps=4)
    found = Tuner(trainer).lr_find(module, datamodule=data, num_training=16, max_lr=0.1)
    assert found.results["lr"][-1] == pytest.approx(0.1)
    assert_same_weights(module, new_module())
    trainer.fit(module, data)
    expected = new_module(lr=found.suggestion())
    trainer_of(max_steps=4).fit(expected, data_of(root))
    assert watcher.rates[0] == pytest.approx(found.suggestion())
    assert_same_weights(module, expected)


def test_the_tuner_scales_the_batch(root):
    watcher, module, data = Watcher(), new_module(), data_of(root)
    trainer = trainer_of(watcher, max_steps=2)
    size = Tuner(trainer).scale_batch_size(module, datamodule=data, max_trials=2, steps_per_trial=1)
    trainer.fit(module, data)
    assert size > 2
    assert [len(batch["image"]) for batch in watcher.batches] == [size, size]


def test_own_loader_loss_optimiser_and_scheduler_equal_a_loop_by_hand():
    torch.manual_seed(0)
    items = [{"image": torch.randn(3, 8, 8), "mask": torch.randint(3, (8, 8))} for _ in range(6)]
    ours, theirs = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
    theirs.load_state_dict(ours.state_dict())
    optimizer = partial(torch.optim.SGD, lr=0.1, momentum=0.5)
    scheduler = partial(lr_scheduler.StepLR, step_size=1, gamma=0.5)
    module = SegmentationModule(
        ours, "abc", loss=ScaledLoss(2), optimizer=optimizer, scheduler=scheduler
    )
    trainer, loader = trainer_of(max_epochs=1), DataLoader(items, 2)
    trainer.fit(module, loader, loader)

    schedule = scheduler(sgd := optimizer(theirs.parameters()))
    for batch in loader:
        sgd.zero_grad()
        (2 * F.cross_entropy(theirs(batch["image"]), batch["mask"])).backward()
        sgd.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    images, masks = (torch.stack([item[key] for item in items]) for key in ("image", "mask"))
    miou = multiclass_jaccard_index(theirs(images).argmax(1), masks, 3)
    assert trainer.callback_metrics["val/miou"] == pytest.approx(float(miou))
    assert torch.equal(torch.cat(trainer.predict(module, loader)), theirs(images).argmax(1))


def test_a_loader_of_pairs_is_told_what_a_batch_is():
    pairs = DataLoader([(torch.zeros(3, 8, 8), torch.zeros(8, 8).long())] * 2, 2)
    with pytest.raises(UserError, match="dict"):
        trainer_of(max_steps=1).fit(new_module(), pairs)


def test_previews_of_a_stream_of_floats():
    from pytorch_lightning.loggers import TensorBoardLogger
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logger = TensorBoardLogger("logs")
    batch = {"image": torch.randn(1, 3, 16, 16), "mask": torch.randint(3, (1, 16, 16))}
    trainer = trainer_of(braidseg.Previews(2), logger=logger)
    trainer.validate(new_module(), iter([batch] * 3), verbose=False)
    tags = EventAccumulator(logger.log_dir).Reload().Tags()["images"]
    assert sorted(tags) == ["confusion", "truth_and_prediction/0", "truth_and_prediction/1"]


@pytest.mark.parametrize(("interval", "steps"), [(None, 4), (2, 2), (0.5, 2)])
def test_a_plateau_scheduler_advances_with_each_validation(root, interval, steps):
    never_better = partial(lr_scheduler.ReduceLROnPlateau, factor=0.5, patience=0, threshold=0.99)
    watcher, module = Watcher(), new_module(scheduler=never_better, lr=0.01)
    trainer_of(watcher, max_steps=4 * steps, val_check_interval=interval).fit(module, data_of(root))
    assert watcher.rates[::steps] == pytest.approx([0.01, 0.01, 0.005, 0.0025])


def test_a_transform_changes_training_crops_only(root):
    plain, inverted = data_of(root), data_of(root, transform=A.InvertImg(p=1))
    for loader, change in {"train": lambda x: 255 - x, "val": lambda x: x}.items():
        one, other = (next(iter(getattr(d, f"{loader}_dataloader")())) for d in (plain, inverted))
        assert torch.equal(change(one["image"]), other["image"])
        assert torch.equal(one["mask"], other["mask"])


def test_a_block_given_as_a_class_or_an_instance_is_saved_with_the_network(root):
    from braidseg.models import BiSeNetV2

    fusion = partial(GatedFusion, kernel=3)
    for network in (
        braidseg.create_model("baseline", 3, head_width=8, fusion=GatedFusion),
        braidseg.create_model("baseline", 3, head_width=8, fusion=fusion),
        braidseg.create_model("baseline", 3, head_width=8, fusion=GatedFusion(128)),
        BiSeNetV2(3, head_width=8, fusion=fusion),
    ):
        module = SegmentationModule(network, "abc").eval()
        module.adopt(data := data_of(root))
        module.save("model.safetensors")
        image = next(iter(data.val_dataloader()))["image"]
        segmenter = braidseg.load("model.safetensors", backend="torch", trust_code=True)
        labels = segmenter(image[0].permute(1, 2, 0).numpy())
        assert np.mean(labels == module(image)[0].argmax(0).numpy()) > 0.99


def test_an_argument_that_is_a_class_arrives_as_one_also_when_reopened(root):
    network = braidseg.create_model(Activated, 3, activation=nn.Tanh)
    module = SegmentationModule(network, "abc")
    module.adopt(data_of(root))
    module.save("model.safetensors")
    braidseg.load("model.safetensors", backend="torch", trust_code=True)
    assert isinstance(network[1], nn.Tanh)


def test_a_network_that_would_reopen_as_another_is_not_saved(root):
    module = SegmentationModule(Activated(3, nn.Tanh), "abc")
    module.adopt(data_of(root))
    with pytest.raises(UserError, match="create_model"):
        module.save("model.safetensors")


def test_an_argument_that_no_file_can_hold_stops_no_checkpoint(root):
    network = braidseg.create_model(Tiny, 3, width=np.int64(4))
    module, saver = SegmentationModule(network, "abc"), ModelCheckpoint()
    trainer_of(saver, max_epochs=1).fit(module, data_of(root))
    SegmentationModule.load_from_checkpoint(saver.best_model_path, network=Tiny(3, 4))
    with pytest.raises(UserError, match="onnx"):
        module.save("model.safetensors")


def test_torchvisions_backbone_is_an_encoder_if_it_is_pretrained(monkeypatch):
    from torchvision.models import MobileNet_V3_Large_Weights, mobilenet_v3_large

    target = "torchvision.models.segmentation.lraspp_mobilenet_v3_large"
    fetch = mock.Mock(return_value=mobilenet_v3_large().state_dict())
    monkeypatch.setattr(MobileNet_V3_Large_Weights, "get_state_dict", fetch)
    for pretrained in (False, True):
        network = braidseg.create_model(target, 3, pretrained=pretrained)
        module = SegmentationModule(network, "abc")
        assert fetch.call_count == pretrained
        assert module.encoder_lr == (0.25 if pretrained else 1)
        assert next(network.backbone.parameters()).requires_grad != pretrained


def test_a_network_with_another_number_of_classes_is_refused(root):
    with pytest.raises(UserError, match=r"5.*3"):
        trainer_of(max_steps=1).fit(SegmentationModule(Tiny(5), "abc"), data_of(root))


@pytest.mark.parametrize(
    ("name", "make", "classes", "predicted"),
    [
        ("CamVidDataModule", make_camvid, 11, 2),
        ("CityscapesDataModule", make_cityscapes, 19, 2),
        ("VOCDataModule", make_voc, 21, 1),
    ],
)
def test_the_benchmarks(tmp_path, name, make, classes, predicted):
    data = getattr(braidseg, name)(make(tmp_path / "data"), 2, size=(48, 64), crop=(32, 32))
    module, trainer = SegmentationModule(Tiny(classes), data.classes), trainer_of(max_steps=2)
    trainer.fit(module, data)
    assert len(data.classes) == classes
    assert len(trainer.predict(module, data)) == predicted
    if make is make_camvid:
        (scores,) = trainer.test(module, data, verbose=False)
        assert {"test/loss", "test/miou", f"test/iou/{data.classes[0]}"} <= set(scores)
    else:  # their test masks are not public
        with pytest.raises(UserError, match="test"):
            trainer.test(module, data)
