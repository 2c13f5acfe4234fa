import base64
import io
import json
import unicodedata

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from support import (
    CAMVID_FRAMES,
    blocks,
    dataset,
    labels_of,
    make_cityscapes,
    make_folders,
    make_voc,
    photo,
    refusal,
    save,
)

from braidseg import UserError
from braidseg.data.layouts import camvid, cityscapes, voc

MASK = blocks()


def names(root, **options):
    opened = dataset(root, **options).refuse_if_broken()
    return {split: [s.image.stem for s in samples] for split, samples in opened.splits.items()}


@pytest.mark.parametrize("copy", ["segnet", "original", "kaggle", "fastai"])
def test_each_copy_of_camvid_gives_segnets_classes_and_split(tmp_path, copy):
    members = ["Sky", "Wall", "Truck_Bus", "Void"]
    colours = blocks([(128, 128, 128), (64, 192, 0), (192, 128, 192), (0, 0, 0)])
    codes = sorted(camvid.COLOURS)
    assert codes.index("Void") == 30
    images, masks, mask = {
        "segnet": ("train/{}.png", "trainannot/{}.png", blocks((0, 1, 8, 11))),
        "original": ("701_StillsRaw_full/{}.png", "LabeledApproved_full/{}_L.png", colours),
        "kaggle": ("train/{}.png", "train_labels/{}_L.png", colours),
        "fastai": ("images/{}.png", "labels/{}_P.png", blocks([codes.index(m) for m in members])),
    }[copy]
    (tmp_path / "codes.txt").write_text("\n".join(codes))
    for index, name in enumerate(CAMVID_FRAMES):
        save(photo(index), tmp_path / images.format(name))
        save(mask, tmp_path / masks.format(name))
    assert {n: split for split, found in names(tmp_path).items() for n in found} == CAMVID_FRAMES
    np.testing.assert_equal(labels_of(tmp_path)[0], blocks((0, 1, 8, 255)))


def test_cityscapes_classes_are_the_official_ones(tmp_path):
    from cityscapesscripts.helpers.labels import labels

    official = [(x.name, (x.id,), x.color) for x in labels if not x.ignoreInEval]
    assert [(c.name, c.values, c.colour) for c in cityscapes.CLASSES] == official
    opened = dataset(make_cityscapes(tmp_path))
    np.testing.assert_equal(
        opened.read_labels(opened.splits["val"][0]), blocks((0, 13, 18, 255), (32, 64))
    )


def test_sbd_joins_train_without_leaking_val(tmp_path):
    base = make_voc(tmp_path) / "VOCdevkit/VOC2012"
    for name in "ace":
        save(blocks((0, 2)), base / "SegmentationClassAug" / f"{name}.png")
    (base / "ImageSets/Segmentation/train.txt").write_text(
        "/JPEGImages/a.jpg /Aug/a.png\r\n\r\nb\r\n"
    )
    assert names(tmp_path) == {"train": ["a", "b", "e"], "val": ["c"], "test": ["d"]}
    opened = dataset(tmp_path)
    assert [opened.read_labels(s).max() for s in opened.splits["train"]] == [255, 255, 2]
    assert voc.CLASSES[15].colour == (192, 128, 128)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{s}/{n}.jpg", "masks/{s}/{n}.png"),
        ("{s}/img/{n}.JPG", "{s}/labels/{n}_mask.png"),
        ("img_dir/{s}/{n}.jpg", "ann_dir/{s}/{n}.png"),
        ("{s}_images/{n}.jpg", "{s}_masks/{n}_gt.PNG"),
        ("{s}/{n}.jpg", "{s}annot/{n}.png"),
        ("{s}/{n}.jpg", "{s}/{n}_mask.png"),
        ("{s}/{n}.jpg", "{s}/{n}.png"),
        ("{s}/image_{n}.png", "{s}/mask_{n}.png"),
        ("{s}/{n}_sat.jpg", "{s}/{n}_mask.png"),
        ("my set/{s}/images/day 1/{n}.jpg", "my set/{s}/masks/day 1/{n}.jpg.png"),
    ],
)
def test_usual_folder_layouts(tmp_path, image, mask):
    for index, (split, name) in enumerate([("train", "IMG_1"), ("train", "é 2"), ("val", "IMG_1")]):
        path = save(photo(index), tmp_path / image.format(s=split, n=name))
        save(MASK, tmp_path / unicodedata.normalize("NFD", mask.format(s=split, n=name)))
        for junk in (".DS_Store", "Thumbs.db", f"._{path.name}"):
            path.with_name(junk).write_bytes(b"junk")
    assert {split: len(found) for split, found in names(tmp_path).items()} == {"train": 2, "val": 1}
    assert not dataset(tmp_path).problems


def test_two_mask_folders_are_named_with_the_override(tmp_path):
    make_folders(tmp_path, [MASK] * 2)
    for name in ("000", "001"):
        save(1 - MASK, tmp_path / "masks_v2" / f"{name}.png")
    with pytest.raises(UserError, match=r"data.masks=masks or data.masks=masks_v2"):
        dataset(tmp_path)
    np.testing.assert_equal(labels_of(tmp_path, masks="masks_v2")[0], 1 - MASK)


def test_every_broken_file_is_named_at_once(tmp_path):
    root = make_folders(tmp_path / "set", [MASK] * 5)
    save(MASK[:, :32], root / "masks/000.png")
    (root / "masks/001.png").unlink()
    (root / "images/002.png").unlink()
    cut = save(photo(2), root / "images/002.jpg")
    cut.write_bytes(cut.read_bytes()[:-300])
    message = refusal("train", "data=custom", f"data.root={root}", f"out={tmp_path}/runs")
    assert (
        "000.png is 32x48" in message and "001.png has no mask" in message and "002.jpg" in message
    )
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("classes.txt", "ground\nthe thing\n"),
        ("Labels.TXT", "\ufeff ground \r\n\r\nthe  thing\t\r\n\r\n"),
        ("classes.txt", "1: the thing\n0: ground"),
        ("_classes.csv", "Pixel Value, Class\n0, ground\n1, the thing"),
        ("_classes.csv", '\ufeffMy set\r\nCLASS;pixel value\r\n"the thing";1\r\n;\r\nground;0\r\n'),
        ("classes.csv", "Pixel Value\tClass\n0\tground\n\n1\tthe thing"),
        ("class_dict.csv", "name,r,g,b\nground,0,0,0\nthe thing,1,1,1"),
    ],
)
def test_class_lists_as_people_save_them(tmp_path, file, text):
    make_folders(tmp_path, [MASK] * 2)
    (tmp_path / file).write_bytes(text.encode())
    assert dataset(tmp_path).refuse_if_broken().labels.names == ("ground", "the thing")


def test_cvat_goes_by_colour(tmp_path):
    (tmp_path / "labelmap.txt").write_text(
        "# label:color_rgb\nmy tool:0,0,0::\nbackground:9,8,7::\n"
    )
    save(blocks([(9, 8, 7), (0, 0, 0)]), tmp_path / "SegmentationClass/day 1/a.b.png")
    assert '"Save images"' in refusal("check", tmp_path)
    save(photo(0), tmp_path / "JPEGImages/day 1/a.b.jpg")
    assert dataset(tmp_path).labels.names == ("my tool", "background")
    np.testing.assert_equal(labels_of(tmp_path)[0], 1 - MASK)


def png_text(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def test_labelme_shapes(tmp_path):
    shapes = [
        {"label": "a", "shape_type": "rectangle", "points": [[20, 20], [0, 0]]},
        {"label": "B", "points": [[10, 10], [30, 10], [30, 15], [10, 15]]},
        {"label": "b ", "shape_type": "circle", "points": [[50, 10], [54, 10]]},
        {"label": "a", "shape_type": "polygon", "points": [[60, 40], [63, 47]]},
        {"label": "__ignore__", "shape_type": "point", "points": [[10, 40]]},
        {
            "label": "a",
            "shape_type": "mask",
            "points": [[30, 30], [32, 31]],
            "mask": png_text(np.ones((2, 3), np.uint8)),
        },
    ]
    document = {"shapes": shapes, "imagePath": "..\\gone\\x.jpg", "imageData": png_text(photo(0))}
    document |= {"imageHeight": 48, "imageWidth": 64}
    (tmp_path / "x.json").write_text(json.dumps(document), encoding="utf-8-sig")
    (mask,) = labels_of(tmp_path)
    assert dataset(tmp_path).labels.names == ("background", "a", "B")
    probes = {
        (20, 20): 1,
        (12, 12): 2,
        (10, 53): 2,
        (10, 56): 0,
        (40, 60): 0,
        (40, 14): 255,
        (31, 32): 1,
    }
    assert {place: mask[place] for place in probes} == probes
    assert [path.name for path in tmp_path.iterdir()] == ["x.json"]


def test_coco_polygons_and_run_lengths(tmp_path):
    small = np.zeros((48, 64), np.uint8, order="F")
    small[5:9, 5:9] = 1
    compressed = coco_mask.encode(small)
    shapes = [
        (7, {"size": [48, 64], "counts": compressed["counts"].decode()}),
        (3, [[0, 0, 32, 0, 32, 48, 0, 48], [1, 1, 2, 2]]),
        (7, {"size": [48, 64], "counts": [48 * 63, 48]}),
        (3, []),
    ]
    categories = [(0, "things", "none"), (3, "big", "things"), (7, "small", "things")]
    document = {
        "images": [{"id": 1, "file_name": "a b.jpg", "height": 48, "width": 64}],
        "categories": [{"id": i, "name": n, "supercategory": s} for i, n, s in categories],
        "annotations": [{"image_id": 1, "category_id": c, "segmentation": s} for c, s in shapes],
    }
    for index, split in enumerate(["train", "valid"]):
        save(photo(index), tmp_path / split / "a b.jpg")
        (tmp_path / split / "_annotations.coco.json").write_text(json.dumps(document))
    expected = blocks((1, 0)) + small
    expected[:, -1] = 2
    assert dataset(tmp_path).labels.names == ("background", "big", "small")
    assert names(tmp_path) == {"train": ["a b"], "val": ["a b"]}
    np.testing.assert_equal(labels_of(tmp_path), [expected] * 2)


@pytest.mark.parametrize(("label", "x"), [("a", float("nan")), ("a", None), ("a", 1e12), (" ", 1)])
def test_a_broken_point_or_label_is_refused_by_file(tmp_path, label, x):
    points = [[x, 1], [20, 2], [9, 20]]
    labelme = {"shapes": [{"label": label, "points": points}], "imageHeight": 48, "imageWidth": 64}
    coco = {
        "images": [{"id": 1, "file_name": "x.jpg", "height": 48, "width": 64}],
        "categories": [{"id": 1, "name": label}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [[x, 1, 20, 2, 9, 20]]}],
    }
    save(photo(0), tmp_path / "x.jpg")
    for document in (labelme, coco):
        (tmp_path / "x.json").write_text(json.dumps(document))
        assert "x.json" in refusal("check", tmp_path)


@pytest.mark.parametrize("line", ["{}", "{}.png", "C:\\old\\images\\{}.png masks\\{}.png"])
def test_lists_of_images_make_the_splits(tmp_path, line):
    make_folders(tmp_path, [MASK] * 5)
    lists = {"train": ["000", "003"], "val": ["001"], "test": ["002"]}
    for split, stems in lists.items():
        (tmp_path / f"{split}.txt").write_text("\r\n".join(line.format(s, s) for s in stems))
    assert names(tmp_path) == lists
    assert "004.png is in no split" in dataset(tmp_path).messages("warning")[0]
    (tmp_path / "val.txt").write_text("000\n009")
    said = refusal("check", tmp_path, "data.size=[64,64]")
    assert "in both" in said and "lists 009" in said


def test_own_classes_in_vocs_folders(tmp_path):
    (make_voc(tmp_path) / "classes.txt").write_text("0 wall\n1 crack\n15 rust")
    assert dataset(tmp_path).refuse_if_broken().labels.names == ("wall", "crack", "rust")
