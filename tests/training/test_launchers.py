"""What schedulers and launchers do to a job."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support import QUICK, TINY, assert_same_training, cli, info, refusal, runs_in, train

from braidseg.runs.machine import choose_hardware

ONE = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "precision": "32"}
SRUN = {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "4", "SLURM_NNODES": "2", "SLURM_PROCID": "0"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2", "RANK": "0"}


def set_all(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("launcher", [SRUN, TORCHRUN])
def test_a_launchers_world_size_is_followed_or_refused(tmp_path, small, monkeypatch, launcher):
    set_all(monkeypatch, launcher)
    chosen = choose_hardware(ONE)
    assert (chosen["devices"], chosen["num_nodes"]) == (2, 2)
    said = refusal("train", *small, *TINY, "trainer.devices=4", f"out={tmp_path}/runs")
    assert "2 processes on each of 2 nodes" in said and not runs_in(tmp_path / "runs")


def test_a_run_of_one_process_is_not_resumed_by_four(tmp_path, small, monkeypatch):
    with monkeypatch.context() as patch:
        set_all(patch, {"SIGNAL_AT_STEP": "2", "SIGNAL": str(int(signal.SIGTERM))})
        words = [*small, *QUICK, "model._target_=tiny.Faulty", f"out={tmp_path}/runs"]
        cli("train", *words, status=143)
    set_all(monkeypatch, SRUN)
    assert "Make them agree" in refusal("resume", *runs_in(tmp_path / "runs"), "--trust-code")


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_slurm_batch_script_needs_no_srun(tmp_path, small, monkeypatch, devices):
    script = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_NODELIST": "127.0.0.1"}
    script |= {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    set_all(monkeypatch, script)
    words = [*small, *TINY, "trainer.accelerator=cpu", f"trainer.devices={devices}"]
    run = train(tmp_path / "runs", *words)
    assert info(run)["state"] == "finished" and info(run)["settings"]["trainer.devices"] == devices


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_sigterm_to_the_whole_process_group_saves(tmp_path, small, devices):
    words = [*small, *TINY, "recipe.steps=400", "recipe.val_every=100", "trainer.accelerator=cpu"]
    words.append(f"trainer.devices={devices}")
    command = [sys.executable, "-m", "braidseg", "train", *words, "data.workers=2"]
    with subprocess.Popen(
        [*command, f"out={tmp_path}/runs"], start_new_session=True, stderr=subprocess.PIPE
    ) as process:
        while process.poll() is None and not any(
            info(r)["step"] for r in runs_in(tmp_path / "runs")
        ):
            time.sleep(0.02)
        time.sleep(0.1)
        os.killpg(process.pid, signal.SIGTERM)
        said = process.communicate(timeout=120)[1].decode()
    (run,) = runs_in(tmp_path / "runs")
    assert process.returncode == 143 and "Traceback" not in said, said
    assert info(run)["state"] == "interrupted" and f"Saved at step {info(run)['step']}." in said
    assert_same_training(train(tmp_path / "runs", *words), train(tmp_path / "unbroken", *words))
