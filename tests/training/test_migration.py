"""Runs that the release of format 1 really left unfinished, made here from its commit."""

import io
import json
import os
import shutil
import subprocess
import tarfile

import pandas
import pytest
import torch
from support import (
    QUICK,
    REPOSITORY,
    blocks,
    cli,
    info,
    make_folders,
    python,
    refusal,
    runs_in,
    save,
)

pytestmark = pytest.mark.slow

RELEASE = "1344d21"
STOPPING = """
import argparse, os, signal, sys
argparse.ArgumentParser._check_help = lambda *_: None  # the release knows no Python 3.14
from braidseg.cli.main import main
from braidseg.data.datamodule import TrainingStream
draw = TrainingStream.__getitem__
def draw_and_stop(stream, position):
    if position == 16:
        os.kill(os.getpid(), signal.SIGTERM)
    return draw(stream, position)
TrainingStream.__getitem__ = draw_and_stop
main()
"""
# The release took a tall matrix's norm in another order, which moves float32's last bit.
IN_OUR_ORDER = """
from timm.optim import muon
from braidseg.cli.main import main
iterate = muon.zeropower_via_newtonschulz
muon.zeropower_via_newtonschulz = lambda x, *a, **k: iterate(x.contiguous(), *a, **k)
main()
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    command = ["git", "-C", REPOSITORY, "archive", RELEASE, "src", "conf"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return os.environ | {"PYTHONPATH": str(folder / "src"), "BRAIDSEG_CACHE": str(folder / "cache")}


@pytest.mark.parametrize(
    "choices",
    [
        ["model=full", "model.head_width=16"],
        ["model=braid_s", "backbone=test_efficientnet", "pretrained=false", "recipe.optimiser=sgd"],
    ],
)
def test_it_goes_on_as_the_release_would_have(released, tmp_path, choices):
    root = make_folders(tmp_path / "set", [blocks()] * 12)
    for path in root.glob("*/*.png"):  # as frames of clips, which are now held out whole
        path.rename(path.with_stem(f"clip{int(path.stem) % 3}_{path.stem}"))
    words = ["data=custom", f"data.root={root}", *QUICK, "recipe.steps=9", *choices]
    python("-c", STOPPING, "train", *words, f"out={tmp_path}/runs", env=released, status=143)
    (run,) = runs_in(tmp_path / "runs")
    assert (info(run)["format_version"], info(run)["step"]) == (1, 5)
    theirs = shutil.copytree(run, tmp_path / "theirs")
    python("-c", IN_OUR_ORDER, "resume", theirs, env=released)

    assert "continuing from step 5" in cli("resume", run).err
    assert info(run)["state"] == "finished"
    assert (run / "split.json").read_text() == (theirs / "split.json").read_text()
    pandas.testing.assert_frame_equal(*(pandas.read_csv(r / "history.csv") for r in (run, theirs)))
    last = [torch.load(folder / "last.ckpt")["weights"] for folder in (run, theirs)]
    torch.testing.assert_close(*last, rtol=0, atol=0)


def test_it_keeps_the_masks_and_the_split_that_the_release_chose(released, tmp_path):
    """Today such a folder prompts a question, and its own val split is found."""
    for first, part in ((0, "set_train"), (8, "set_val")):
        root = make_folders(tmp_path / "set" / part, [blocks()] * 8, first=first)
        for mask in (root / "masks").iterdir():
            save(blocks((0, 1, 1)), root / "expert" / mask.name)
    words = ["data=custom", f"data.root={tmp_path}/set", *QUICK, "model=baseline"]
    python("-c", STOPPING, "train", *words, f"out={tmp_path}/runs", env=released, status=143)
    (run,) = runs_in(tmp_path / "runs")
    assert "data.masks" in refusal("check", tmp_path / "set")
    fingerprint = info(run)["data_fingerprint"]
    assert "continuing from step 5" in cli("resume", run).err
    assert (info(run)["state"], info(run)["data_fingerprint"]) == ("finished", fingerprint)
    scored = pandas.read_csv(run / "per_image.csv")
    assert len(scored) == len(json.loads((run / "split.json").read_text())["val"]) < 8
