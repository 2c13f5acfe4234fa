import json
import shutil

import numpy as np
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
    photo,
    refusal,
    runs_in,
    save,
    train,
)

import braidseg


def test_a_run_folder_holds_what_it_should(toy_run):
    files = {path.name for path in toy_run.iterdir()}
    assert files >= {"config.yaml", "run.json", "last.ckpt", "model.safetensors", "metrics.json"}
    assert files >= {"history.csv", "benchmark.json", "per_image.csv", "samples", "split.json"}
    assert info(toy_run).items() >= {"format_version": 2, "state": "finished", "step": 60}.items()
    assert list(json.loads((toy_run / "metrics.json").read_text())) == ["val"]
    history = pandas.read_csv(toy_run / "history.csv")
    assert history["loss"].iloc[-1] < 0.7 * history["loss"].iloc[0]
    (row,) = braidseg.read_runs(toy_run.parent).to_dict("records")
    assert row["miou"] == pytest.approx(history["val_miou"].max(), abs=0.01)
    assert "plus_aafm (model.head_width=32)" in cli("report", toy_run).out


def test_training_ends_by_naming_the_weakest_class(tmp_path, small):
    said = cli("train", *TINY, *small, f"out={tmp_path}/runs").err
    scores = braidseg.read_runs(tmp_path / "runs").filter(like="iou/").iloc[0].dropna()
    name = scores.idxmin().removeprefix("iou/")
    assert f"The weakest class is {name}, with IoU {100 * scores.min():.1f}." in said


@pytest.mark.parametrize("batch", [1, 4, 16])
def test_any_batch_size_trains(tmp_path, small, batch):
    overrides = ["model=plus_cgm", "model.head_width=8", f"recipe.batch_size={batch}"]
    recipe = ["recipe.steps=2", "recipe.crop=[64,64]"]
    run = train(tmp_path / "runs", *small, *QUICK, *recipe, *overrides)
    assert info(run)["state"] == "finished"


def test_mixed_precision_and_trainer_keys(tmp_path, small):
    run = train(
        tmp_path / "runs", *small, *TINY, "trainer.precision=bf16", "trainer.gradient_clip_val=1"
    )
    assert info(run)["settings"]["trainer.precision"] == "bf16-mixed"


def test_the_target_stops_training_and_says_which(tmp_path, small):
    said = cli(
        "train", "-m", *small, *TINY, f"out={tmp_path}/runs", "recipe.target_miou=0.01,1"
    ).err
    outcomes = {info(run)["stopped_by"]: info(run)["step"] for run in runs_in(tmp_path / "runs")}
    assert outcomes == {"target_miou": 3, "steps": 6}
    assert "was reached" in said and "steps ran out" in said


@pytest.mark.parametrize("keep", ["miou", "loss"])
def test_the_best_checkpoint_is_kept(tmp_path, small, keep):
    recipe = [f"recipe.keep={keep}", "recipe.val_every=1", "recipe.lr=0.2"]
    run = train(tmp_path / "runs", *small, *TINY, *recipe)
    history = pandas.read_csv(run / "history.csv", index_col="step")[::-1]
    best = history["val_miou"].idxmax() if keep == "miou" else history["val_loss"].idxmin()
    assert info(run)["best_step"] == best
    assert load_file(run / "model.safetensors")["1.num_batches_tracked"] == best


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, small):
    faulty = ["model._target_=tiny.Faulty", "model.nan_after=4"]
    assert "NaN" in refusal("train", *small, *QUICK, *faulty, f"out={tmp_path}/runs")
    (run,) = runs_in(tmp_path / "runs")
    checkpoint = torch.load(run / "last.ckpt")
    assert checkpoint["progress"]["step"] == 3
    assert all(tensor.isfinite().all() for tensor in checkpoint["weights"].values())
    assert f"{run.name}: failed" in cli("report", tmp_path / "runs").out


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("recipe.stpes=3", "Did you mean recipe.steps?"),
        ("model=basline", "Did you mean baseline?"),
        ("modle=full", "Did you mean model?"),
        ("model.head_widht=3", "Did you mean model.head_width?"),
        ("model.head_width=wide", "model.head_width=wide"),
        ("trainer.devcies=2", "Did you mean trainer.devices?"),
        ("trainer.max_steps=2", "recipe.steps"),
        ("trainer.devices=3", "recipe.batch_size=8"),
        ("recipe.steps=0", "recipe.steps=0"),
        ("recipe.optimiser=lion", "muon"),
        ("recipe.target_miou=70", "recipe.target_miou=70"),
        ("seed=0,1", "Add -m"),
        ("data=cityscapes", "needs data.root"),
        ("data.root=somewhere", "data=custom"),
        ("data.ignore=[sing]", "Did you mean sign?"),
        ("model._target_=no.Such", "cannot be imported"),
        ("init=nowhere", "nowhere does not exist"),
    ],
)
def test_a_mistake_is_refused_in_a_line_before_any_work(tmp_path, override, expected):
    message = refusal("train", override, f"out={tmp_path}/runs")
    assert expected in message and len(message.splitlines()) <= 2 and "overrides" not in message
    assert not (tmp_path / "runs").exists()


def test_a_wrong_root_is_named_once_for_a_whole_sweep(tmp_path, small):
    sweep = ["train", "-m", "experiment=ablation", "data=camvid", f"out={tmp_path}/runs"]
    (line,) = refusal(*sweep, "data.root=/no/such (é)").splitlines()
    assert "/no/such (é)" in line
    assert "is not camvid" in refusal(*sweep, small[1])


def test_a_users_own_config_joins_the_grid(tmp_path, small):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/mine.yaml").write_text("_target_: tiny.Tiny\nwidth: 8\n")
    words = ["-m", "experiment=ablation", "model=baseline,mine", *small, *QUICK, "recipe.steps=1"]
    cli("train", *words, "--config-dir", tmp_path / "conf", f"out={tmp_path}/runs")
    assert [info(run)["name"] for run in runs_in(tmp_path / "runs")] == ["baseline", "mine"]
    assert "--trust-code" in refusal("evaluate", runs_in(tmp_path / "runs")[1], tmp_path / "small")


@pytest.mark.parametrize(
    ("size", "working", "crop"), [((120, 120), [120, 120], 96), ((2160, 3840), [384, 680], 256)]
)
def test_scale_and_crop_follow_from_the_data(tmp_path, size, working, crop):
    for index in range(2):
        save(photo(index, size), tmp_path / f"set/images/{index}.jpg")
        save(blocks(size=size), tmp_path / f"set/masks/{index}.png")
    (tmp_path / "set/classes.txt").write_text("face\nleftEye")
    data = ["data=custom", f"data.root={tmp_path}/set", "recipe.steps=1", "recipe.batch_size=2"]
    config = yaml.safe_load((train(tmp_path / "runs", TINY[0], *data) / "config.yaml").read_text())
    assert (config["data"]["size"], config["recipe"]["crop"]) == (working, [crop, crop])
    assert config["recipe"]["flip"] is False


@pytest.mark.parametrize(("width", "working"), [(3, (984, 1312)), (12, (440, 592))])
def test_the_default_size_keeps_a_thin_class_two_pixels_wide(tmp_path, width, working):
    mask = np.zeros((1500, 2000), np.uint8)
    mask[100:1400, 500 : 500 + width] = 1
    data = ["data=custom", f"data.root={make_folders(tmp_path / 'set', [mask] * 2)}"]
    run = train(tmp_path / "runs", TINY[0], *data, "recipe.steps=1", "recipe.batch_size=2")
    config = yaml.safe_load((run / "config.yaml").read_text())
    assert config["data"]["size"] == pytest.approx(working, rel=0.03)
    assert config["recipe"]["crop"] == [256, 256]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_whose_data_changes_fails_and_goes_on_once_it_is_restored(
    tmp_path, small, monkeypatch, workers
):
    words = ["train", "model._target_=tiny.Meddler", *QUICK, *small, f"data.workers={workers}"]
    kept = shutil.copytree(tmp_path / "small/masks", tmp_path / "kept")
    with monkeypatch.context() as patch:
        patch.setenv("BLANK", str(tmp_path / "small/masks"))
        assert "data changed while it was in use" in refusal(*words, f"out={tmp_path}/runs")
    (run,) = runs_in(tmp_path / "runs")
    assert info(run)["state"] == "failed" and not (run / "metrics.json").exists()
    shutil.copytree(kept, tmp_path / "small/masks", dirs_exist_ok=True)
    assert_same_training(
        train(tmp_path / "runs", *words[1:]), train(tmp_path / "unbroken", *words[1:])
    )


def test_fine_tuning_keeps_the_features_and_classes_of_the_same_name(toy_run, tmp_path, small):
    (tmp_path / "small/classes.txt").write_text("lawn\nroad")
    start_from = [*small, *QUICK, "recipe.steps=1", "recipe.lr=1e-9", f"init={toy_run}"]
    run = train(tmp_path / "runs", *start_from)
    old, new = (load_file(path / "model.safetensors") for path in (toy_run, run))
    torch.testing.assert_close(new["detail.1.0.0.weight"], old["detail.1.0.0.weight"])
    torch.testing.assert_close(new["head.2.weight"][1], old["head.2.weight"][2])
    assert "another network" in refusal(
        "train", *start_from, "model=baseline", f"out={tmp_path}/other"
    )


def test_saving_test_scores_adds_to_the_run(toy_run, toy, tmp_path):
    run = shutil.copytree(toy_run, tmp_path / toy_run.name)
    assert "--split test --save" in cli("report", run, "--split", "test").out
    miou = cli("evaluate", run, toy, "--split", "test", "--save", "--json").json["miou"]
    assert list(json.loads((run / "metrics.json").read_text())) == ["val", "test"]
    assert pandas.read_csv(run / "per_image.csv")["split"].value_counts().tolist() == [24, 24]
    assert f"{100 * miou:.1f}" in cli("report", run, "--split", "test").out


def test_after_a_very_short_run_the_auxiliary_branch_still_finds_small_things(tmp_path):
    words = ["model=plus_aux", "model.head_width=128", "recipe.steps=30", "recipe.val_every=30"]
    words += ["recipe.batch_size=5", "recipe.crop=[72,72]", "recipe.scales=[1]", "recipe.colour=0"]
    iou = json.loads((train(tmp_path, *words) / "metrics.json").read_text())["val"]["iou"]
    assert min(iou["sign"], iou["strip"]) > 0.3  # with running averages, they score under 0.1


def test_a_run_is_finished_even_if_it_cannot_be_timed_or_exported(tmp_path, small, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("no such operator")

    words = ["train", *small, *TINY, f"out={tmp_path}/runs"]
    monkeypatch.setattr("braidseg.inference.benchmark.time_side_by_side", fail)
    monkeypatch.setattr("torch.onnx.export", fail)
    assert "could not be timed" in cli(*words).err
    (run,) = runs_in(tmp_path / "runs")
    assert info(run)["state"] == "finished" and "finished already" in cli(*words).err
    assert "Tiny" in cli("report", run).out


def test_a_callback_sees_each_validation_even_at_every_step(tmp_path, small):
    stop = "{_target_:pytorch_lightning.callbacks.EarlyStopping,"
    stop += "monitor:val/loss,patience:2,min_delta:9}"
    run = train(tmp_path / "runs", *small, *TINY, "recipe.val_every=1", f"callbacks.stop={stop}")
    assert (info(run)["stopped_by"], info(run)["step"]) == ("callback", 3)


def test_a_network_that_declares_its_encoder_pretrained_gets_the_encoders_rate(tmp_path, small):
    run = train(tmp_path / "runs", *small, *QUICK, "model._target_=tiny.Pretrained")
    groups = torch.load(run / "last.ckpt")["optimizer_states"][0]["param_groups"]
    rates = {group["name"].partition("_")[0]: group["initial_lr"] for group in groups}
    assert rates == {"rest": 0.006, "encoder": 0.006 / 4}
