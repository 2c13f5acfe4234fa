"""The package as a stranger gets it: in a fresh environment, without extras or a checkout."""

import os
import shlex
import shutil
import subprocess

import pytest
from support import QUICK, REPOSITORY, photo, python, write_clip

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    """Runs a program of a fresh environment."""
    python("-m", "venv", tmp_path / "env")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(program, *words, status=0):
        command = [tmp_path / "env/bin" / program, *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    yield run
    shutil.rmtree(tmp_path / "env")  # gigabytes


def test_a_wheel_and_a_git_url_install_and_work(run, tmp_path, small):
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


def test_the_runtime_is_small_and_runs_exports(run, toy_run, toy_export, toy, tmp_path):
    run("pip", "install", "--quiet", f"git+{REPOSITORY.as_uri()}#subdirectory=runtime")
    files = [path for path in (tmp_path / "env/lib").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 500e6
    assert "torch" not in run("pip", "list")

    run("braidseg", "predict", toy_export, toy / "val/images", "--out", "out", "--labels", "coco")
    assert len(list(tmp_path.glob("out/overlays/*"))) == len(list(toy.glob("val/images/*")))
    assert "onnxruntime" in run("braidseg", "benchmark", toy_export)
    run("python", "-c", f"import braidseg.export.live; braidseg.load({str(toy_export)!r})")
    for words in (
        ["train"],
        ["check", "toy"],
        ["report", toy_run],
        ["resume", toy_run],
        ["evaluate", toy_export, "toy"],
        ["export", toy_run, "--out", "a.onnx"],
        ["benchmark", "full"],
        ["predict", toy_run, toy / "val/images", "--out", "more"],
    ):
        (line,) = run("braidseg", *words, status=1).splitlines()
        assert line.endswith("pip install ."), words
    write_clip(tmp_path / "clip.mp4", [photo(0)])
    said = run("braidseg", "predict", toy_export, "clip.mp4", "--out", "out", status=1)
    assert "pip install 'av>" in said
