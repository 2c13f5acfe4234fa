"""What the package does as a whole: what it imports, whom it calls, and how it installs."""

import json
import os
import re
import shlex
import shutil
import zipfile

import nbclient
import nbformat
import pytest
from support import QUICK, REPOSITORY, TINY, cli, photo, python, runs_in

WATCHED = """
import sys
calls = []

def refuse(event, arguments):
    local = event == "socket.connect" and isinstance(arguments[1], str)
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto") and not local:
        calls.append(arguments)
        raise OSError("no network in this test")

sys.addaudithook(refuse)
from braidseg.cli.main import main
try:
    main()
finally:
    import json, os
    loaded = [name for name, module in sys.modules.items() if module]
    print(json.dumps({"calls": repr(calls), "modules": loaded, "environment": dict(os.environ)}))
"""
SWITCHES = {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "NNCF_CI": "1",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def watched(*words):
    """Runs the command with its sockets refused, and none of the switches set from outside."""
    environment = {
        k: v for k, v in os.environ.items() if k not in ("CI", "DO_NOT_TRACK", *SWITCHES)
    }
    return json.loads(python("-c", WATCHED, *words, env=environment).out.splitlines()[-1])


def test_help_reports_and_exports_need_no_torch(toy_run, toy_export, toy, tmp_path):
    assert not {"torch", "numpy"} & set(watched("--help")["modules"])
    assert "torch" not in watched("report", toy_run, "--out", tmp_path / "report")["modules"]
    assert list((tmp_path / "report/figures").glob("offsets-*"))
    assert (
        "torch"
        not in watched("predict", toy_export, toy / "val/images", "--out", tmp_path)["modules"]
    )


@pytest.mark.slow
def test_nothing_calls_home(tmp_path, small, toy_run):
    trained = watched(
        "train", *small, *TINY, "logger=wandb", "logger.offline=true", f"out={tmp_path}/runs"
    )
    exported = watched("export", toy_run, "--int8", "--out", tmp_path / "a.onnx")
    for seen in (trained, exported):
        assert seen["calls"] == "[]" and "openvino_telemetry" not in seen["modules"]
        assert seen["environment"].items() >= SWITCHES.items()
    loaded = {*trained["modules"], *exported["modules"]}
    assert loaded >= {"albumentations", "onnxruntime", "openvino", "nncf", "wandb"}


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout(tmp_path, small):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=REPOSITORY)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert (
        str(tmp_path) in python("-c", "import braidseg; print(braidseg.__file__)", **elsewhere).out
    )
    python("-m", "braidseg", "train", *small, *QUICK, "pretrained=false", **elsewhere)
    assert (
        "braid_n" in python("-m", "braidseg", "report", "runs", "--out", "report", **elsewhere).out
    )


@pytest.mark.slow
def test_the_page_on_your_own_data(tmp_path, toy, monkeypatch):
    """Its commands as printed, but with a short schedule and no download."""
    import av

    for folder in ("images", "masks"):
        shutil.copytree(toy / "train" / folder, tmp_path / "my-photos" / folder)
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, width=64, height=48)
        container.mux(
            stream.encode(av.VideoFrame.from_ndarray(photo(0), "rgb24")) + stream.encode()
        )
    monkeypatch.chdir(tmp_path)
    page = (REPOSITORY / "docs/your-data.md").read_text()
    commands = re.findall(r"^braidseg (.*)$", page, re.MULTILINE)
    assert [command.split()[0] for command in commands] == [
        "check",
        "train",
        "report",
        "export",
        "predict",
    ]
    for words in map(shlex.split, commands):
        words = [next(tmp_path.glob(word)) if "*" in word else word for word in words]
        cli(*words, *["pretrained=false", "recipe.steps=80"] * (words[0] == "train"))
    assert (tmp_path / "segmented/overlays/clip.mp4").exists()


@pytest.mark.slow
def test_the_demo_and_its_notebooks(tmp_path):
    """Shortened: `make demo` itself takes minutes."""
    cli("train", "-m", "experiment=demo", "recipe.steps=2", f"out={tmp_path}/runs/demo")
    table = cli("report", tmp_path / "runs/demo").out
    assert (
        "aspp_resnet (resnet18, random start)" in table
        and len(runs_in(tmp_path / "runs/demo")) == 6
    )
    notebooks = sorted(
        shutil.copytree(REPOSITORY / "notebooks", tmp_path / "notebooks").glob("*.ipynb")
    )
    assert len(notebooks) == 3
    for path in notebooks:
        notebook = nbclient.execute(nbformat.read(path, 4), cwd=path.parent, timeout=600)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert any("image/png" in output.get("data", {}) for output in outputs), path.name
