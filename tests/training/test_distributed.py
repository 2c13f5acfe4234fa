"""Real processes, on the CPU and on loopback."""

import json
import signal
import socket
import subprocess
import sys

import pandas
import pytest
from support import (
    QUICK,
    TINY,
    TWO_STRANDS,
    assert_same_training,
    blocks,
    cli,
    info,
    make_folders,
    python,
    refusal,
    runs_in,
    train,
)

pytestmark = pytest.mark.slow


def data_with(tmp_path, val_images):
    make_folders(tmp_path / "set/train", [blocks()] * 4, first=20)
    make_folders(tmp_path / "set/val", [blocks()] * val_images)
    return [
        "data=custom",
        f"data.root={tmp_path}/set",
        "trainer.accelerator=cpu",
        "trainer.precision=32",
    ]


def assert_each_image_counted_once(run):
    """The processes' shared score equals that of one process scoring the saved weights."""
    assert info(run)["state"] == "finished"
    alone = json.loads((run / "metrics.json").read_text())["val"]["miou"]
    assert pandas.read_csv(run / "history.csv")["val_miou"].max() == pytest.approx(alone, abs=1e-12)


def test_a_sweep_of_two_and_three_processes(tmp_path):
    words = [*data_with(tmp_path, 5), *TINY, "recipe.batch_size=6", "trainer.devices=2,3"]
    cli("train", "-m", *words, f"out={tmp_path}/runs")
    assert len(runs_in(tmp_path / "runs")) == 2
    for run in runs_in(tmp_path / "runs"):
        assert_each_image_counted_once(run)


def test_two_strands_share_their_cache_between_processes_with_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "cache"))
    words = [*data_with(tmp_path, 3), *TWO_STRANDS, "trainer.devices=2"]
    cold = train(tmp_path / "cold", *words, "data.workers=1")
    assert_each_image_counted_once(cold)
    assert_same_training(train(tmp_path / "warm", *words), cold)


def test_two_processes_resume_exactly_with_one_val_image(tmp_path, monkeypatch):
    words = [*data_with(tmp_path, 1), *QUICK, "model._target_=tiny.Faulty", "trainer.devices=2"]
    unbroken = train(tmp_path / "unbroken", *words)
    assert_each_image_counted_once(unbroken)
    with monkeypatch.context() as patch:
        patch.setenv("SIGNAL_AT_STEP", "4")
        patch.setenv("SIGNAL", str(int(signal.SIGTERM)))
        refusal("train", *words, f"out={tmp_path}/runs")
    assert info(runs_in(tmp_path / "runs")[0])["step"] == 4
    assert_same_training(train(tmp_path / "runs", *words), unbroken)


def test_two_nodes_under_torchrun(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
    ]
    words = ["-m", "braidseg", "train", "-m", *data_with(tmp_path, 3), *TINY, "trainer.num_nodes=2"]
    words += ["seed=0,1", f"out={tmp_path}/runs"]
    nodes = [
        subprocess.Popen([*torchrun, f"--master-port={port}", f"--node-rank={n}", *words])
        for n in (0, 1)
    ]
    try:
        assert [node.wait(600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert len(runs_in(tmp_path / "runs")) == 2
    for run in runs_in(tmp_path / "runs"):
        assert_each_image_counted_once(run)


def test_submitit_requeues_a_pre_empted_job(tmp_path, small, monkeypatch):
    words = [*small, *QUICK, "model._target_=tiny.Faulty"]
    unbroken = train(tmp_path / "unbroken", *words)
    monkeypatch.setenv("SIGNAL_AT_STEP", "4")
    monkeypatch.setenv("SIGNAL", str(int(signal.SIGUSR2)))
    python(
        "-m",
        "braidseg",
        "train",
        "-m",
        "hydra/launcher=submitit_local",
        *words,
        f"out={tmp_path}/runs",
    )
    logs = "".join(path.read_text() for path in (tmp_path / "runs").rglob("*_log.err"))
    assert "continuing from step 4" in logs
    assert_same_training(runs_in(tmp_path / "runs")[0], unbroken)
