"""Each thing that a researcher changes is one override of the command."""

import json
import math
from pathlib import Path

import pandas
import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import (
    QUICK,
    TINY,
    assert_same_training,
    blocks,
    cli,
    info,
    make_folders,
    refusal,
    runs_in,
    train,
)

import braidseg

CALLBACKS = "pytorch_lightning.callbacks"
EVERY_STEP = ["recipe.steps=4", "recipe.val_every=1"]
CTRL_C = "callbacks.keys._target_=own_parts.CtrlC"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = make_folders(tmp_path_factory.mktemp("photos"), [blocks()] * 5)
    return ["data=custom", f"data.root={root}", "data.size=[48,64]", "trainer.precision=32"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("braidseg.runs.finish.BENCHMARK_SECONDS", 0.01)


@pytest.fixture
def untimed(monkeypatch):
    """Timing a network takes longer than training these."""
    monkeypatch.setattr("braidseg.inference.benchmark.from_path", None)


@pytest.fixture
def tiny(data, tmp_path, untimed):
    """Trains into a new folder each time, unless it is given one."""

    def run(*overrides, out=None):
        out = out or tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        return train(out, *data, *TINY, *overrides)

    return run


def history(run):
    return pandas.read_csv(run / "history.csv")


def first_loss(run):
    return history(run)["main_loss"][0]


def test_focal_loss_is_that_of_the_paper(tiny):
    focal = tiny("recipe.loss=focal", "recipe.dice=0")
    assert first_loss(focal) == pytest.approx(
        first_loss(tiny("recipe.loss._target_=own_parts.focal"))
    )


@pytest.mark.parametrize(
    "words",
    [
        "recipe.loss._target_=own_parts.ScaledLoss recipe.loss.scale=3",
        "recipe.loss.scale=3 recipe.loss._target_=own_parts.ScaledLoss",
        "+recipe.loss._target_=own_parts.ScaledLoss +recipe.loss.scale=3",
        "++recipe.loss._target_=own_parts.ScaledLoss ++recipe.loss.scale=3",
        "recipe.loss={_target_:own_parts.ScaledLoss,scale:3}",
        "+recipe.loss={_target_:own_parts.ScaledLoss,scale:3}",
        "recipe.loss={_target_:own_parts.ScaledLoss} recipe.loss.scale=3",
        "recipe.loss._target_=own_parts.scaled_loss recipe.loss.scale=3",
        "recipe.loss={_target_:own_parts.scaled_loss,_partial_:true,scale:3}",
    ],
)
def test_a_loss_by_target_however_it_is_typed(tiny, words):
    plain = first_loss(tiny("recipe.steps=1", "recipe.dice=0"))
    assert first_loss(tiny("recipe.steps=1", *words.split())) == pytest.approx(3 * plain)


def test_an_annotation_may_name_what_is_never_imported(tiny, tmp_path):
    (tmp_path / "annotated.py").write_text(
        "import tiny, torch\n"
        "def network(num_classes: Count) -> Module: return tiny.Tiny(num_classes)\n"
        "def loss(logits: Tensor, target: Tensor, ignore_index: Id):\n"
        "    return torch.nn.functional.cross_entropy(logits, target, ignore_index=ignore_index)\n"
    )
    assert_same_training(
        tiny("model._target_=annotated.network", "recipe.loss._target_=annotated.loss"),
        tiny("recipe.loss._target_=torch.nn.CrossEntropyLoss"),
    )


def test_a_loss_takes_class_weights_as_a_list(tiny):
    loss = ["recipe.steps=1", "recipe.loss._target_=torch.nn.CrossEntropyLoss"]
    plain, alike, unlike = (
        first_loss(tiny(*loss, *more))
        for more in ([], ["recipe.loss.weight=[2,2]"], ["recipe.loss.weight=[1,9.5]"])
    )
    assert alike == pytest.approx(plain) != unlike


def test_an_optimiser_by_target_equals_its_name(tiny):
    by_target = ["recipe.optimiser._target_=torch.optim.SGD", "recipe.optimiser.momentum=0.9"]
    assert_same_training(tiny("recipe.optimiser=sgd"), tiny(*by_target))


def test_an_optimiser_that_takes_its_rate_among_other_options_gets_the_recipes(tiny):
    run = tiny("recipe.optimiser._target_=own_parts.any_sgd", "recipe.lr=0.05", *EVERY_STEP)
    assert history(run)["lr"][0] == pytest.approx(0.05)


def test_the_cosine_schedule_is_that_of_torch(tiny):
    theirs = "{_target_:torch.optim.lr_scheduler.CosineAnnealingLR,T_max:${recipe.steps}}"
    expected = [0.003 * (1 + math.cos(math.pi * step / 4)) for step in range(4)]
    for schedule in ("cosine", theirs):
        run = tiny(*EVERY_STEP, f"recipe.schedule={schedule}")
        assert list(history(run)["lr"]) == pytest.approx(expected)


def test_a_one_cycle_schedule_is_told_the_steps(tiny):
    schedule = "recipe.schedule={_target_:torch.optim.lr_scheduler.OneCycleLR,max_lr:0.1}"
    run = tiny("recipe.steps=10", "recipe.val_every=1", "recipe.optimiser=adamw", schedule)
    assert history(run)["lr"].max() == pytest.approx(0.1)


def test_a_plateau_schedule_advances_with_each_validation(tiny, monkeypatch):
    plateau = "_target_:torch.optim.lr_scheduler.ReduceLROnPlateau,patience:0,threshold:0.99"
    words = ["recipe.steps=8", "recipe.val_every=2", f"recipe.schedule={{{plateau}}}"]
    resumed = interrupted_then_repeated(tiny, monkeypatch, 4, *words, CTRL_C)
    for run in (resumed, tiny(*words, "trainer.accumulate_grad_batches=2")):
        assert list(history(run)["lr"]) == pytest.approx([6e-3, 6e-3, 6e-4, 6e-5])


def test_augmentations_apply_in_order(tiny):
    flip = "{_target_:albumentations.VerticalFlip,p:1}"
    nested = f"{{_target_:albumentations.OneOf,p:1,transforms:[{flip}]}}"
    plain = tiny()
    assert_same_training(plain, tiny(f"recipe.augment=[{flip},{nested}]"))
    assert first_loss(tiny(f"recipe.augment=[{flip}]")) != first_loss(plain)
    assert first_loss(tiny(f"+recipe.augment=[{flip}]")) != first_loss(plain)


def interrupted_then_repeated(tiny, monkeypatch, step, *words):
    with monkeypatch.context() as patch:
        patch.setenv("CTRL_C_AT", str(step))
        patch.setattr("support.cli", lambda *words: cli(*words, status=130))
        run = tiny(*words, out="broken")
    assert (info(run)["state"], info(run)["step"]) == ("interrupted", step)
    return tiny(*words, out="broken")


@pytest.mark.parametrize("step", [4, 5])
def test_early_stopping_keeps_its_patience_over_a_resume(tiny, monkeypatch, step):
    stop = (
        f"{{_target_:{CALLBACKS}.EarlyStopping,monitor:val/miou,mode:max,min_delta:1,patience:2}}"
    )
    words = ["recipe.steps=20", "recipe.val_every=2", f"callbacks.stop={stop}", CTRL_C]
    run = interrupted_then_repeated(tiny, monkeypatch, step, *words)
    assert [info(run)[key] for key in ("state", "step", "stopped_by")] == [
        "finished",
        6,
        "callback",
    ]


@pytest.mark.parametrize("step", [3, 4])
def test_averaged_weights_are_kept_and_survive_a_resume(tiny, monkeypatch, step):
    words = [f"callbacks.average._target_={CALLBACKS}.WeightAveraging", CTRL_C]
    unbroken = tiny(*words)
    assert_same_training(unbroken, interrupted_then_repeated(tiny, monkeypatch, step, *words))
    averaged, plain = (load_file(run / "model.safetensors") for run in (unbroken, tiny()))
    assert not torch.equal(averaged["0.weight"], plain["0.weight"])
    metrics = json.loads((unbroken / "metrics.json").read_text())
    assert metrics["val"]["miou"] == pytest.approx(history(unbroken)["val_miou"].max(), abs=1e-3)


def test_model_checkpoint_saves_into_the_run_and_survives_a_resume(tiny, monkeypatch):
    best = f"callbacks.best={{_target_:{CALLBACKS}.ModelCheckpoint,monitor:val/loss,save_top_k:2}}"
    run = interrupted_then_repeated(tiny, monkeypatch, 4, "recipe.val_every=2", best, CTRL_C)
    steps = {torch.load(path)["global_step"] for path in run.glob("checkpoints/*.ckpt")}
    assert steps == set(history(run).nsmallest(2, "val_loss")["step"])


def test_a_callback_that_monitors_the_miou_keeps_the_highest(tiny):
    best = f"callbacks.best={{_target_:{CALLBACKS}.ModelCheckpoint,monitor:val/miou}}"
    run = tiny(best, "recipe.val_every=2")
    (path,) = run.glob("checkpoints/*.ckpt")
    mious = history(run).set_index("step")["val_miou"]
    assert mious.min() < mious.max() == mious[torch.load(path)["global_step"]]


def test_wandb_and_tensorboard_at_once(tiny):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = tiny("logger=[wandb,tensorboard]", "logger.offline=true")
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    logged = [event.value for event in events.Scalars("val/miou")]
    assert logged == pytest.approx(list(history(run)["val_miou"]))
    (record,) = run.glob("wandb/offline-run-*/*.wandb")
    assert b"val/miou" in record.read_bytes()


@pytest.mark.parametrize(
    "words",
    [
        "logger._target_=own_parts.Lines logger.file=lines",
        "logger={_target_:own_parts.Lines,file:lines}",
        "logger=tensorboard logger.mine._target_=own_parts.Lines logger.mine.file=lines",
    ],
)
def test_a_logger_by_target(tiny, tmp_path, words):
    run = tiny(*words.split())
    rows = [json.loads(line) for line in (tmp_path / "lines").read_text().splitlines()]
    logged = [row["val/miou"] for row in rows if "val/miou" in row]
    assert logged == pytest.approx(list(history(run)["val_miou"]))
    assert (run / "tensorboard").exists() == ("tensorboard" in words)


def test_lightnings_csv_logger_writes_into_the_run(tiny):
    run = tiny("logger._target_=pytorch_lightning.loggers.CSVLogger")
    (table,) = run.rglob("metrics.csv")
    assert pandas.read_csv(table)["val/miou"].count() == 2


def test_two_accumulated_batches_equal_one_of_twice_the_size(tiny):
    words = ["model._target_=own_parts.Linear", "recipe.dice=0", "recipe.optimiser=sgd"]
    words.append("recipe.loss_stride=1")
    whole = tiny(*words)
    halves = tiny(*words, "recipe.batch_size=2", "trainer.accumulate_grad_batches=2")
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (whole, halves)))
    assert list(history(halves)["step"]) == [3, 6]


def test_fast_dev_run_keeps_nothing(data, tmp_path):
    told = cli("train", *data, *TINY, "trainer.fast_dev_run=true", "logger=tensorboard")
    assert "nothing is kept" in told.out + told.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("limit", ["00:00:00:01", "{seconds:0.2}"])
def test_max_time_finishes_the_run_early(tiny, limit):
    run = tiny("recipe.steps=100000", "recipe.val_every=100000", f"trainer.max_time={limit}")
    assert (info(run)["state"], info(run)["stopped_by"]) == ("finished", "max_time")
    assert info(run)["best_step"] == info(run)["step"] < 100000


@pytest.mark.parametrize(
    ("words", "name", "trust_code"),
    [
        ("model=smp model.arch=unet backbone=test_resnet", "unet", False),
        ("model={_target_:tiny.Tiny,width:4}", "Tiny", True),
        (
            "model._target_=torchvision.models.segmentation.lraspp_mobilenet_v3_large",
            "lraspp_mobilenet_v3_large",
            True,
        ),
    ],
)
def test_networks_of_other_libraries(data, untimed, words, name, trust_code):
    run = train("out", *data, *QUICK, "recipe.steps=1", "pretrained=false", *words.split())
    assert info(run)["name"] == name
    assert len(braidseg.load(run, backend="torch", trust_code=trust_code).classes) == 2


def test_blocks_by_target_and_the_trust_that_they_need(data, untimed):
    small = [*data, *QUICK, "recipe.steps=1", "model=full", "model.head_width=8"]
    ours = train("ours", *small, "model.context._target_=braidseg.models.ContextEmbedding")
    assert not any("context.maximum" in key for key in load_file(ours / "model.safetensors"))
    braidseg.load(ours, backend="torch")

    run = train(
        "own", *small, "model.fusion._target_=own_parts.GatedFusion", "model.fusion.kernel=3"
    )
    assert load_file(run / "model.safetensors")["fusion.gate.weight"].shape == (128, 128, 3, 3)
    root = yaml.safe_load((run / "config.yaml").read_text())["data"]["root"]
    assert "own_parts.GatedFusion" in refusal("evaluate", run, root)
    cli("evaluate", run, root, "--trust-code", "--backend", "torch")


def test_resuming_a_run_with_an_outside_part_needs_trust(data, untimed, monkeypatch):
    monkeypatch.setenv("CTRL_C_AT", "1")
    small = ["recipe.steps=2", "model=baseline", "model.head_width=8"]
    cli("train", *data, *QUICK, *small, CTRL_C, status=130)
    (run,) = runs_in("runs")
    assert "own_parts.CtrlC" in refusal("resume", run)
    cli("resume", run, "--trust-code")
    assert info(run)["state"] == "finished"


MISTAKES = {
    "recipe.loss=focall": "focal",
    "recipe.loss=focal recipe.loss.gamma=1": "recipe.loss._target_",
    "recipe.loss._target_=own_parts.Missing": "own_parts.Missing",
    "recipe.loss._target_=own_parts.ScaledLoss recipe.loss.scael=1": "recipe.loss.scale",
    "recipe.loss._target_=segmentation_models_pytorch.losses.DiceLoss": "mode",
    "recipe.loss._target_=torch.nn.BCEWithLogitsLoss": "recipe.loss",
    "recipe.loss={_target_:torch.nn.CrossEntropyLoss,reduction:none}": "one number",
    "recipe.loss._target_=torch.nn.functional.nll_loss recipe.loss.ignore_index=0": "255",
    "recipe.optimizer=adamw": "recipe.optimiser",
    "recipe.optimizer._target_=torch.optim.SGD": "recipe.optimiser",
    "recipe.optimiser={_target_:torch.optim.SGD,momentum:-1}": "momentum",
    "recipe.optimiser._target_=torch.nn.Identity": "recipe.optimiser",
    "recipe.schedule=linear": "cosine",
    "recipe.schedule._target_=torch.optim.lr_scheduler.StepLR": "step_size",
    "recipe.augment=[{_target_:albumentations.Normalize}]": "uint8",
    "recipe.augment=[{_target_:albumentations.Blurr}]": "Blurr",
    "recipe.augment=[{_target_:torchvision.transforms.RandomInvert}]": "albumentations",
    "recipe.augment=[Blur]": "recipe.augment",
    "recipe.augment._target_=albumentations.Blur": "recipe.augment=[",
    "callbacks.stop.patience=3": "callbacks.stop._target_",
    f"callbacks._target_={CALLBACKS}.EarlyStopping": "callbacks.NAME",
    f"callbacks.stop._target_={CALLBACKS}.EarlyStopping": "monitor",
    f"callbacks.stop={{_target_:{CALLBACKS}.EarlyStopping,monitor:val/miou,mode:up}}": "mode",
    f"callbacks.stop={{_target_:{CALLBACKS}.EarlyStopping,monitor:val_miou}}": "val/miou",
    "callbacks.stop._target_=torch.nn.ReLU": "Callback",
    "logger=[wandb,tensorbord]": "tensorboard",
    "logger._target_=own_parts.Missing": "own_parts.Missing",
    "logger._target_=own_parts.Lines": "file",
    "trainer.accumulate_grad_batches=0": "accumulate_grad_batches",
    "trainer.acumulate_grad_batches=2": "accumulate_grad_batches",
    "trainer.max_time=soon": "DD:HH:MM:SS",
    "trainer.max_epochs=3": "recipe.steps",
}
OF_NETWORKS = {
    "model=smp model.arch=unett": "unet",
    "model=smp model.decoder_chanels=3": "decoder_channels",
    "model=full model.fusion._target_=own_parts.Missing": "model.fusion",
    "model=full model.fusion=GatedFusion": "model.fusion._target_",
    "model=full model.fusion.kernel=3": "model.fusion._target_",
    "model._target_=torchvision.models.segmentation.fcn_resnet5": "fcn_resnet5",
}


@pytest.mark.parametrize("words", MISTAKES | OF_NETWORKS)
def test_a_mistake_is_one_line_and_leaves_no_run(data, tmp_path, words):
    base = TINY if words in MISTAKES else [*QUICK, "pretrained=false"]
    message = refusal("train", *data, *base, *words.split())
    assert (MISTAKES | OF_NETWORKS)[words] in message.splitlines()[-1]
    assert not list(tmp_path.glob("runs/*"))


def test_a_sweep_over_named_and_own_parts(data, untimed):
    sweep = [
        "recipe.loss=focal,{_target_:own_parts.ScaledLoss,scale:2}",
        "recipe.augment=[],[{_target_:albumentations.VerticalFlip,p:1}]",
    ]
    cli("train", "-m", *data, *TINY, *sweep)
    assert len({first_loss(run) for run in runs_in("runs")}) == 4
    assert "ScaledLoss" in cli("report", "runs", "--out", "report").out


def test_optuna_searches_and_a_repeat_trains_nothing(data, untimed):
    search = [
        *("train", *data, *TINY, "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4"),
        "hydra.sweeper.sampler.n_startup_trials=2",
        "recipe.lr=tag(log,interval(0.0001,0.1))",
        "recipe.loss._target_=own_parts.ScaledLoss",
        "recipe.loss.scale=interval(1,2)",
        "model.width=choice(8,16)",
    ]
    told = cli(*search)
    table = braidseg.read_runs("runs")
    scores = {run: json.loads((run / "metrics.json").read_text()) for run in runs_in("runs")}
    rates = {info(run)["settings"]["recipe.lr"] for run in scores}
    assert len(table) == len(rates) == 4
    assert all(0.0001 <= rate <= 0.1 for rate in rates)
    best = max(score["val"]["miou"] for score in scores.values())
    assert f"with val mIoU {100 * best:.1f}." in told.err.splitlines()[-1]
    (results,) = Path("runs").rglob("optimization_results.yaml")
    assert yaml.safe_load(results.read_text())["best_value"] == best

    again = cli(*search)
    assert again.err.count("is finished already") == 4
    assert runs_in("runs") == list(scores)
