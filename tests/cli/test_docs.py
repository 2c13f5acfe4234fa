"""The docs' commands as printed, but with short schedules and no download."""

import re
import shlex
import shutil

import nbclient
import nbformat
import pytest
from support import REPOSITORY, cli, make_camvid, photo, runs_in, write_clip

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(tmp_path, toy, monkeypatch):
    for folder in ("images", "masks"):
        shutil.copytree(toy / "train" / folder, tmp_path / "my-photos" / folder)
    write_clip(tmp_path / "clip.mp4", [photo(0)])
    monkeypatch.chdir(tmp_path)

    def run(page, shorten):
        commands = re.findall(r"^braidseg (.*)$", (REPOSITORY / page).read_text(), re.MULTILINE)
        for words in (shlex.split(command, comments=True) for command in commands):
            words = [next(tmp_path.glob(word)) if "*" in word else word for word in words]
            cli(*words, *(["pretrained=false", *shorten(words)] if words[0] == "train" else []))
        return [command.split()[0] for command in commands]

    return run


def test_the_page_on_your_own_data(follow, tmp_path):
    done = follow("docs/your-data.md", lambda words: ["recipe.steps=80"])
    assert done == ["check", "train", "report", "export", "predict"]
    assert (tmp_path / "segmented/overlays/clip.mp4").exists()


def test_the_readme(follow, tmp_path):
    camvid = [f"data.root={make_camvid(tmp_path / 'camvid')}", "seed=0"]

    def shorten(words):
        return ["recipe.steps=2", *(camvid if "data=camvid" in words else [])]

    assert follow("README.md", shorten) == ["train", "predict", "train", "report"]
    assert (tmp_path / "segmented/overlays/clip.mp4").exists()
    assert "aspp_resnet" in (tmp_path / "report/table.md").read_text()


def test_every_link_and_make_target_exists():
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    pages = ["*.md", "docs/*.md", "experiments/*/*.md"]
    for page in (path for pattern in pages for path in REPOSITORY.glob(pattern)):
        text = page.read_text()
        for link in re.findall(r"\]\((?!https:)([^)#]+)", text):
            assert (page.parent / link).exists(), (page, link)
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
        notebook = nbclient.execute(nbformat.read(path, 4), cwd=path.parent, timeout=600)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert any("image/png" in output.get("data", {}) for output in outputs), path.name
