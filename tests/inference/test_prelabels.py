"""What `predict` writes beside masks: shapes to correct, the table, and overlays."""

import csv
import json
import shutil
from itertools import combinations

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from stand_in import save_colour_model
from support import cli, dataset, photo, refusal, save, write_clip
from torch.nn import functional as F

import braidseg
from braidseg.data.drawing import draw_objects
from braidseg.inference.upsample import to_probabilities
from braidseg.labels import LabelSet
from braidseg.media.colours import tints
from braidseg.media.overlay import overlay
from braidseg.media.polygons import to_polygons

FORMATS = ["labelme", "coco"]


@pytest.fixture
def predict(toy_export, tmp_path):
    def run(*words, status=0):
        return cli("predict", toy_export, *words, "--out", tmp_path / "out", status=status).err

    return run


@pytest.fixture
def scenes(toy, tmp_path):
    (folder := tmp_path / "in").mkdir()
    return [shutil.copy(path, folder) for path in sorted((toy / "val/images").iterdir())[:3]]


def rows(out):
    with (out / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def blobs(seed, classes, size=(120, 160)):
    noise = np.random.default_rng(seed).normal(size=(classes, 6, 8))
    planes = [cv2.resize(plane, size[::-1], interpolation=cv2.INTER_CUBIC) for plane in noise]
    return np.argmax(planes, 0).astype(np.uint8)


def painted(polygons, size):
    """By pycocotools. What no polygon covers is -1."""
    objects = [(class_id + 1, [points.ravel().tolist()]) for class_id, points in polygons]
    return draw_objects(objects, size).astype(int) - 1


@given(st.integers(0, 999), st.integers(2, 5), st.booleans())
def test_polygons_are_true_to_their_labels_and_leave_no_gaps(seed, classes, has_background):
    labels = blobs(seed, classes, (240, 320))
    polygons = to_polygons(labels, 0 if has_background else None, True, labels.shape)
    again = painted(polygons, labels.shape)
    assert np.mean(again.clip(0) == labels) >= 0.98
    assert has_background or np.mean(again < 0) < 1e-3
    assert sum(len(points) for _, points in polygons) < np.count_nonzero(np.diff(labels)) / 2


def test_a_ring_keeps_its_hole_and_a_crack_its_line():
    labels = np.zeros((600, 800), np.uint8)
    cv2.circle(labels, (300, 300), 150, 1, 60)
    cv2.circle(labels, (300, 300), 40, 1, -1)
    cv2.polylines(labels, [np.array([[600, 20], [650, 300], [610, 580]])], False, 2, 2)
    for finest in [(600, 800), (300, 400)]:
        polygons = to_polygons(labels, 0, True, finest)
        again = painted(polygons, labels.shape).clip(0)
        assert len(polygons) == 3 and max(len(points) for _, points in polygons) < 100
        assert again[300, [300, 380, 450, 500]].tolist() == [1, 0, 1, 0]
        assert np.mean(again[labels == 2] == 2) > 0.6


@pytest.mark.parametrize("kind", FORMATS)
def test_prelabels_read_back_as_the_masks(predict, scenes, tmp_path, kind):
    turned = Image.Exif()
    turned[0x0112] = 6
    sideways = Image.open(scenes[0]).resize((512, 384)).transpose(Image.Transpose.ROTATE_90)
    save(sideways, phone := tmp_path / "in/my café.JPG", exif=turned, quality=98)
    predict(phone, "--labels", kind)
    predict(tmp_path / "in", "--labels", kind)  # it adds to the first, and replaces that picture
    out = tmp_path / "out"
    assert (out / "labels/my café.jpg").read_bytes() == phone.read_bytes()

    names, again = np.array((out / "classes.txt").read_text().splitlines()), dataset(out / "labels")
    assert len(again.refuse_if_broken().facts) == 4
    for sample in again.facts:
        mask = names[np.array(Image.open(out / f"masks/{sample.image.stem}.png"))]
        assert np.mean(np.array(again.labels.names)[again.read_labels(sample)] == mask) >= 0.98


def test_pycocotools_reads_the_coco_file(predict, scenes, tmp_path):
    predict(scenes[0], "--labels", "coco")
    coco, names = COCO(tmp_path / "out/labels/annotations.json"), rows(tmp_path / "out")[0]
    (image,) = coco.imgs.values()
    found = np.zeros((image["height"], image["width"]), int)
    for entry in coco.anns.values():
        found[coco.annToMask(entry) > 0] = entry["category_id"]
    assert len(np.unique(found)) > 1
    for number, category in coco.cats.items():
        share = float(names[f"share/{category['name']}"])
        assert np.mean(found == number) == pytest.approx(share, abs=0.015)


@pytest.mark.parametrize("kind", FORMATS)
def test_corrections_are_never_replaced(predict, scenes, tmp_path, kind):
    predict(*scenes, "--labels", kind)
    (other,) = set(FORMATS) - {kind}
    assert "other format" in predict(*scenes, "--labels", other, status=1)
    file = min(tmp_path.glob("out/labels/*.json"))
    file.write_text(corrected := json.dumps(json.loads(file.read_text()), indent=2))
    assert "changed since" in predict(*scenes, "--labels", kind, status=1)
    predict(*scenes)
    assert file.read_text() == corrected


def test_a_video_gives_a_frame_a_second_to_label_and_a_row_for_each(predict, scenes, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [np.array(Image.open(scenes[0]))] * 61)
    predict(clip, "--labels", "labelme")
    assert sorted(p.name for p in tmp_path.glob("out/labels/clip/*")) == [
        f"clip-{frame:06}.{suffix}" for frame in (0, 30, 60) for suffix in ("jpg", "json")
    ]
    assert [int(row["frame"]) for row in rows(tmp_path / "out")] == list(range(61))
    assert rows(tmp_path / "out")[30]["to_label"] == "labels/clip/clip-000030.jpg"
    (tmp_path / "out/labels/clip/clip-000060.json").write_text("corrected")
    assert "changed since" in predict(clip, "--labels", "labelme", status=1)


def test_photos_that_tools_cannot_show_are_saved_in_plain_colour(predict, tmp_path):
    save(photo(0)[..., 0].astype(np.uint16) * 257, tmp_path / "in/deep.png")
    save(Image.fromarray(photo(0)).convert("CMYK"), tmp_path / "in/print.jpg")
    predict(tmp_path / "in", "--labels", "coco")
    assert [Image.open(path).mode for path in tmp_path.glob("out/labels/*g")] == ["RGB"] * 2


def test_labelme_files_do_not_hide_an_export_beside_them(predict, toy_export, scenes, tmp_path):
    predict(*scenes[:2], "--labels", "coco")
    cli("predict", toy_export, scenes[2], "--out", tmp_path / "more", "--labels", "labelme")
    root = shutil.copytree(tmp_path / "more/labels", tmp_path / "out/labels/round2").parent
    assert "labels of another kind" in refusal("check", root)
    assert len(dataset(root, masks="*.json").facts) == 1


def test_an_unknown_format_is_refused(toy_export, scenes, tmp_path):
    words = ["predict", toy_export, *scenes, "--out", tmp_path / "out", "--labels", "labelMe"]
    assert "Did you mean labelme?" in refusal(*words)


@pytest.mark.parametrize("options", [[], ["--tile"]])
def test_the_table_has_each_picture_once(predict, toy_export, scenes, tmp_path, options):
    formula = shutil.copy(scenes[0], tmp_path / '=1+1,"x".png')
    predict(*scenes, *options)
    predict(formula, scenes[1], *options)
    table, segmenter = rows(tmp_path / "out"), braidseg.load(toy_export)
    (row,) = (row for row in table if row["name"] == """'=1+1,"x\"""")
    assert len(table) == 4 and row["frame"] == ""
    mask = np.array(Image.open(tmp_path / 'out/masks/=1+1,"x".png'))
    for class_id, name in enumerate(segmenter.classes):
        assert float(row[f"share/{name}"]) == pytest.approx(np.mean(mask == class_id), abs=1e-6)
    probabilities = segmenter.probabilities(np.array(Image.open(formula)))
    assert float(row["confidence"]) == pytest.approx(probabilities.max(2).mean(), abs=0.05)
    assert np.mean(probabilities.argmax(2) == mask) > 0.99


def test_a_table_that_the_user_saved_is_left_alone(predict, scenes, tmp_path):
    predict(scenes[0])
    (tmp_path / "out/results.csv").write_text("mine")
    assert "results.csv was changed" in predict(scenes[1])
    assert (tmp_path / "out/results.csv").read_text() == "mine"
    assert len(list(tmp_path.glob("out/masks/*"))) == 2


def test_another_models_classes_are_told(predict, scenes, tmp_path):
    predict(scenes[0])
    model = save_colour_model(tmp_path)
    said = cli("predict", model, scenes[1], "--out", tmp_path / "out", "--trust-code").err
    first, second = rows(tmp_path / "out")
    assert "different ones" in said and first["share/green"] == "" != second["share/green"]


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 40))
def test_probabilities_are_torchs(seed, height, width):
    logits = 20 * torch.randn(1, 3, 5, 7, generator=torch.Generator().manual_seed(seed))
    expected = F.interpolate(logits, (height, width), mode="bilinear").softmax(1)[0]
    found = to_probabilities(logits[0].permute(1, 2, 0).numpy(), (height, width))
    np.testing.assert_allclose(found, expected.permute(1, 2, 0), atol=1e-3)


@pytest.mark.parametrize("count", [2, 150])
def test_an_overlay_leaves_the_background_and_puts_its_legend_below(count):
    names = LabelSet.named(["thing", "_Background_", *(f"class {n}" for n in range(count - 2))])
    rgb, labels = photo(0, (120, 160)), blobs(0, count)
    shown, empty = overlay(rgb, labels, names), overlay(rgb, np.ones_like(labels), names)
    assert shown.shape == empty.shape and 120 < len(shown) < 200
    np.testing.assert_equal(empty[:120], rgb)
    assert (shown[:120] != rgb).any(2)[labels != 1].mean() > 0.99


@pytest.mark.parametrize(
    "labels",
    [
        LabelSet.named([f"c{n}" for n in range(20)]),
        LabelSet(tuple("abcdef"), tuple((n, n, n) for n in range(6))),
    ],
)
def test_tints_can_be_told_apart(labels):
    first, *colours = tints(labels)
    lab = cv2.cvtColor(np.array([[(0, 0, 0), *colours]], np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    assert first is None and min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) >= 25
