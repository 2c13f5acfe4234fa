"""The package as a stranger gets it: in a fresh environment, without extras or a checkout."""

import os
import shlex
import shutil
import subprocess

import pytest
from support import QUICK, REPOSITORY, python

pytestmark = pytest.mark.slow


def test_a_wheel_and_a_git_url_install_and_work(tmp_path, small, request):
    python("-m", "venv", tmp_path / "env")
    request.addfinalizer(lambda: shutil.rmtree(tmp_path / "env"))  # gigabytes
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(program, *words, status=0):
        command = [tmp_path / "env/bin" / program, *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    (tmp_path / "mine/model").mkdir(parents=True)
    (tmp_path / "mine/model/slim.yaml").write_text("defaults: [braid_n, _self_]\nwidth: 16\n")
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=REPOSITORY)
    sources = {"wheel": next(tmp_path.glob("*.whl")), "git": f"git+{REPOSITORY.as_uri()}"}
    for out, source in sources.items():
        run("pip", "uninstall", "--yes", "braidseg")
        run("pip", "install", "--quiet", source)
        own_config = ["--config-dir", "mine", "model=slim", "pretrained=false"]
        run("braidseg", "train", *own_config, *small, *QUICK, f"out={out}")
        (trained,) = (tmp_path / out).glob("slim-*")
        assert "slim" in run("braidseg", "report", out, "--out", f"{out}-report")
        run("braidseg", "export", trained, "--out", f"{out}.onnx")
        run("braidseg", "predict", f"{out}.onnx", "small/images", "--out", f"{out}-masks")
        assert len(list((tmp_path / f"{out}-masks/masks").glob("*.png"))) == 5

    logged = ["train", *small, *QUICK, "pretrained=false", "logger=tensorboard"]
    run(*shlex.split(run("braidseg", *logged, status=1).partition("Run: ")[2]))
    run("braidseg", *logged)
    assert list((tmp_path / "runs").rglob("*tfevents*"))
