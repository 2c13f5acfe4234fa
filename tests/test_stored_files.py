"""What users stored opens whole in every later release. Never remake the files in format-1/.

They came from these commands, on generated scenes; expected.npz holds what they then predicted.

braidseg train model=braid_s backbone=test_efficientnet pretrained=false model.width=8
    recipe.steps=400 recipe.crop=[64,64] trainer.precision=32
braidseg export RUN --out model.onnx
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import cli, dataset, info, refusal

import braidseg
from braidseg.files import json_hash
from braidseg.models.build import build_network
from braidseg.run_folder import RunFolder
from braidseg.runs.checkpoints import read_checkpoint
from braidseg.spec import FORMAT_VERSION

STORED = Path(__file__).parent / "format-1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


@pytest.mark.parametrize(
    ("model", "backend"),
    [
        ("run", "torch"),
        ("run/model.safetensors", "onnxruntime"),
        ("model.onnx", "onnxruntime"),
    ],
)
def test_they_predict_what_they_did(model, backend):
    expected = np.load(STORED / "expected.npz")
    segmenter = braidseg.load(STORED / model, backend=backend)
    assert segmenter.classes == expected["classes"].tolist()
    assert len(np.unique(expected["labels"])) > 3
    assert (segmenter(expected["rgb"]) == expected["labels"]).mean() > 0.999


def test_the_run_is_reported(run, tmp_path):
    miou = json.loads((run / "metrics.json").read_text())["val"]["miou"]
    assert f"{100 * miou:.1f}" in cli("report", run, "--out", tmp_path / "report").out
    assert braidseg.read_runs(run)["miou"].item() == miou


def test_its_checkpoint_gives_its_weights_again(run, toy):
    # The generated scenes may differ with the libraries that draw them.
    fingerprint = {"data_fingerprint": dataset(toy).fingerprint()}
    (run / "run.json").write_text(json.dumps(info(run) | fingerprint))
    (run / "model.safetensors").unlink()
    cli("resume", run)
    expected = np.load(STORED / "expected.npz")
    labels = braidseg.load(run, backend="torch")(expected["rgb"])
    assert (labels == expected["labels"]).mean() > 0.999


def test_every_networks_weights_keep_their_names_and_shapes():
    for stored in json.loads((STORED / "layouts.json").read_text()):
        weights = build_network(stored["architecture"], 3, trust_code=False).state_dict()
        layout = sorted((name, tensor.shape) for name, tensor in weights.items())
        assert json_hash(layout) == stored["layout"], stored["architecture"]


def test_a_newer_run_or_checkpoint_is_refused(run):
    checkpoint = torch.load(run / "last.ckpt")
    torch.save(checkpoint | {"format_version": FORMAT_VERSION + 1}, run / "last.ckpt")
    with pytest.raises(braidseg.UserError, match="Upgrade braidseg"):
        read_checkpoint(RunFolder(run))
    (run / "run.json").write_text(json.dumps(info(run) | {"format_version": FORMAT_VERSION + 1}))
    for command in ("report", "resume"):
        assert "Upgrade braidseg" in refusal(command, run)
