import shutil

import numpy as np
from PIL import Image
from support import TINY, blocks, cli, dataset, make_folders, photo, save

from braidseg.data import survey


def sides(root, **options):
    splits = dataset(root, **options).splits
    return {sample.image.name: split for split, samples in splits.items() for sample in samples}


def test_the_split_stays_put_when_images_are_added(tmp_path):
    before = sides(make_folders(tmp_path, [blocks()] * 40))
    assert 3 <= list(before.values()).count("val") <= 15
    assert before != sides(tmp_path, split_seed=1)
    assert before.items() <= sides(make_folders(tmp_path, [blocks()] * 30, first=40)).items()


def test_of_two_images_one_trains_and_one_validates(tmp_path):
    make_folders(tmp_path, [blocks()] * 2)
    for seed in range(8):
        assert sorted(sides(tmp_path, split_seed=seed).values()) == ["train", "val"]


def test_copies_of_a_photo_stay_on_one_side(tmp_path):
    for number in range(12):
        rgb = photo(number, (96, 128))
        versions = {f"{number}_jpg.rf.a.png": rgb, f"{number}_jpg.rf.b.png": rgb[::-1].copy()}
        versions[f"{number}_small.jpg"] = np.array(Image.fromarray(rgb).resize((96, 72)))
        for name, pixels in versions.items():
            path = save(pixels, tmp_path / "images" / name, quality=90)
            save(blocks(size=pixels.shape[:2]), tmp_path / "masks" / f"{path.stem}.png")
    found = sides(tmp_path)
    assert len({(name.split("_")[0], split) for name, split in found.items()}) == 12
    assert set(found.values()) == {"train", "val"}


def test_a_picture_in_two_splits_is_a_warning_by_name(tmp_path):
    root = tmp_path / "set"
    make_folders(root / "train", [blocks()] * 3)
    make_folders(root / "val", [blocks()], first=7)
    save(photo(1), root / "val/images/again.jpg", quality=85)
    save(blocks(), root / "val/masks/again.png")
    said = cli("train", *TINY, "data=custom", f"data.root={root}", f"out={tmp_path}/runs").err
    assert (
        "001.png (train)" in said and "again.jpg (val)" in said and said.count("same picture") == 1
    )


def test_a_check_is_remembered_until_a_file_changes(tmp_path, monkeypatch):
    root = make_folders(tmp_path / "set", [blocks()] * 3)
    files, before = sorted(root.rglob("*")), dataset(root).fingerprint()
    assert dataset(shutil.copytree(root, tmp_path / "moved")).fingerprint() == before
    examined, examine = [], survey._examine
    monkeypatch.setattr(survey, "_examine", lambda s: examined.append(s.name) or examine(s))
    assert cli("check", root, "--json").json["splits"]["train"]["pixels"] == [2 * 48 * 32] * 2
    assert examined == []
    save(1 - blocks(), root / "masks/001.png")
    assert dataset(root).fingerprint() != before
    assert examined == ["images/001"] and sorted(root.rglob("*")) == files
