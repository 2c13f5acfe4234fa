"""Damaged runs, odd flags and unusable folders give a line, never a traceback."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import cli, info, python, refusal

import braidseg

RUN = Path(__file__).parents[1] / "format-1/run"
DAMAGE = [b"", b"\0" * 99, b"\xff\xfe\x01", b"[1]", b'{"format_version": 1, "val": {}}']


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RUN, tmp_path / "runs/one")


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["run.json", "metrics.json", "benchmark.json"])
def test_a_run_with_damaged_records_is_named_and_left_out(run, name, damage):
    shutil.copytree(RUN, run.with_name("two"))
    (run / name).write_bytes(damage)
    assert name in refusal("report", run) and name in cli("report", run.parent).err
    with pytest.raises(braidseg.UserError, match=name):
        braidseg.read_runs(run)


@pytest.mark.parametrize(
    ("names", "damage"),
    [
        (["history.csv", "samples/val/worst0-truth.png"], b""),
        (["history.csv", "samples/val/index.json"], b"[1]"),
        (["history.csv"], b"step,main_loss,val_miou\n1,x,y\n"),
    ],
)
def test_a_report_goes_on_without_a_damaged_curve_or_picture(run, tmp_path, names, damage):
    for name in names:
        (run / name).write_bytes(damage)
    said = cli("report", run, "--out", tmp_path / "report").err.splitlines()
    assert [sum(name in line for line in said) for name in names] == [1] * len(names)
    assert (tmp_path / "report/figures/seeds.pdf").exists()


@pytest.mark.parametrize("damage", [*DAMAGE, b"data: 3"])
def test_a_damaged_config_is_named(run, tmp_path, damage):
    (run / "run.json").write_text(json.dumps(info(run) | {"state": "interrupted"}))
    (run / "config.yaml").write_bytes(damage)
    assert "config.yaml" in refusal("resume", run)
    assert "config.yaml" in refusal("export", run, "--out", tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("-m seed=3,4 model=baseline,full --cfg job", "seed: 3"),
        ("--multirun seed=range(5,9) --cfg=job", "seed: 5"),
        ("-m experiment=ablation -c job", "seed:"),
        ("model=braid_n --cfg job --resolve", "pretrained: true"),
        ("-m seed=0,1 --info defaults", "recipe/fast"),
    ],
)
def test_hydra_shows_a_config(words, shown):
    assert shown in cli("train", *words.split()).out


@pytest.mark.parametrize(
    "words",
    [
        "--resolve",
        "-m --run",
        "--cfg job --info",
        "--cfg job --package absent",
        "--config-name absent",
        "--config-dir absent",
        "--experimental-rerun absent",
        "--shell-completion",
        "-m seed=0,( --cfg job",
    ],
)
def test_hydras_refusals_are_one_line(words):
    assert len(refusal("train", *words.split()).splitlines()) == 1


def test_an_unusable_home_names_the_setting_that_moves_the_cache(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder below it
    moved = ("BRAIDSEG_CACHE", "MPLCONFIGDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
    environment = {k: v for k, v in os.environ.items() if k not in moved}
    environment["HOME"] = str(tmp_path / "file/home")
    (line,) = python("-m", "braidseg", "check", "toy", status=1, env=environment).err.splitlines()
    assert "BRAIDSEG_CACHE" in line
    assert not python("-m", "braidseg", "report", RUN, "--out", tmp_path, env=environment).err


def test_a_cache_that_has_become_read_only_names_it_too(small, monkeypatch):
    def refuse(path, *_, **__):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "replace", refuse)
    assert "BRAIDSEG_CACHE" in refusal("check", small[1].removeprefix("data.root="))
