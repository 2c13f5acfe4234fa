"""The docs' commands and code as printed, but with short schedules and no download."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import nbclient
import nbformat
import pytest
from support import REPOSITORY, TINY, cli, info, make_camvid, photo, runs_in, write_clip

import braidseg

pytestmark = pytest.mark.slow


def code_blocks(page):
    """Each block's language and code, and its file if the text before it ends by naming one."""
    pattern = r"(?:`([\w/-]+\.(?:py|yaml))`:\n\n)?^```(\w+)\n(.*?)^```"
    found = re.findall(pattern, (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code, file) for file, language, code in found]


def replaced(code, changes):
    for old, new in changes.items():
        code = code.replace(old, new)
    return code


def in_a_shell(code, folder, shorter):
    """`shorter` is added to each `braidseg train`."""
    function = f"""braidseg() {{
        if [ "$1" = train ]; then set -- "$@" {shlex.join(shorter)}; fi
        {shlex.quote(sys.executable)} -m braidseg "$@"
    }}\n"""
    done = subprocess.run(
        ["bash", "-ec", function + code], cwd=folder, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def outputs_of(notebook, folder):
    notebook = nbclient.execute(notebook, cwd=folder, timeout=600)
    return [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]


def as_notebook(cells):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])


@pytest.fixture
def follow(tmp_path, toy, monkeypatch):
    for folder in ("images", "masks"):
        shutil.copytree(toy / "train" / folder, tmp_path / "my-photos" / folder)
    write_clip(tmp_path / "clip.mp4", [photo(0)])
    shutil.copytree(toy / "val/images", tmp_path / "more-photos")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setattr("http.server.HTTPServer.serve_forever", lambda server: None)

    def run(page, shorten):
        done = []
        commands = re.findall(r"^braidseg (.*)$", (REPOSITORY / page).read_text(), re.MULTILINE)
        for words in (shlex.split(command, comments=True) for command in commands):
            words = [
                m for word in words for m in (sorted(Path().glob(word)) if "*" in word else [word])
            ]
            shorter = ["pretrained=false", *shorten(words)] if words[0] == "train" else []
            done.append((words[0], cli(*words, *shorter)))
        return done

    return run


def leave_other_runs():
    """One that the docs' pattern matches too, one on other data, and the demo's folder."""
    own = ["data=custom", "data.root=my-photos", "pretrained=false"]
    cli("train", "model=braid_m", *own, "recipe.steps=1", "seed=1")
    cli("train", *TINY)
    cli("train", *TINY, "out=runs/demo")


def newest_of(folder):
    (run,) = folder.glob("runs/braid_m-custom-s0-*")
    return f"is used: runs/{run.name}"


def test_the_page_on_your_own_data(follow, tmp_path):
    leave_other_runs()
    done = follow("docs/your-data.md", lambda words: ["recipe.steps=80"])
    assert [name for name, _ in done] == [
        "check",
        "train",
        "predict",
        "train",
        "report",
        "live",
        "export",
        "predict",
    ]
    assert newest_of(tmp_path) in dict(done)["export"].err
    assert (tmp_path / "site/index.html").exists() and list(tmp_path.glob("round2/labels/*.json"))
    assert (tmp_path / "segmented/overlays/clip.mp4").exists()


def test_the_readme_beside_other_runs(follow, tmp_path):
    leave_other_runs()
    camvid = [f"data.root={make_camvid(tmp_path / 'camvid')}", "seed=0"]

    def shorten(words):
        return ["recipe.steps=2", *(camvid if "data=camvid" in words else [])]

    done = follow("README.md", shorten)
    assert [name for name, _ in done] == ["train", "report", "train", "live", "predict"]
    assert newest_of(tmp_path) in dict(done)["predict"].err
    assert (tmp_path / "segmented/overlays/clip.mp4").exists()
    assert "aspp_resnet" in (tmp_path / "report/table.md").read_text()
    (code,) = [code for language, code, _ in code_blocks("README.md") if language == "python"]
    exec(code.replace("500", "2"), names := {})
    assert names["module"].global_step == 2

    (scoring,) = [code for _, code, _ in code_blocks("docs/studies.md") if "--save" in code]
    for run in sorted(tmp_path.glob("runs/*-camvid-*"))[1:]:
        shutil.rmtree(run)  # each costs a process
    printed = in_a_shell(scoring.replace(" camvid ", " ./camvid "), tmp_path, [])
    assert "camvid, test split" in printed


def test_the_page_on_your_own_idea(tmp_path):
    shorter = ["data=camvid", f"data.root={make_camvid(tmp_path / 'camvid')}", "pretrained=false"]
    shorter += ["recipe.steps=2", "recipe.val_every=2", "recipe.crop=[48,48]"]
    fewer = {
        "seed=0,1,2": "seed=0",
        "plus_aux,plus_aafm,plus_cgm,full,aspp_resnet,": "",
        "n_trials=8": "n_trials=2",
    }
    printed, cells = "", []
    for language, code, file in code_blocks("docs/your-idea.md"):
        if file:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_text(code)
        elif language == "sh":
            printed += in_a_shell(replaced(code, fewer), tmp_path, shorter)
        else:
            cells.append(code)

    sweep = {info(run)["name"]: info(run)["settings"] for run in runs_in(tmp_path / "runs/sweep")}
    assert sweep.keys() == {"baseline", "weighed"}
    assert sweep["weighed"]["model.fusion"] == "mine.WeighedFusion"
    assert sweep["weighed"]["model.cgm"] and "model.fusion" not in sweep["baseline"]
    assert {settings["recipe.loss"] for settings in sweep.values()} == {"mine.smoothed_loss"}
    assert printed.count("Weakest at step 2: val/iou/") == 4
    assert "could not be" not in printed and "The best trial is" in printed
    trials = runs_in(tmp_path / "runs/search")
    assert len({info(run)["settings"]["recipe.lr"] for run in trials}) == 2

    outputs = outputs_of(as_notebook(cells), tmp_path)
    assert "weighed" in outputs[0]["text/plain"]
    assert sum("image/png" in output for output in outputs) == 2


def test_the_page_on_python(follow, tmp_path):
    cells = [code for _, code, _ in code_blocks("docs/python.md")]
    shorter = {"=500": "=2", "batch_size=8": "batches_per_epoch=2", "trained=True": "trained=False"}
    cells = [replaced(code, shorter) for code in cells]
    cells.insert(1, "SegmentationModule.load_from_checkpoint(best.best_model_path)")
    outputs_of(as_notebook(cells), tmp_path)
    assert {info(run)["name"] for run in runs_in("runs")} == {"baseline", "small_network"}
    assert (tmp_path / "curves.pdf").exists()
    cli("predict", "model.safetensors", "clip.mp4", "--out", "segmented")


def test_notebooks_use_documented_names_and_those_exist():
    page, modules = (REPOSITORY / "docs/python.md").read_text(), r"(charts|tables|pictures)\.(\w+)"
    documented = set(re.findall(modules, page))
    for module, name in documented:
        assert hasattr(import_module(f"braidseg.analysis.{module}"), name), name
    assert all(name in page for name in braidseg.__all__)
    for path in [*REPOSITORY.glob("notebooks/*.ipynb"), REPOSITORY / "docs/your-idea.md"]:
        text = path.read_text()
        assert set(re.findall(modules + r"\(", text)) <= documented, path
        assert set(re.findall(r"(?:from|import) (braidseg\.[\w.]+)", text)) == {"braidseg.analysis"}


@pytest.mark.parametrize(
    ("script", "page"),
    [
        ("braid-accuracy/chart.py", "README.md"),
        ("braid-tuning/table.py", "experiments/braid-tuning/README.md"),
        ("camvid-ablation/table.py", "experiments/camvid-ablation/README.md"),
    ],
)
def test_a_table_is_that_of_the_committed_results(script, page):
    table = runpy.run_path(str(REPOSITORY / "experiments" / script))["table"]()
    assert table in (REPOSITORY / page).read_text()


def anchors_of(path):
    text = (path / "README.md" if path.is_dir() else path).read_text()
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_make_target_exists():
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    pages = ["*.md", "docs/*.md", "experiments/*/*.md"]
    for page in (path for pattern in pages for path in REPOSITORY.glob(pattern)):
        text = page.read_text()
        for link, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", text):
            target = page.parent / link if link else page
            assert target.exists(), (page, link)
            assert not anchor or anchor in anchors_of(target), (page, link, anchor)
        assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets), page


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
        outputs = outputs_of(nbformat.read(path, 4), path.parent)
        assert any("image/png" in output for output in outputs), path.name
