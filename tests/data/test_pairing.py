"""Which file is a photo, which a mask, and which belong together."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import blocks, cli, dataset, labels_of, photo, printed_fixes, refusal, save

from braidseg.data.layouts.pairing import Pairing
from braidseg.data.names import FolderNames


def mask_for(number):
    """Each photo's own, so that a wrong pairing shows."""
    mask = np.zeros((48, 64), np.uint8)
    mask[8:40, 4 + number : 20 + 3 * number] = 1
    return mask


def lay_out(root, image, *masks, count=6):
    for n in range(count):
        fields = {"n": n + 1, "word": ["cat", "dog", "elk"][n % 3], "scene": n // 2, "frame": n % 2}
        fields["split"] = "test" if n >= 4 else "training"
        save(photo(n), root / image.format(**fields), quality=95)
        for mask in masks:
            save(255 * mask_for(n), root / mask.format(**fields))
    return root


def assert_paired(root, count=6, **options):
    opened = dataset(root, **options).refuse_if_broken()
    assert len(opened.facts) == count
    photos = np.array([photo(n) for n in range(count)], int)
    for sample in opened.facts:
        number = np.abs(photos - opened.read_photo(sample)).mean((1, 2, 3)).argmin()
        assert (opened.read_labels(sample) == mask_for(number)).mean() > 0.995, sample
    return opened


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{n:02}.tif", "{n:02}.png"),
        ("{n}.png", "{n}.tif"),
        ("{n}.png", "{n}_x.png"),
        ("{n}_0.png", "{n}_1.png"),
        ("Training_Images/{n}.jpg", "Ground_Truth/{n}.png"),
        ("fotos/{n}.png", "antworten/{n}.png"),
        ("写真/{n}.png", "正解/{n}.png"),
        ("labels/{n}.jpg", "images/{n}.png"),
        ("a/{n:02}_photo.png", "b/{n:02}_drawn.png"),
        ("a/img{n:03}.bmp", "b/seg{n}.gif"),
        ("01/t{n:03}.tif", "01_GT/SEG/man_seg{n:03}.tif"),
        ("{split}/images/{n:02}_{split}.tif", "{split}/1st_manual/{n:02}_manual1.gif"),
        ("image_2/{word}_{n:06}.png", "gt_image_2/{word}_road_{n:06}.png"),
        ("a/{word}_rgb_{n}.png", "b/{word}_lab_{n}.png"),
        ("a/top_{scene}_{frame}_RGB.tif", "b/top_{scene}_{frame}_label.tif"),
        ("case{n}/scan.png", "case{n}/outline.png"),
        ("IMD{n}/IMD{n}_Dermoscopic/IMD{n}.bmp", "IMD{n}/IMD{n}_lesion/IMD{n}_lesion.bmp"),
        ("Tile {scene}/x/part_{frame}.jpg", "Tile {scene}/y/part_{frame}.png"),
        ("x/clip{scene}/{frame}.jpg", "y/clip{scene}/{frame}.png"),
        ("scene{scene}_rgb/{frame}.jpg", "scene{scene}_gt/{frame}.png"),
        ("x/{word}/{word}_{n}.jpg", "y/{word}_{n}.png"),
        ("x/{word} ({n}).png", "x/{word} ({n})_mask.png"),
        ("x/{n}.jpg", "x/drawn/{n}.png"),
        ("x/{n}.jpg", "y/{n}.jpg"),
        ("x/{n}.jpg", "y/batch{scene}/{n}.png"),
        ("{split}/{n}.jpg", "truth/{n}.png"),
        ("JPEGImages/{n}.png", "SegmentationClassPNG/{n}.tif"),
    ],
)
def test_contents_and_the_varying_part_of_names_make_the_pairs(tmp_path, image, mask):
    opened = assert_paired(lay_out(tmp_path, image, mask))
    assert not opened.messages("warning")
    assert len(opened.splits.get("test", [])) == (2 if "{split}" in image else 0)


def test_strays_and_previews_do_not_disturb_the_pairs(tmp_path):
    lay_out(tmp_path, "images/{n}_photo.png", "b/{n}_drawn.png")
    save(photo(50), tmp_path / "overview.jpg")
    save(255 * blocks(), tmp_path / "images/logo.gif")
    for n in range(6):
        save(photo(n) // 2, tmp_path / f"previews/{n + 1}_photo.jpg")
    outside, orphan = assert_paired(tmp_path).messages("warning")
    assert "overview.jpg" in outside and "7 files" in outside and "logo.gif" in orphan


def test_a_dark_frame_is_a_photo_and_an_empty_mask_a_mask(tmp_path):
    lay_out(tmp_path, "a/{n}.png", "b/{n}.png")
    save(0 * photo(0), tmp_path / "a/7.png")
    save(0 * blocks(), tmp_path / "b/7.png")
    assert len(dataset(tmp_path).refuse_if_broken().facts) == 7


def test_names_settle_it_when_the_photos_are_as_flat_as_masks(tmp_path):
    for n in range(4):
        drawing = cv2.circle(np.full((48, 64), 255, np.uint8), (10 + 9 * n, 20), 9, 30)
        save(drawing, tmp_path / f"images/{n}.png")
        save(mask_for(n), tmp_path / f"masks/{n}.png")
    np.testing.assert_equal(labels_of(tmp_path), [mask_for(n) for n in range(4)])
    (tmp_path / "images").rename(tmp_path / "a")
    (tmp_path / "masks").rename(tmp_path / "b")
    assert "data.images" in refusal("check", tmp_path)
    np.testing.assert_equal(labels_of(tmp_path, images="a"), [mask_for(n) for n in range(4)])


@pytest.mark.parametrize(
    ("image", "mask", "gone"),
    [
        ("s{scene}/x/{frame}.jpg", "s{scene}/y/{frame}.png", ["s0/y/0.png", "s1/x/0.jpg"]),
        ("x/img_{n}.jpg", "y/img_{n}_m.png", ["y/img_1_m.png", "x/img_2.jpg"]),
        (
            "x/p_{scene}_{frame}_a.jpg",
            "y/p_{scene}_{frame}_b.png",
            ["y/p_0_0_b.png", "x/p_0_1_a.jpg"],
        ),
    ],
)
def test_a_lone_photo_never_takes_a_lone_mask(tmp_path, image, mask, gone):
    lay_out(tmp_path, image, mask)
    for name in gone:
        (tmp_path / name).unlink()
    opened = dataset(tmp_path)
    assert len(opened.facts) == 4 and "has no mask" in opened.messages("error")[0]


@pytest.mark.parametrize(
    ("image", "truth", "other"),
    [
        ("images/{n:02}_photo.png", "expert/{n:02}_drawn.png", "mask/{n:02}_photo_mask.png"),
        ("images/{n}.jpg", "labels/first/{n}.png", "labels/second/{n}.png"),
        ("{split}/im/{n}.jpg", "{split}/a b/{n}.png", "{split}/fov/{n}.png"),
        ("Image_{n}L.jpg", "Image_{n}L_1stHO.png", "Image_{n}L_2ndHO.png"),
    ],
)
def test_two_sets_of_labels_are_asked_about_and_each_answer_works(tmp_path, image, truth, other):
    lay_out(tmp_path, image, truth, other)
    first, second, both = printed_fixes(refusal("check", tmp_path))
    for fix in (first, second):
        assert_paired(tmp_path, masks=fix.partition("=")[2])
        assert cli("check", tmp_path, fix, "--json").json["classes"] == ["background", "foreground"]
    assert len(cli("check", tmp_path, both, "--json").json["classes"]) == 3


def test_a_folder_for_each_class(tmp_path):
    cup, plate = blocks((0, 255, 0, 0)), blocks((0, 0, 1, 1))
    for n in range(4):
        save(photo(n), tmp_path / f"images/p{n}.jpg")
        save(cup, tmp_path / f"masks/Tea cup/p{n}_TC.tif")
        if n:
            save(plate, tmp_path / f"masks/plate/p{n}.png")
    assert dataset(tmp_path).labels.names == ("background", "plate", "Tea cup")
    np.testing.assert_equal(
        labels_of(tmp_path), [blocks((0, 2, 0, 0))] + [blocks((0, 2, 1, 1))] * 3
    )
    copied = shutil.copytree(tmp_path / "masks", tmp_path.with_name("copied-classes"))
    assert cli("score", copied, tmp_path, "--split", "all", "--json").json["miou"] == 1


def test_a_class_inside_another_stays_on_top(tmp_path):
    for n in range(3):
        save(photo(n), tmp_path / f"images/{n}.jpg")
        save(blocks((0, 255, 0, 0)), tmp_path / f"cup/{n}.png")
        save(blocks((255, 255, 255, 0)), tmp_path / f"disc/{n}.png")
    np.testing.assert_equal(labels_of(tmp_path, masks=["cup", "disc"])[0], blocks((2, 1, 2, 0)))


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["train", "valid", "Testing"], ["train", "val", "test"]),
        (["trainannot", "valannot"], ["train", "val"]),
        (["ISIC_Training_Input", "ISIC_Validation_Input"], ["train", "val"]),
        (["a. Training Set", "b. Testing Set"], ["train", "test"]),
        (["train2017", "images", "val_images"], ["train", "", "val"]),
        (["train station", "test tubes", "valves", "oval"], ["", "", "", ""]),
    ],
)
def test_folders_that_name_a_split(folders, splits):
    paths = [Path(folder, "a.png") for folder in folders]
    assert list(map(FolderNames(paths).split, paths)) == splits


AFFIX = st.sampled_from(["", "img", "raw data", "v2x", "gt", "final_mask", "é"])


@given(st.sets(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=4), *[AFFIX] * 4)
def test_any_affixes_around_any_ids(ids, before, after, mask_before, mask_after):
    pairs = {
        Path(f"b/{mask_before}_{x}_{y}_{mask_after}.png"): Path(f"a/{before}-{x}-{y}-{after}.jpg")
        for x, y in ids
    }
    matches = Pairing(list(pairs.values()), list(pairs)).matches()
    assert {match.mask: match.photos for match in matches} == {m: [p] for m, p in pairs.items()}


def lay_out_some(root, mask, numbers):
    for n in numbers:
        save(255 * mask_for(n), root / mask.format(n=n + 1, word=["cat", "dog", "elk"][n % 3]))


@pytest.mark.parametrize(
    ("image", "truth", "other"),
    [
        ("images/p{n}.jpg", "masks/p{n}.png", "masks/car/p{n}.png"),
        ("im/{word}_{n:06}.png", "gt/{word}_road_{n:06}.png", "gt/{word}_lane_{n:06}.png"),
        ("C{n}/C{n}_im/C{n}.bmp", "C{n}/C{n}_spot/C{n}_spot.bmp", "C{n}/C{n}_roi/C{n}_R1.bmp"),
        ("01/t{n:03}.tif", "01_GT/TRA/man_track{n:03}.tif", "01_GT/SEG/man_seg{n:03}.tif"),
    ],
)
def test_only_answers_that_work_are_offered(tmp_path, image, truth, other):
    lay_out_some(lay_out(tmp_path, image, truth, count=9), other, (0, 3, 4, 6))
    fixes = printed_fixes(refusal("check", tmp_path))
    assert_paired(tmp_path, 9, masks=fixes[0].partition("=")[2])
    for fix in fixes:
        cli("check", tmp_path, fix)


@pytest.mark.parametrize("with_two", [1, 4])
@pytest.mark.parametrize(
    ("image", "first", "second"),
    [
        ("x/a ({n}).png", "x/a ({n})_mask.png", "x/a ({n})_mask_1.png"),
        ("images/p{n}.jpg", "masks/p{n}.png", "masks/p{n}_1.png"),
        ("c{n}/images/c{n}.png", "c{n}/masks/{one:x}.png", "c{n}/masks/{other:x}.png"),
    ],
)
def test_a_photos_further_masks_are_more_objects(tmp_path, image, first, second, with_two):
    for n in range(6):
        fields = {"n": n, "one": 0xABCDEF * (n + 77), "other": 0xFEDCBA * (n + 99)}
        save(photo(n), tmp_path / image.format(**fields))
        save(blocks((0, 255, 0, 0)), tmp_path / first.format(**fields))
        if n < with_two:
            save(blocks((0, 0, 0, 255)), tmp_path / second.format(**fields))
    assert not dataset(tmp_path).problems
    expected = [blocks((0, 1, 0, n < with_two)) for n in range(6)]
    np.testing.assert_equal(labels_of(tmp_path), expected)


def test_numbered_masks_may_be_classes_or_objects(tmp_path):
    for n in range(4):
        save(photo(n), tmp_path / f"images/p{n}.jpg")
        save(blocks((0, 255, 0, 0)), tmp_path / f"masks/p{n}_m1.png")
        save(blocks((0, 0, 0, 255)), tmp_path / f"masks/p{n}_m2.png")
    fixes = printed_fixes(refusal("check", tmp_path))
    counts = [len(cli("check", tmp_path, fix, "--json").json["classes"]) for fix in fixes]
    assert counts == [2, 2, 3, 2]


@pytest.mark.parametrize("photos", [12, 11])
@pytest.mark.parametrize("shift", [0, 1])
def test_masks_that_are_off_by_one_are_refused(tmp_path, photos, shift):
    for n in range(12):
        mask = cv2.circle(np.zeros((48, 64), np.uint8), (12 + n * 17 % 40, 24), 9, 1, -1)
        save(mask, tmp_path / f"masks/{n}.png")
        if 0 < n + shift <= photos:
            save(photo(n) // 2 + 120 * mask[..., None], tmp_path / f"images/{n + shift}.png")
    assert ("different starts" in cli("check", tmp_path, status=shift).err) == bool(shift)


def test_splits_without_labels(tmp_path):
    lay_out(tmp_path / "train", "{n}_sat.jpg", "{n}_mask.png")
    for n, split in enumerate(("valid", "test"), 20):
        save(photo(n), tmp_path / f"{split}/{n}_sat.jpg")
    said = cli("check", tmp_path)
    assert "5 train, 1 val, 1 test" in said.out and "test images have no labels" in said.out
    assert "val split that has no masks" in said.err


def test_a_lone_test_split_says_how_to_train_on_it(tmp_path):
    lay_out(tmp_path / "test", "images/{n}.jpg", "masks/{n}.png")
    assert "rename their folder" in cli("check", tmp_path).err
    (tmp_path / "test").rename(tmp_path / "all")
    assert "No problems" in cli("check", tmp_path).out


def test_split_lists_may_name_folders_or_nothing(tmp_path):
    lay_out(tmp_path, "x/clip{scene}/{frame}.jpg", "y/clip{scene}/{frame}.png")
    for split in ("train", "val"):
        (tmp_path / f"{split}.txt").touch()
    assert assert_paired(tmp_path).held_out
    (tmp_path / "train.txt").write_text("clip0\nclip2\n")
    (tmp_path / "val.txt").write_text("x/clip1/\n")
    assert [s.name for s in assert_paired(tmp_path).splits["val"]] == ["x/clip1/0", "x/clip1/1"]
