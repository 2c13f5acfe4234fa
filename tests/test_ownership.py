"""Every command that writes where the user points: what it replaces, and what it leaves."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import TINY, cli, make_cityscapes, photo, python, refusal, save, train, write_clip

from braidseg import UserError
from braidseg.ledger import LEDGER
from braidseg.media.overlay import blend
from braidseg.ownership import OutputFile, OutputFolder, holds_results

STORED = Path(__file__).parent / "format-1"
MODEL, RUN = STORED / "model.onnx", STORED / "run"
SHARED = (LEDGER, f"{LEDGER}.lock", "classes.txt", "results.csv")
KILLED = """
import os, sys
from pathlib import Path
from braidseg.cli.main import main

rename, left = Path.replace, int(sys.argv.pop(1))

def step():
    global left
    if (left := left - 1) < 0:
        os._exit(9)

def replace(*paths):
    step()
    rename(*paths)
    step()

Path.replace = replace
main()
"""


def command(out, *inputs):
    return ["predict", MODEL, *inputs, "--out", out, "--backend", "onnxruntime"]


def predict(out, *inputs, status=0):
    return cli(*command(out, *inputs), status=status).err


def contents(folder):
    files = (
        path for path in sorted(folder.rglob("*")) if path.is_file() and path.name not in SHARED
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def copy_with_new_times(folder):
    return shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copyfile)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def days(tmp_path):
    return [save(photo(day, (96, 128)), tmp_path / f"day{day}/IMG.jpg") for day in (1, 2)]


def test_another_input_of_the_same_name_gets_a_name_of_its_own(out, days):
    predict(out, days[0])
    first = contents(out)
    days[1].replace(days[0])  # as on a memory card that was emptied
    said = predict(out, days[0])
    both = contents(out)
    assert both.items() > first.items() and len(both) == 4
    assert f"IMG is {next((out / 'masks').glob('IMG-*')).stem}" in said
    predict(out, days[0])
    assert contents(out) == both


def test_an_input_replaces_its_own_results_in_a_copied_folder(out, days, toy_export):
    predict(out, days[0])
    copy = copy_with_new_times(out)
    cli("predict", toy_export, shutil.move(days[0], days[1]), "--out", copy)
    assert contents(copy).keys() == contents(out).keys() and contents(copy) != contents(out)


def test_a_video_and_photos_named_like_its_frames_are_kept_apart(out, tmp_path):
    predict(out, save(photo(5), tmp_path / "in/clip/000001.png").parents[1])
    before = contents(out)
    assert "clip is clip-" in predict(out, write_clip(tmp_path / "clip.mp4", [photo(0)] * 3))
    assert contents(out).items() > before.items()


def test_a_changed_result_stops_only_a_call_that_would_replace_it(out, days, tmp_path):
    predict(out, days[0])
    mask, other = out / "masks/IMG.png", save(photo(3), tmp_path / "a.png")
    stat = mask.stat()
    mask.write_bytes(bytes(stat.st_size))
    os.utime(mask, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    before = contents(out)
    assert "changed since" in predict(out, other, days[0], status=1)
    assert contents(out) == before
    predict(out, other, days[1])
    assert contents(out).items() > before.items()


def test_masks_are_not_added_to_a_dataset_and_the_refusal_leaves_no_trace(out, days):
    save(photo(0), out / "masks/other.png")
    assert "another --out" in predict(out, days[0], status=1)
    assert [path.name for path in out.rglob("*")] == ["masks", "other.png"]


@pytest.mark.parametrize("steps", range(6))
def test_a_kill_neither_locks_the_folder_nor_leaves_litter(out, days, toy_export, steps):
    if steps % 2:
        cli("predict", toy_export, days[0], "--out", out, "--backend", "onnxruntime")
    python("-c", KILLED, steps, *command(out, days[0]), status=9)
    predict(out, days[0])
    assert list(contents(out)) == ["masks/IMG.png", "overlays/IMG.jpg"]


def test_two_commands_share_a_folder(out, tmp_path):
    for number in range(40):
        save(photo(number), tmp_path / f"day{number % 2}/{number // 2}.png")
    commands = [command(out, tmp_path / f"day{day}") for day in (0, 1)]
    children = [subprocess.Popen([sys.executable, "-m", "braidseg", *words]) for words in commands]
    assert [child.wait() for child in children] == [0, 0]
    together = contents(out)
    assert len((out / "results.csv").read_text().splitlines()) == 41
    for words in commands:
        cli(*words)
    assert len(together) == 80 and contents(out) == together


def test_work_in_progress_is_neither_cleared_nor_overtaken(out):
    with OutputFolder(out) as first, first.write("a.txt", "one") as temporary:
        assert first.claim(["a.txt"], "one")
        temporary.write_text("one")
        with OutputFolder(out) as second:
            assert not second.claim(["a.txt"], "two")
    assert contents(out) == {"a.txt": b"one"}


def test_a_damaged_ledger_is_named(out, days):
    predict(out, days[0])
    (out / LEDGER).write_bytes(b"nothing" * 99)
    assert "damaged" in predict(out, days[0], status=1)


def as_version_0_1_left_predictions(out):
    stats = {name: (out / name).stat() for name in contents(out)}
    lines = [ascii((name, stat.st_size, stat.st_mtime_ns)) for name, stat in stats.items()]
    for name in SHARED:
        (out / name).unlink(missing_ok=True)
    (out / ".braidseg-predictions").write_text("\n".join(lines) + "\n('masks/cut")


@pytest.mark.parametrize("copied", [False, True])
def test_predictions_of_version_0_1_are_taken_over(out, days, tmp_path, copied, monkeypatch):
    def as_it_painted(rgb, labels, label_set):
        painted = blend(rgb, labels, label_set.palette)
        painted[-15:] = 24  # the legend
        return painted

    monkeypatch.setattr("braidseg.inference.predict.overlay", as_it_painted)
    clip = write_clip(tmp_path / "clip.mp4", [photo(n, (96, 128)) for n in range(3)])
    predict(out, days[0], clip)
    as_version_0_1_left_predictions(out)
    assert holds_results(out)
    out = copy_with_new_times(out) if copied else out
    before = {name: data for name, data in contents(out).items() if name[0] != "."}
    (out / "masks/.partial-123-IMG.png").touch()

    nearly = np.array(Image.open(days[0]))
    nearly[20:24, 60:64] ^= 128
    assert "IMG is IMG-" in predict(out, save(nearly, tmp_path / "IMG.png"))
    assert "same name" not in predict(out, days[0], clip)
    assert contents(out).items() > before.items() and len(contents(out)) == len(before) + 2


def test_a_changed_prediction_of_version_0_1_is_kept(out, days):
    predict(out, days[0], "--matte", "car")
    as_version_0_1_left_predictions(out)
    save(photo(0), out / "mattes/IMG.png")
    assert "changed since" in predict(out, days[0], "--matte", "car", status=1)


@pytest.fixture(scope="module")
def finished_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    cli("report", RUN, "--out", folder)
    return folder


@pytest.fixture
def report(finished_report, out):
    return shutil.copytree(finished_report, out)


def test_a_report_leaves_a_papers_figure_alone(out):
    (out / "figures").mkdir(parents=True)
    (out / "figures/curves.pdf").write_text("mine")
    assert "curves.pdf" in refusal("report", RUN, "--out", out)
    assert contents(out) == {"figures/curves.pdf": b"mine"}


def test_a_report_removes_only_its_own_untouched_leftovers(report, tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run", ignore=shutil.ignore_patterns("samples"))
    for name in ("errors.png", "mine.pdf"):
        (report / "figures" / name).write_text("mine")
    cli("report", run, "--out", report)
    assert [name for name, data in contents(report).items() if data == b"mine"] == [
        "figures/errors.png",
        "figures/mine.pdf",
    ]
    assert not (report / "figures/predictions.png").exists() and holds_results(report)
    assert "changed since" in refusal("report", RUN, "--out", report)


def test_a_full_disk_leaves_the_last_report_whole(report, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(report)
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in refusal("report", RUN, "--out", report)
    assert contents(report) == before


def as_version_0_1_left_a_report(report):
    (report / LEDGER).unlink()
    names = list(contents(report))
    for name in names:
        os.utime(report / name, (time.time() - 3,) * 2)
    (report / ".braidseg-report").write_text(json.dumps(names))
    os.utime(report / ".braidseg-report", (time.time() - 1,) * 2)


@pytest.mark.parametrize("copied", [False, True])
def test_a_report_of_version_0_1_is_taken_over(report, copied):
    as_version_0_1_left_a_report(report)
    cli("report", RUN, "--out", copy_with_new_times(report) if copied else report)


def test_a_changed_report_of_version_0_1_is_kept(report):
    as_version_0_1_left_a_report(report)
    (report / "table.tex").write_text("mine")
    assert "table.tex was changed since" in refusal("report", RUN, "--out", report)


def test_a_submission_replaces_only_a_submission(tmp_path):
    root = make_cityscapes(tmp_path / "data")
    run = train(tmp_path / "runs", *TINY, "data=cityscapes", f"data.root={root}")
    words = ["evaluate", run, root, "--split", "test", "--trust-code", "--submission"]
    for _ in range(2):
        cli(*words, tmp_path / "ours.zip")
    (tmp_path / "theirs.zip").write_text("mine")
    assert "another --submission" in refusal(*words, tmp_path / "theirs.zip")
    assert (tmp_path / "theirs.zip").read_text() == "mine" and not holds_results(tmp_path)


def test_a_lone_file_without_a_ledger_may_be_recognised_until_it_is_changed(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    with pytest.raises(UserError, match="another --out"):
        OutputFile(path, "--out", lambda _: False)
    with OutputFile(path, "--out", lambda _: True).write() as temporary:
        temporary.write_text("new")
    assert contents(tmp_path) == {"model.onnx": b"new"}
    path.write_text("edited")
    with pytest.raises(UserError, match="changed since"):
        OutputFile(path, "--out", lambda _: True)


@pytest.mark.parametrize(
    ("words", "suffix"),
    [(["export", RUN, "--out"], ".onnx"), (["check", "toy", "--sheet"], ".jpg")],
)
def test_an_export_or_a_sheet_replaces_only_its_own_kind(tmp_path, words, suffix):
    ours, theirs = tmp_path / f"ours{suffix}", tmp_path / f"theirs{suffix}"
    for _ in range(2):
        cli(*words, ours)
    theirs.write_text("mine")
    assert f"another {words[-1]}" in refusal(*words, theirs)
    assert theirs.read_text() == "mine" and ours.stat().st_size > 1000
