import csv
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from support import TINY, blocks, cli, make_folders, refusal, runs_in

from braidseg.analysis import tables
from braidseg.analysis.comparison import compare
from braidseg.analysis.runs import load_runs
from braidseg.analysis.statistics import difference


def test_one_comparison_is_welchs_interval():
    one, other = [0.51, 0.53, 0.56], [0.40, 0.47, 0.44]
    ours, theirs = (
        difference(one, other, 1),
        stats.ttest_ind(one, other, equal_var=False).confidence_interval(),
    )
    assert (ours.mean - ours.margin, ours.mean + ours.margin) == pytest.approx(tuple(theirs))


@pytest.mark.parametrize(
    ("seeds", "others", "spread"),
    [(3, 3, 1), (3, 3, 3), (2, 2, 3), (2, 5, 3), (3, 8, 3), (5, 5, 0.3)],
)
def test_five_intervals_hold_together_95_times_in_100(seeds, others, spread):
    rng, trials, held = np.random.default_rng(0), 1500, 0
    for _ in range(trials):
        baseline = rng.normal(0, 1, others).tolist()
        gaps = [
            difference(rng.normal(gain, spread, seeds).tolist(), baseline, 5) for gain in range(5)
        ]
        held += all(abs(gap.mean - gain) <= gap.margin for gain, gap in enumerate(gaps))
    assert held / trials > 0.935  # 95%, less three standard errors of this simulation


@pytest.fixture
def fake(toy_run, tmp_path):
    """Adds runs like the real one, with chosen scores and settings."""

    def add(name, mious, settings=None, speed=None, **changes):
        for seed, miou in enumerate(mious):
            run = tmp_path / "runs" / f"{name}-{len(runs_in(tmp_path / 'runs'))}"
            shutil.copytree(toy_run, run, ignore=shutil.ignore_patterns("*.ckpt", "*.safetensors"))
            files = {
                n: json.loads((run / f"{n}.json").read_text())
                for n in ("run", "metrics", "benchmark")
            }
            files["run"] |= {
                "name": name,
                "seed": seed,
                "changed_in_model": [],
                "group": str((name, settings, changes)),
                **changes,
            }
            files["run"]["settings"] |= settings or {}
            files["metrics"]["val"]["miou"] = miou
            files["benchmark"] |= speed or {}
            for file, contents in files.items():
                (run / f"{file}.json").write_text(json.dumps(contents))
        return compare(load_runs([tmp_path / "runs"]))

    return add


def rows(study):
    header, body = tables.summary(study)
    return {row[0]: dict(zip(header, row, strict=True)) for row in body}


def test_verdicts(fake):
    fake("full", [0.60, 0.61, 0.62])
    fake("baseline", [0.50, 0.51, 0.52])
    fake("plus_aux", [0.50, 0.52, 0.54])
    fake("plus_cgm", [0.40, 0.41, 0.42])
    (study,) = fake("lucky", [0.9]).studies
    assert {name: row["Verdict"] for name, row in rows(study).items()} == {
        "baseline": "reference",
        "plus_aux": "not distinguishable",
        "plus_cgm": "worse",
        "full": "better",
        "lucky": "cannot tell",
    }
    assert rows(study)["baseline"]["mIoU"] == "51.0 ± 1.0"


def test_only_like_is_compared(fake):
    fake("baseline", [0.5, 0.51])
    fake("baseline", [0.7, 0.71], {"recipe.steps": 999})
    fake("full", [0.72, 0.73], {"recipe.steps": 999}, speed={"hardware": "another"})
    fake("full", [0.2], state="running")
    fake("full", [0.72], {"recipe.steps": 999})
    comparison = fake("baseline", [0.1], data_fingerprint="other")
    study, other_data = sorted(comparison.studies, key=lambda study: -len(study.groups))
    full = rows(study)["full (recipe.steps=999)"]
    assert (full["Against"], full["Seeds"]) == ("baseline (recipe.steps=999)", "2")
    assert full["FPS"].endswith("(2)") and "recipe.steps" in tables.notes(study)[0]
    assert len(other_data.groups) == 1 and len(comparison.left_out) == 2


def test_other_code_is_never_averaged(fake):
    fake("baseline", [0.5])
    (study,) = fake("baseline", [0.6], code="abc").studies
    assert "baseline (code=abc)" in rows(study)


NASTY = ["<b>x</b>", "=1+1", "50%_a&b", "$\\frac{", "a|b"]


@pytest.fixture(scope="module")
def nasty_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nasty")
    root = make_folders(folder / "=set", [blocks(range(5))] * 5)
    (root / "classes.txt").write_text("\n".join(NASTY))
    cli(
        "train",
        "-m",
        *TINY,
        "data=custom",
        f"data.root={root}",
        "recipe.lr=0.01,0.02",
        f"out={folder}/runs",
    )
    printed = cli("report", folder / "runs", "--out", folder / "report").out
    assert all(name in printed for name in NASTY) and printed.endswith("index.html\n")
    return folder / "report"


def test_names_stay_text(nasty_report):
    page, latex, markdown = (
        (nasty_report / n).read_text() for n in ("index.html", "table.tex", "table.md")
    )
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>x" not in page + markdown and r"a\|b" in markdown
    assert r"50\%\_a\&b" in latex and r"\$\textbackslash{}frac\{" in latex and r"\toprule" in latex
    cells = [cell for row in csv.reader((nasty_report / "table.csv").open()) for cell in row]
    assert "iou/=1+1" in cells and not any(cell.startswith("=") for cell in cells)


def test_the_page_stands_alone_in_a_narrow_browser(nasty_report, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    page = (nasty_report / "index.html").read_text()
    assert "http" not in page.replace("base64,", "\0").split("\0")[0]
    probe = """<script>onload = () => { document.body.style.width = "340px";
      document.title = [document.body.scrollWidth <= 380, document.images.length > 5,
        [...document.images].every(image => image.naturalWidth > 0)].join() }</script>"""
    (tmp_path / "alone.html").write_text(page + probe)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    shown = subprocess.run(
        [browser, *flags, "--dump-dom", tmp_path / "alone.html"], capture_output=True, text=True
    )
    assert "<title>true,true,true</title>" in shown.stdout


def test_a_report_replaces_only_its_own_files(toy_run, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "another --out" in refusal("report", toy_run, "--out", tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
