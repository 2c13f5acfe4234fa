import csv
import json
import os
import shutil
import subprocess

import pytest
from support import TINY, blocks, cli, make_folders, refusal, runs_in

from braidseg.analysis import charts, tables
from braidseg.analysis.comparison import compare
from braidseg.analysis.runs import load_runs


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


def test_the_notes_give_every_precision_that_was_used(fake):
    (study,) = fake("baseline", [0.5, 0.51], precision="bf16-mixed").studies
    assert tables.notes(study)[0].endswith("images, bf16-mixed.")
    (study,) = fake("full", [0.6], precision="32-true").studies
    every_row, precisions, *_ = tables.notes(study)
    assert every_row.endswith("images.")
    assert precisions == "The runs differ in precision: 2 in bf16-mixed, 1 in 32-true."


def test_other_code_is_never_averaged(fake):
    fake("baseline", [0.5])
    (study,) = fake("baseline", [0.6], code="abc").studies
    assert [*rows(study)] == ["baseline (training code 1)", "baseline (training code 2)"]


def test_a_label_names_the_teacher_not_its_hash(fake, tmp_path):
    fake("baseline", [0.5])
    fake("full", [0.6], {"teacher": "0123456789ab"})
    (config,) = (tmp_path / "runs").glob("full*/config.yaml")
    config.write_text(
        config.read_text().replace("teacher: null", "teacher: /a/big/model.safetensors")
    )
    assert "full (teacher=big)" in rows(compare(load_runs([tmp_path / "runs"])).studies[0])


def test_a_table_for_a_paper(fake, tmp_path):
    fake("baseline", [0.50, 0.52, 0.51], speed={"fps": 90})
    fake("full", [0.61, 0.62, 0.60], speed={"fps": 50})
    fake("full", [0.58, 0.59, 0.59], {"model.width": 8}, speed={"fps": 70})
    words = ["report", tmp_path / "runs", "--out", tmp_path / "report", "--against", "Ours (k=3)"]
    cli(*words, "--rename", "full=Ours (k=3)", "--rename", "full (model.width=8)=Thin & light")
    latex = (tmp_path / "report/table.tex").read_text()
    first, second, third = latex.split("\\midrule\n")[1].splitlines()[:3]
    assert first.startswith(r"Ours (k=3) & 3 & \textbf{61.0 $\pm$ 1.0} &  & reference")
    assert second.startswith("baseline & 3 & 51.0") and r"\textbf{90.0 $\pm$ 0.0}" in second
    assert third.startswith(r"Thin \& light") and "worse" in second
    assert "\\caption{Results on toy, val split (24 images).}\n\\label{tab:results}" in latex
    assert "would halve" not in latex and "would be detected" in latex
    for figure in (tmp_path / "report/figures").glob("*.pdf"):
        contents = figure.read_bytes()
        assert b"/FontFile2" in contents and b"/Type3" not in contents
        assert b"/DCTDecode" not in contents
    assert {path.suffix for path in (tmp_path / "report/figures").iterdir()} == {".png", ".pdf"}
    assert "baseline" in refusal(*words[:2], "--against", "baselin")
    assert "ROW=NAME" in refusal(*words[:2], "--rename", "full")
    assert "two rows" in refusal(*words[:2], "--rename", "full=baseline")


def test_timings_that_disagree_are_marked_and_none_is_called_the_best(fake, tmp_path):
    fake("baseline", [0.5, 0.51], speed={"fps": 60})
    fake("full", [0.6, 0.62], speed={"fps": 80})
    timing = min((tmp_path / "runs").glob("full*/benchmark.json"))
    timing.write_text(json.dumps(json.loads(timing.read_text()) | {"fps": 40}))
    (study,) = compare(load_runs([tmp_path / "runs"])).studies
    assert [row["FPS"] for row in rows(study).values()] == ["60.0 ± 0.0", "60.0 ± 28.3†"]
    table = tables.summary(study)
    assert "FPS" not in {table.header[column] for _, column in tables.best_cells(table)}
    assert "† These timings disagree." in tables.notes(study)


def test_charts_name_their_points_and_count_their_bins(fake, toy_run):
    fake("baseline", [0.5])
    (study,) = fake("full", [0.5]).studies
    names = charts.speed_chart(study).axes[0].texts
    assert {"baseline", "full"} <= {name.get_text() for name in names}
    assert len({name.get_position() for name in names}) == 3
    pixels = study.groups[0].runs[0].metrics["val"]["bin_pixels"]["by_size"]
    assert sum(pixels.values()) == 24 * 96 * 128
    pixels["small"] = 20
    ticks = [tick.get_text() for tick in charts.objects_chart(study).axes[0].get_xticklabels()]
    assert ticks == [f"{name}\n{pixels[name]:,} pixels" for name in ("medium", "large")]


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


def test_latex_compiles_the_tables(nasty_report, tmp_path):
    latex = shutil.which("pdflatex") or pytest.skip("needs pdflatex on PATH")
    (run, _) = runs_in(nasty_report.parent / "runs")
    name = "Ours (λ ≥ 0.5, Δ), with a name that is far too long for one line"
    cli("report", run.parent, "--out", tmp_path, "--rename", f"{run.name}={name}")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{table}\end{document}"
    )
    done = subprocess.run([latex, "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout.decode()
    assert "tab:per-class" in (tmp_path / "paper.aux").read_text()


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
