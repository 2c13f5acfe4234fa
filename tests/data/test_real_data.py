import shutil

import numpy as np
import pytest
from PIL import Image
from support import TINY, cli, dataset, info, labels_of, real_data, refusal, train


def test_camvid_has_the_standard_split():
    summary = cli("check", real_data("camvid"), "--json").json
    assert [split["images"] for split in summary["splits"].values()] == [367, 101, 233]
    assert summary["problems"] == []


def test_grouping_the_original_colours_gives_segnets_labels():
    original = dataset(real_data("camvid-original"))
    for sample in original.splits["val"]:
        theirs = np.array(Image.open(real_data("camvid") / "valannot" / f"{sample.name}.png"))
        assert (original.read_labels(sample)[1::2, 0::2].clip(max=11) == theirs).mean() > 0.995


def test_labelme_json_gives_labelmes_own_masks(tmp_path):
    shutil.copytree(real_data("labelme/annotated"), tmp_path / "annotated")
    shutil.copy(real_data("labelme/labels.txt"), tmp_path)
    theirs = sorted(real_data("labelme/masks-by-labelme").iterdir())
    for ours, path in zip(labels_of(tmp_path), theirs, strict=True):
        assert (ours == np.array(Image.open(path))).mean() > 0.999


def test_the_two_sets_that_cannot_train_as_they_are():
    assert "22 also hold 3 or 4" in refusal("check", real_data("cracks"))
    assert "Save images" in refusal("check", real_data("cvat-without-images"))


def test_whole_scenes_and_drives_are_held_out(tmp_path):
    aerial = dataset(real_data("aerial"))
    assert len({s.image.parts[-3] for s in aerial.splits["val"]}) == 1 and len(aerial.labels) == 6
    for folder in ("train", "trainannot"):
        shutil.copytree(real_data("camvid") / folder, tmp_path / folder.replace("train", "x"))
    trained, scored = (
        {s.image.name[:6] for s in part} for part in dataset(tmp_path).splits.values()
    )
    assert len(scored) == 1 and not trained & scored


@pytest.mark.parametrize(
    "name",
    [
        "cracks",
        "jpeg-masks",
        "roboflow",
        "labelme",
        "coco-polygons",
        "coco-rle",
        "voc",
        "cityscapes",
        "yolo-polygons",
        "facades",
        "aerial",
    ],
)
def test_every_other_set_trains(tmp_path, name):
    data = ["data=custom", f"data.root={real_data(name)}", "data.size=[64,64]"]
    run = train(
        tmp_path, *TINY, *data, "recipe.val_every=6", *["data.ignore=[3,4]"] * (name == "cracks")
    )
    assert info(run)["state"] == "finished"
