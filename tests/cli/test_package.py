"""What the package does as a whole: what it imports, and whom it calls."""

import json
import os
import re
import tomllib

import pytest
from support import REPOSITORY, TINY, python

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


def test_the_runtime_is_a_part_of_the_package():
    whole, runtime = (
        tomllib.loads((REPOSITORY / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "runtime")
    )
    for key in ("version", "requires-python", "scripts"):
        assert runtime[key] == whole[key]
    extras = [project["optional-dependencies"].values() for project in (whole, runtime)]
    theirs, own = (
        {*project["dependencies"], *(line for lines in more for line in lines)}
        for project, more in zip((whole, runtime), extras, strict=True)
    )
    assert [re.match(r"[\w-]+", line)[0] for line in own - theirs] == ["opencv-python-headless"]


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
