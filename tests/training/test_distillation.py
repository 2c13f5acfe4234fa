import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy
from support import (
    SMALL_STRANDS,
    TINY,
    assert_same_training,
    blocks,
    cli,
    dataset,
    info,
    make_folders,
    photo,
    refusal,
    runs_in,
    save,
    train,
    write_clip,
)

import braidseg
from braidseg.cache import TEACHERS
from braidseg.data import sizes, teacher
from braidseg.data.crops import TrainingStream, coarse, under_crop
from braidseg.data.transforms import Augmentation
from braidseg.data.unlabelled import with_unlabelled
from braidseg.errors import UserError
from braidseg.inference.loading import load_segmenter
from braidseg.media.images import read_rgb
from braidseg.models import Output
from braidseg.runs import own_teacher
from braidseg.runs.catalogue import architecture_for
from braidseg.scaling import InputSize
from braidseg.training.losses import SegmentationLoss


def augmentation(size, crop):
    return Augmentation(InputSize(*size, exact=True), crop, [0.75, 1, 2], True, 0)


@given(st.integers(6, 30), st.integers(6, 30), st.integers(4, 24), st.integers(0, 999))
def test_the_teachers_answers_move_with_the_image(rows, columns, cells, seed):
    """The image and the answers are the same two ramps, at different resolutions."""

    def ramps(height, width):
        steps = [(np.arange(n) + 0.5) * 255 / n for n in (width, height)]
        return np.stack(np.meshgrid(*steps)).round().astype(np.uint8)

    size = 4 * rows, 4 * columns
    rgb = np.dstack([*ramps(*size), np.zeros(size, np.uint8)])
    crop = augmentation(size, (4 * cells, 4 * cells))(rgb, np.zeros(size, np.uint8), [seed], True)
    taught = (
        under_crop(torch.tensor(ramps(2 * rows, 2 * columns)), coarse(crop.origins)).numpy() / 255
    )
    shown = crop.rgb.reshape(cells, 4, cells, 4, 3).mean((1, 3)).transpose(2, 0, 1)[:2]
    inside = crop.labels.reshape(cells, 4, cells, 4).max((1, 3)) == 0
    assert inside.any() and not taught[:, ~inside].any()
    np.testing.assert_allclose(255 * taught[:, inside], shown[:, inside], atol=4)


def test_the_loss_is_scipys_divergence_and_padding_weighs_nothing():
    logits, others = np.random.default_rng(0).normal(size=(2, 2, 3, 4, 5)).astype(np.float32)
    taught = softmax(others, 1)
    expected = 4 * entropy(taught, softmax(logits / 2, 1), axis=1)[:, 1:].mean()
    taught[:, :, 0] = 0
    unlabelled = torch.full((2, 16, 20), 255, dtype=torch.uint8)
    loss = SegmentationLoss(torch.ones(3), dice=1)
    parts = loss(Output(torch.tensor(logits)), unlabelled, 0, torch.tensor(taught))
    assert parts["loss"].item() == parts["teacher_loss"].item() == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(("pictures", "share"), [(1, 1 / 5), (4, 1 / 2), (12, 1 / 2)])
def test_every_picture_is_drawn_and_labelled_ones_keep_half(tmp_path, pictures, share):
    make_folders(tmp_path / "data/train", [blocks()] * 4)
    make_folders(tmp_path / "data/val", [blocks()], first=4)
    for index in range(pictures):
        save(photo(50 + index), tmp_path / f"more/{index}.jpg")
    opened = with_unlabelled(dataset(tmp_path / "data"), tmp_path / "more")
    stream = TrainingStream(opened, augmentation((48, 64), (32, 32)), seed=0)
    drawn = [stream.sample_at(position) for position in range(40)]
    assert set(drawn) == {*opened.unlabelled, *opened.labelled("train")}
    assert np.mean([sample.mask is None for sample in drawn]) == share


def test_pictures_that_score_the_run_are_never_taught(tmp_path):
    for first, split in enumerate(("train", "val", "test")):
        make_folders(tmp_path / "data" / split, [blocks()], first=first)
    for index in (1, 2, 7):
        save(photo(index, (96, 128)), tmp_path / f"{index}.jpg", quality=90)
    write_clip(tmp_path / "clip.mp4", [photo(20 + n // 15) for n in range(45)])
    for ours in ("data/previews/a.png", "runs/one/samples/val/a.jpg"):
        save(photo(30), tmp_path / ours)
    (tmp_path / "runs/one/run.json").touch()
    opened = with_unlabelled(dataset(tmp_path / "data"), tmp_path)
    names = sorted(sample.image.name for sample in opened.unlabelled)
    assert names == ["000000.jpg", "000001.jpg", "000002.jpg", "7.jpg"]
    assert "2 of the pictures" in opened.messages("warning")[-1]


def test_a_student_learns_from_unlabelled_photos_what_its_labels_do_not_show(
    toy, toy_export, tmp_path
):
    shutil.copytree(toy, tmp_path / "data")
    images = (tmp_path / "data/train/images").rename(tmp_path / "photos é")
    shutil.rmtree(tmp_path / "data/train/masks")
    for index, path in enumerate(sorted(images.iterdir())[:8]):  # all that is labelled is sky
        sky = np.tile(read_rgb(path)[:1, :1], (96, 128, 1))
        save(sky, tmp_path / f"data/train/images/{index}.png")
        save(np.full_like(sky, (70, 130, 180)), tmp_path / f"data/train/masks/{index}.png")
    common = [*TINY, "data=custom", f"data.root={tmp_path}/data", "recipe.steps=60"]
    common += ["recipe.val_every=60", "recipe.lr=0.03"]
    alone = train(tmp_path / "alone", *common)
    taught = train(
        tmp_path / "taught",
        *common,
        f"teacher={toy_export}",
        f"data.unlabelled={tmp_path}/photos é",
    )
    rgb = read_rgb(next((toy / "val/images").iterdir()))
    wanted = braidseg.load(toy_export)(rgb)
    agreement = [(braidseg.load(r, trust_code=True)(rgb) == wanted).mean() for r in (alone, taught)]
    assert agreement[1] > agreement[0] + 0.2
    assert info(taught)["settings"].keys() - info(alone)["settings"].keys() == {
        "teacher",
        "data.unlabelled",
    }
    assert pd.read_csv(taught / "history.csv")["teacher_loss"].gt(0).all()


def test_without_a_teacher_a_sweep_trains_one_first(small, tmp_path, monkeypatch):
    stand_in = architecture_for("braid_teacher", SMALL_STRANDS | {"pretrained": False})
    monkeypatch.setattr(own_teacher, "named_architecture", lambda *_, **__: stand_in)
    monkeypatch.setattr(sizes.View, "steps", lambda *_: 4)
    save(photo(50), tmp_path / "more/0.jpg")
    words = ["train", "-m", *TINY, *small, f"data.unlabelled={tmp_path}/more", f"out={tmp_path}/r"]
    assert "unknown" in refusal(*words, "model.unknown=1") and not runs_in(tmp_path / "r")

    cli(*words, "seed=0,1")
    *students, taught_by = runs_in(tmp_path / "r")
    assert len(students) == 2 and info(taught_by)["name"] == "braid_teacher"
    for student in students:
        assert yaml.safe_load((student / "config.yaml").read_text())["teacher"] == str(taught_by)
        assert pd.read_csv(student / "history.csv")["teacher_loss"].gt(0).all()
    assert cli(*words, "seed=0").err.count("is finished already") == 2


def test_the_teacher_is_asked_once(toy_run, tmp_path, monkeypatch):
    first = train(tmp_path / "first", *TINY, f"teacher={toy_run}")
    monkeypatch.delattr(teacher, "load_segmenter")
    assert_same_training(first, train(tmp_path / "again", *TINY, f"teacher={toy_run}"))


def test_a_teacher_replaced_as_it_is_read_leaves_no_answers(toy, toy_export, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "cache"))
    path = Path(shutil.copy(toy_export, tmp_path))

    def replace_and_load(*args, **keys):
        Path(shutil.copy(toy_export, tmp_path / "newer")).replace(path)
        return load_segmenter(*args, **keys)

    monkeypatch.setattr(teacher, "load_segmenter", replace_and_load)
    opened = dataset(toy)
    with pytest.raises(UserError, match="changed while it was read"):
        teacher.teacher_probabilities(path, opened, {opened.splits["train"][0]})
    assert not list((tmp_path / "cache" / TEACHERS).rglob("*.npz"))


def test_classes_are_matched_by_name(toy, toy_run):
    usual = dataset(toy)
    names = usual.labels.names
    reverse = dataset(toy, classes={name: names.index(name) for name in reversed(names)})
    one, other = (
        np.load(
            *teacher.teacher_probabilities(toy_run, opened, {opened.splits["train"][0]}).values()
        )["probabilities"]
        for opened in (usual, reverse)
    )
    np.testing.assert_allclose(one, other[::-1], atol=1)


def test_unsuitable_teachers_are_refused(toy, toy_run, small, tmp_path):
    out = f"out={tmp_path}/runs"
    assert "same classes" in refusal("train", *TINY, *small, f"teacher={toy_run}", out)
    taught = ["train", *TINY, f"teacher={toy_run}", out]
    assert "no photos or videos" in refusal(*taught, f"data.unlabelled={toy}/val")
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8")
    assert "cut.jpg" in refusal(*taught, f"data.unlabelled={tmp_path}/cut.jpg")

    swapped = shutil.copytree(toy, tmp_path / "swapped")
    shutil.rmtree(swapped / "val")
    assert "trained on val images" in refusal(*taught, "data=custom", f"data.root={swapped}")

    foreign = train(tmp_path / "foreign", *TINY, *small)
    assert "its code is not run" in refusal("train", *TINY, *small, f"teacher={foreign}", out)
    assert not (tmp_path / "runs").exists()
