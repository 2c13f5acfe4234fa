"""What labelling tools and other trainers leave in a folder."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask
from support import blocks, cli, dataset, labels_of, make_folders, photo, refusal, save

from braidseg.data import drawing

LEFT_HALF = "0 0 0.5 0 0.5 1 0 1"


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(contents if isinstance(contents, str) else json.dumps(contents), "utf-8")


def sizes(root):
    return {split: len(samples) for split, samples in dataset(root).splits.items()}


@pytest.mark.parametrize(
    ("folder", "paths", "expected"),
    [
        ("{kind}", "path: ../elsewhere\ntrain: images\nval: images", {"train": 8, "val": 2}),
        ("{split}/{kind}", "train: ../train/images\nval: ../valid/images", {"train": 7, "val": 3}),
        ("{kind}/{part}", "train: [C:\\old\\images\\a]\nval: /x/images/b", {"train": 7, "val": 3}),
        ("{kind}", "train: ./first.txt\nval: second.txt", {"train": 9, "val": 1}),
    ],
)
def test_yolo_polygons(tmp_path, folder, paths, expected):
    for n in range(10):
        fields = {"split": "train" if n < 7 else "valid", "part": "a" if n < 7 else "b"}
        save(photo(n), tmp_path / folder.format(kind="images", **fields) / f"p{n}.v1.jpg")
        lines = f"2 0.125 0 0.25 0 0.25 1 0.125 1\r\n\r\n0 {LEFT_HALF}\r\n"
        if n:
            write(tmp_path / folder.format(kind="labels", **fields) / f"p{n}.v1.txt", lines)
    write(tmp_path / "first.txt", "\n".join(f"./images/p{n}.v1.jpg" for n in range(9)))
    write(tmp_path / "second.txt", "./images/p9.v1.jpg")
    write(tmp_path / "set.yaml", f"{paths}\nnames: [no, 010, 道路]")
    assert dataset(tmp_path).labels.names == ("background", "no", "010", "道路")
    assert sizes(tmp_path) == expected
    masks = labels_of(tmp_path)
    assert (
        not masks[0].any() and "p0.v1.jpg has no .txt" in dataset(tmp_path).messages("warning")[0]
    )
    np.testing.assert_equal(masks[1], blocks((1, 3, 1, 1, 0, 0, 0, 0)))


def test_yolo_without_a_yaml_and_with_mistakes(tmp_path):
    for n in range(3):
        save(photo(n), tmp_path / f"{n}.png")
        write(tmp_path / f"{n}.txt", "0 0.5 0.5 0.2 0.2")
    assert "only boxes" in refusal("check", tmp_path)
    write(tmp_path / "0.txt", f"0 {LEFT_HALF}")
    assert dataset(tmp_path).labels.names == ("background", "class_0")
    write(tmp_path / "classes.txt", "donut")
    assert dataset(tmp_path).labels.names == ("background", "donut")
    assert labels_of(tmp_path)[1][24, 32] == 255
    for line, said in {
        f"1 {LEFT_HALF}": "uses class 1",
        "0 10 10 40 10 40 40": "outside 0 to 1",
        "0 0,1 0,1 0,5 0,1 0,5 0,5": "line (1)",
    }.items():
        write(tmp_path / "2.txt", line)
        assert "2.txt" in (message := refusal("check", tmp_path)) and said in message


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [("", (0, 1, 2, 255)), ("label_mapping: {0: 1, 1: ignore_label, 255: 0}", (1, 255, 2, 0))],
)
def test_ultralytics_masks(tmp_path, mapping, expected):
    for n, split in enumerate(["train", "train", "val"]):
        save(photo(n), tmp_path / f"images/{split}/{n}.jpg")
        save(blocks((0, 1, 2, 255)), tmp_path / f"annotations/{split}/{n}.png")
        save(blocks(), tmp_path / f"instances/{split}/{n}.png")
    config = "train: images/train\nval: images/val\nmasks_dir: annotations\n"
    write(tmp_path / "data.yaml", f"{config}names:\n  0: road\n  1: left-lane\n  2: sky\n{mapping}")
    assert dataset(tmp_path).labels.names == ("road", "left-lane", "sky")
    np.testing.assert_equal(labels_of(tmp_path)[0], blocks(expected))
    write(tmp_path / "data.yaml", "names:\n  0: a\n 1: b: c")
    assert "data.yaml is not valid YAML" in refusal("check", tmp_path)


@pytest.mark.parametrize(
    "labels",
    [
        {"background": 0, "gland": 1, "duct": 2, "ignore": 3},
        {"0": "background", "1": "gland", "2": "duct", "3": "ignore"},
        {"background": 0, "gland": [1, 2], "duct": [2], "ignore": 3},
    ],
)
def test_nnunet(tmp_path, labels):
    root = tmp_path / "Dataset001_Glands"
    for n in range(5):
        save(photo(n), root / f"imagesTr/case_{n:04}_0000.tif")
        save(blocks((0, 1, 2, 3)), root / f"labelsTr/case_{n:04}.tif")
    save(photo(9), root / "imagesTs/case_0009_0000.tif")
    write(root / "dataset.json", {"labels": labels, "file_ending": ".tif"})
    opened = dataset(tmp_path)
    assert opened.labels.names == ("background", "gland", "duct") and not opened.problems
    assert sizes(tmp_path) == {"train": 4, "val": 1, "test": 1}
    np.testing.assert_equal(opened.read_labels(opened.splits["val"][0]), blocks((0, 1, 2, 255)))


def test_labelmes_own_conversion_to_voc(tmp_path):
    for n in range(3):
        save(photo(n), tmp_path / f"JPEGImages/p{n}.jpg")
        save(photo(n) // 2, tmp_path / f"SegmentationClassVisualization/p{n}.jpg")
        save(blocks((0, 1, 2)), tmp_path / f"SegmentationClassPNG/p{n}.png")
        save(blocks((0, 5, 6)), tmp_path / f"SegmentationObjectPNG/p{n}.png")
        write(tmp_path / f"SegmentationClass/p{n}.npy", "")
    write(tmp_path / "class_names.txt", "_background_\ncat\ndog")
    opened = dataset(tmp_path)
    assert opened.labels.names == ("background", "cat", "dog") and not opened.problems
    np.testing.assert_equal(labels_of(tmp_path), [blocks((0, 1, 2))] * 3)


def test_cvat_with_empty_frames_and_two_backgrounds(tmp_path):
    write(
        tmp_path / "labelmap.txt",
        "# label\nBackground:0,9,9::\n#1 rim:200,0,0::\nbackground:0,0,0::",
    )
    write(tmp_path / "ImageSets/Segmentation/default.txt", "\n".join(f"f{n}" for n in range(5)))
    for n in range(5):
        save(photo(n), tmp_path / f"JPEGImages/f{n}.PNG")
        if n < 3:
            colours = blocks([(0, 9, 9), (200, 0, 0), (0, 0, 0)])
            save(colours, tmp_path / f"SegmentationClass/f{n}.png")
    (warning,) = dataset(tmp_path).messages("warning")
    assert dataset(tmp_path).labels.names == ("background", "#1 rim") and "2 files" in warning
    np.testing.assert_equal(labels_of(tmp_path), [blocks((0, 1, 0))] * 3 + [0 * blocks()] * 2)
    scores = cli("score", tmp_path / "SegmentationClass", tmp_path, "--split", "all", "--json")
    assert scores.json["miou"] == 1


def labelme(image_path, inside=None, **shape):
    shape = {"label": "cup", "points": [[0, 0], [31, 0], [31, 47], [0, 47]]} | shape
    data = inside and base64.b64encode(inside.read_bytes()).decode()
    sides = {"imageHeight": 48, "imageWidth": 64}
    return {"shapes": [shape], "imagePath": image_path, "imageData": data} | sides


def test_labelme_finds_the_picture_that_was_drawn_on(tmp_path):
    root = tmp_path / "set"
    photos = [save(photo(n), root / f"p{n}.png") for n in range(5)]
    write(root / "p0.json", labelme("old name.png", save(photo(0), tmp_path / "a.jpg", quality=95)))
    write(root / "p2.json", labelme("p1.png", photos[1], shape_type="rotation"))
    write(root / "p3.json", labelme("p3.png", save(photo(9), tmp_path / "gone.png")))
    opened = dataset(root).refuse_if_broken()
    found = {sample.name: opened.read_photo(sample) for sample in opened.facts}
    np.testing.assert_equal(found, {"p0": photo(0), "p2": photo(1), "p3": photo(9)})
    np.testing.assert_equal(labels_of(root), [blocks((1, 0))] * 3)
    assert "p2.json was drawn on another picture" in opened.messages("warning")[0]
    write(root / "p2.json", labelme("p4.png"))
    assert "named after p2.png, but says that it labels p4.png" in refusal("check", root)


SQUARE = [0, 0, 32, 0, 32, 48, 0, 48]
POINTS = np.reshape(SQUARE, (4, 2)).tolist()


@pytest.mark.parametrize("segmentation", [[SQUARE], SQUARE, POINTS, [POINTS], [[SQUARE]]])
def test_coco_polygons_however_nested_and_photos_that_it_does_not_list(tmp_path, segmentation):
    for n in range(5):
        save(photo(n), tmp_path / f"images/{n}.png")
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": 48, "width": 64} for n in range(2)],
        "categories": [{"id": 0, "name": "cup"}],
        "annotations": [
            {"image_id": n, "category_id": 0, "segmentation": segmentation} for n in range(2)
        ],
    }
    write(tmp_path / "result.json", document)
    np.testing.assert_equal(labels_of(tmp_path), [blocks((1, 0))] * 2)
    (warning,) = dataset(tmp_path).messages("warning")
    assert "3 files" in warning and "not listed" in warning


POLYGON = st.lists(st.tuples(st.floats(-20, 330), st.floats(-20, 220)), min_size=3, max_size=7)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(st.lists(st.lists(POLYGON, min_size=1, max_size=2), max_size=4))
def test_drawing_gives_pycocotools_pixels(objects):
    shapes = [[np.ravel(polygon).tolist() for polygon in polygons] for polygons in objects]
    runs = [coco_mask.merge(coco_mask.frPyObjects(shape, 200, 310)) for shape in shapes]
    expected = np.zeros((200, 310), np.uint8)
    for value, run in sorted(enumerate(runs, 1), key=lambda pair: -int(coco_mask.area(pair[1]))):
        expected[coco_mask.decode(run) > 0] = value
    np.testing.assert_equal(drawing.draw_objects(enumerate(shapes, 1), (200, 310)), expected)


def test_shapes_are_drawn_once_however_often_they_are_read(tmp_path, monkeypatch):
    for n in range(2):
        save(photo(n), tmp_path / f"{n}.png")
        write(tmp_path / f"{n}.json", labelme(f"{n}.png"))
    first = labels_of(tmp_path)
    monkeypatch.delattr(Image, "new")
    np.testing.assert_equal(labels_of(tmp_path), first)


@pytest.mark.parametrize(
    ("name", "contents", "tool", "export"),
    [
        (
            "masks/task-1-annotation-1-by-1-tag-cup-0.png",
            None,
            "Label Studio",
            "Brush labels to COCO",
        ),
        ("project.json", [{"id": 1, "data": {}, "annotations": []}], "Label Studio", '"COCO"'),
        (
            "min.json",
            [{"image": "a", "annotator": 1, "annotation_id": 1}],
            "Label Studio",
            '"COCO"',
        ),
        ("ds/ann/1.png.json", {"size": {}, "objects": []}, "Supervisely", "Export to COCO"),
        ("via.json", {"1.png7": {"filename": "1.png", "regions": []}}, "VIA", "COCO format"),
        ("via.json", {"_via_img_metadata": {}}, "VIA", "COCO format"),
        ("annotations.xml", "<annotations>\n <version>1.1", "CVAT", "Segmentation mask 1.1"),
        ("Annotations/1.xml", "<annotation><object><bndbox>", "only boxes", "polygons or masks"),
        ("labels/1.nii.gz", "", "volume", "PNG"),
    ],
)
def test_an_export_that_is_not_read_is_named_with_one_that_is(
    tmp_path, name, contents, tool, export
):
    save(photo(0), tmp_path / "images/1.png")
    if contents is None:
        save(255 * blocks(), tmp_path / name)
    else:
        write(tmp_path / name, contents)
    (line,) = refusal("check", tmp_path).splitlines()
    assert tool in line and export in line


def test_faults_of_one_kind_take_one_line_and_no_table_is_printed(tmp_path):
    make_folders(tmp_path, [blocks()] * 30)
    for n in range(20):
        (tmp_path / f"masks/{n:03}.png").unlink()
    for n in range(20, 24):
        save(blocks(size=(9, n)), tmp_path / f"masks/{n:03}.png")
    said = cli("check", tmp_path, status=1)
    missing, resized = said.err.splitlines()
    assert "20 files" in missing and "001.png" in missing and "4 files" in resized and not said.out
    problems = cli("check", tmp_path, "--json", status=1).json["problems"]
    assert [len(problem["files"]) for problem in problems] == [20, 4]
