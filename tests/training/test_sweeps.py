import errno
import json
import os
import pickle
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from support import (
    QUICK,
    TINY,
    assert_same_training,
    blocks,
    cli,
    info,
    refusal,
    runs_in,
    save,
    start,
    train,
)

import braidseg
from braidseg.data.datamodule import TrainingStream
from braidseg.runs import identity

FAULTY = ["model._target_=tiny.Faulty", *QUICK, "recipe.steps=14", "recipe.val_every=5"]


def interrupt(monkeypatch, step, number, *words):
    with monkeypatch.context() as patch:
        patch.setenv("SIGNAL_AT_STEP", str(step))
        patch.setenv("SIGNAL", str(int(number)))
        return cli(*words, status=128 + number)


@pytest.mark.parametrize(
    ("step", "number"), [(3, signal.SIGINT), (5, signal.SIGTERM), (12, signal.SIGTERM)]
)
def test_a_signal_saves_and_resuming_is_exact_without_replay(
    tmp_path, small, monkeypatch, step, number
):
    unbroken = train(tmp_path / "unbroken", *small, *FAULTY)
    interrupt(monkeypatch, step, number, "train", *small, *FAULTY, f"out={tmp_path}/runs")
    (run,) = runs_in(tmp_path / "runs")
    assert (info(run)["state"], info(run)["step"]) == ("interrupted", step)
    assert f"unfinished, at step {step} of 14" in cli("report", run).out
    assert "--trust-code" in refusal("resume", run)

    drawn, draw = [], TrainingStream.__getitem__
    monkeypatch.setattr(TrainingStream, "__getitem__", lambda s, n: drawn.append(n) or draw(s, n))
    cli("resume", run, "--trust-code")
    assert drawn == [*range(4 * step, 4 * 14), *range(4 * 14)]  # then BatchNorm is settled
    assert_same_training(run, unbroken)


def test_a_real_network_resumes_exactly(tmp_path, small, monkeypatch):
    words = [*small, *QUICK, "model=full", "model.head_width=16"]
    unbroken, draw = train(tmp_path / "unbroken", *words), TrainingStream.__getitem__
    with monkeypatch.context() as patch:
        patch.setattr(TrainingStream, "__getitem__", lambda s, n: draw(s, n) if n < 18 else 1 / 0)
        assert "ZeroDivisionError" in cli("train", *words, f"out={tmp_path}/runs", status=1).err
    assert_same_training(train(tmp_path / "runs", *words), unbroken)


def test_the_same_command_skips_continues_and_starts(tmp_path, small, monkeypatch):
    words = ["train", "-m", *small, *FAULTY, f"out={tmp_path}/runs"]
    cli(*words, "seed=0,1")
    stamps = {path: path.stat().st_mtime_ns for path in (tmp_path / "runs").glob("*/[!.]*.*")}
    stamps = {path: stamp for path, stamp in stamps.items() if ".sweeps" not in path.parts}
    interrupt(monkeypatch, 7, signal.SIGTERM, *words, "seed=0,1,2,3")
    assert len(runs_in(tmp_path / "runs")) == 3
    said = cli(*words, "seed=0,1,2,3").err
    assert [said.count(t) for t in ("finished already", "continuing from step 7", "starting")] == [
        2,
        1,
        1,
    ]
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    assert len({info(run)["group"] for run in runs_in(tmp_path / "runs")}) == 1


def test_only_what_affects_the_result_makes_a_new_run(tmp_path, small, monkeypatch):
    def count(*overrides):
        cli("train", *small, *TINY, f"out={tmp_path}/runs", *overrides)
        return len(runs_in(tmp_path / "runs"))

    assert count() == 1
    moved = shutil.copytree(tmp_path / "small", tmp_path / "moved")
    assert (
        count(f"data.root={moved}", "logger=tensorboard", "data.workers=1", "backbone=resnet18")
        == 1
    )
    assert count("recipe.lr=0.001") == 2
    save(1 - blocks(), moved / "masks/002.png")
    assert count(f"data.root={moved}") == 3
    monkeypatch.setattr(identity, "training_code", lambda: "edited")
    assert count() == 4


def test_the_training_code_that_is_hashed_exists():
    package = Path(identity.__file__).parents[1]
    assert all(any(package.glob(pattern)) for pattern in identity.TRAINING_CODE)


def test_resume_says_what_has_changed(tmp_path, small, monkeypatch):
    interrupt(monkeypatch, 3, signal.SIGTERM, "train", *small, *FAULTY, f"out={tmp_path}/runs")
    (run,) = runs_in(tmp_path / "runs")
    group, moved = info(run)["group"], shutil.copytree(tmp_path / "small", tmp_path / "moved")
    save(1 - blocks(), tmp_path / "small/masks/002.png")
    assert "has changed" in refusal("resume", run, "--trust-code")
    monkeypatch.setattr(identity, "training_code", lambda: "edited")
    assert "code has changed" in cli("resume", run, "--trust-code", "--data", moved).err
    assert info(run)["state"] == "finished" and info(run)["group"] != group


def test_a_run_that_is_running_is_left_alone(tmp_path, small, monkeypatch):
    words = ["train", *small, *FAULTY, f"out={tmp_path}/runs"]
    interrupt(monkeypatch, 3, signal.SIGTERM, *words)
    (run,) = runs_in(tmp_path / "runs")
    with FileLock(run / ".lock"):
        assert "already running" in cli(*words).err
    assert info(run)["step"] == 3


def test_a_failure_shows_at_once_and_the_sweep_goes_on(tmp_path, small):
    said = refusal(
        "train", "-m", *small, *FAULTY, "model.nan_after=98,2,99", f"out={tmp_path}/runs"
    )
    assert said.index("NaN") < said.rindex("starting")
    assert sorted(info(run)["state"] for run in runs_in(tmp_path / "runs")) == [
        "failed",
        "finished",
        "finished",
    ]


def test_a_full_disk_loses_nothing_saved(tmp_path, small, monkeypatch):
    words, write = ["train", *small, *FAULTY, f"out={tmp_path}/runs"], Path.write_bytes
    interrupt(monkeypatch, 3, signal.SIGTERM, *words)
    (run,) = runs_in(tmp_path / "runs")
    saved = (run / "last.ckpt").read_bytes()

    def half_then_full(path, contents):
        write(path, contents[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", half_then_full)
        assert "No space left" in refusal(*words)
    assert (run / "last.ckpt").read_bytes() == saved and not list(run.glob(".partial*"))
    assert "continuing from step 3" in cli(*words).err


@pytest.mark.parametrize("had_bf16", [True, False])
def test_a_run_goes_on_with_another_kind_of_cpu(tmp_path, small, monkeypatch, had_bf16):
    words = ["train", *small, *FAULTY, "trainer.precision=auto", f"out={tmp_path}/runs"]
    monkeypatch.setattr("braidseg.runs.machine.has_bf16", lambda _: had_bf16)
    interrupt(monkeypatch, 3, signal.SIGTERM, *words)
    monkeypatch.setattr("braidseg.runs.machine.has_bf16", lambda _: not had_bf16)
    assert "continuing from step 3" in cli(*words).err
    (run,) = runs_in(tmp_path / "runs")
    used = "bf16-mixed+32-true" if had_bf16 else "32-true+bf16-mixed"
    assert [*braidseg.read_runs(run)["precision"]] == [used]
    monkeypatch.setattr("braidseg.runs.machine.has_bf16", lambda _: had_bf16)
    assert "finished already" in cli(*words).err


def test_checkpoints_are_saved_by_time(tmp_path, small):
    words = ["train", *small, *FAULTY, "checkpoint_minutes=0", f"out={tmp_path}/runs"]
    process = start(*words, SIGNAL_AT_STEP="8", SIGNAL=str(int(signal.SIGKILL)))
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert torch.load(runs_in(tmp_path / "runs")[0] / "last.ckpt")["progress"]["step"] == 7


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickled_checkpoint_runs_nothing(tmp_path, small, monkeypatch):
    interrupt(monkeypatch, 3, signal.SIGTERM, "train", *small, *FAULTY, f"out={tmp_path}/runs")
    (run,) = runs_in(tmp_path / "runs")
    (run / "last.ckpt").write_bytes(pickle.dumps(Trap(tmp_path / "ran"), protocol=2))
    assert "not loaded" in refusal("resume", run, "--trust-code")
    assert "pickled" in refusal("evaluate", run / "last.ckpt", tmp_path / "small")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_twenty_sigkills_change_nothing(tmp_path, small):
    words = ["train", "-m", *small, *TINY, "recipe.steps=150", "recipe.val_every=20", "seed=0,1,2"]
    words += ["checkpoint_minutes=0"]
    start(*words, f"out={tmp_path}/unbroken").join()

    def steps_done():
        return sum(info(run)["step"] for run in runs_in(tmp_path / "killed"))

    rng, kills = random.Random(0), 0
    # Aiming at progress, not at the clock, spreads the kills over the sweep on any machine.
    for goal in sorted([*rng.sample(range(1, 420), 18), 150, 300]):
        process = start(*words, f"out={tmp_path}/killed")
        least = min(steps_done() + 1, 449)
        while process.is_alive() and steps_done() < max(goal, least):
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        kills += process.exitcode == -signal.SIGKILL
    start(*words, f"out={tmp_path}/killed").join()
    assert kills == 20
    pairs = list(zip(runs_in(tmp_path / "killed"), runs_in(tmp_path / "unbroken"), strict=True))
    assert len(pairs) == 3
    for killed, unbroken in pairs:
        assert_same_training(killed, unbroken)
        assert json.loads((killed / "metrics.json").read_text()) == json.loads(
            (unbroken / "metrics.json").read_text()
        )
