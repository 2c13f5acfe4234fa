import json
import shutil
from itertools import product
from uuid import NAMESPACE_OID, uuid5

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from support import TINY, blocks, cli, dataset, info, make_folders, photo, refusal, save, train

from braidseg.data import survey


def sides(root, **options):
    splits = dataset(root, **options).splits
    return {sample.image.name: split for split, samples in splits.items() for sample in samples}


def write(root, pictures, mask=None):
    """`pictures` maps a name to its pixels."""
    for name, rgb in pictures.items():
        save(np.ascontiguousarray(rgb), root / f"images/{name}.jpg", quality=92)
        save(blocks(size=rgb.shape[:2]) if mask is None else mask[name], root / f"masks/{name}.png")
    return root


def landscape(seed, size):
    """Detail at every scale, as photos have."""
    rng = np.random.default_rng(seed)
    layers = (
        rng.normal(0, 28, (size[0] // cell + 2, size[1] // cell + 2, 3)) for cell in (60, 20, 6)
    )
    total = sum(cv2.resize(layer, size[::-1], interpolation=cv2.INTER_CUBIC) for layer in layers)
    return (total + 128).clip(0, 255).astype(np.uint8)


def drive(seed, frames):
    """A camera that pans slowly."""
    wide = landscape(seed, (72, 96 + 2 * frames))
    return [wide[:, 2 * n : 2 * n + 96] for n in range(frames)]


def names_on(side, root, **options):
    return {sample.name.removeprefix("images/") for sample in dataset(root, **options).splits[side]}


@pytest.mark.parametrize("count", [10, 11, 13, 17, 40])
def test_val_is_15_to_25_per_cent_of_independent_images(tmp_path, count):
    make_folders(tmp_path, [blocks()] * count)
    splits = [names_on("val", tmp_path, split_seed=seed) for seed in range(8)]
    assert all(0.15 <= len(val) / count <= 0.25 for val in splits) and splits[0] != splits[1]
    assert "single images" in cli("check", tmp_path).out


def test_added_images_move_few_others(tmp_path):
    before = sides(make_folders(tmp_path, [blocks()] * 40))
    after = sides(make_folders(tmp_path, [blocks()] * 30, first=40))
    assert len(before.items() - after.items()) <= 2


@pytest.mark.parametrize("radius", [1, 5])
def test_a_fixed_cameras_photos_are_not_copies(tmp_path, radius):
    scene, rng, pictures, masks = landscape(0, (240, 320)), np.random.default_rng(0), {}, {}
    for n in range(60):
        centre = rng.integers((20, 20), (300, 220)).tolist()
        masks[f"part{n}"] = cv2.circle(np.zeros((240, 320), np.uint8), centre, radius + 1, 1, -1)
        noisy = (scene + rng.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
        pictures[f"part{n}"] = cv2.circle(noisy, centre, radius + 1, (255, 0, 0), -1)
    opened = dataset(write(tmp_path, pictures, masks))
    assert 9 <= len(opened.splits["val"]) <= 15 and not opened.unused and not opened.problems


@pytest.mark.parametrize("detail", ["grain", "lines"])
def test_pictures_that_only_share_a_look_are_not_copies(tmp_path, detail):
    disc, rng = np.hypot(*np.ogrid[-1:1:128j, -1:1:128j]) < 0.8, np.random.default_rng(0)
    for n in range(12):
        grey = np.full((128, 128), 200.0) + rng.normal(0, 8, (128, 128)) * (detail == "grain")
        for _ in range(4 * (detail == "lines")):
            cv2.line(grey, *rng.integers(128, size=(2, 2)).tolist(), 140)
        write(
            tmp_path / ("train" if n < 8 else "val"),
            {n: np.dstack([grey * disc] * 3).astype(np.uint8)},
        )
    assert not dataset(tmp_path).problems


@pytest.mark.parametrize(
    "name", ["pic{p}_{y}_{x}", "{word}_r{row}_c{column}", "{word}-{index}", "{p}/{index}"]
)
@pytest.mark.parametrize("pictures", [2, 3, 5])
def test_a_pictures_tiles_stay_together(tmp_path, name, pictures):
    tiles, owner = {}, {}
    for p in range(pictures):
        whole = landscape(p, (128, 160))
        for index, (row, column) in enumerate(np.ndindex(3, 4)):
            y, x = 32 * row, 32 * column
            key = name.format(
                word="abcde"[p] * 3, p=p, y=y, x=x, row=row, column=column, index=index
            )
            tiles[key], owner[key] = whole[y : y + 64, x : x + 64], p
    write(tmp_path, tiles)
    trained, scored = ({owner[n] for n in names_on(side, tmp_path)} for side in ("train", "val"))
    assert len(scored) == 1 and len(trained) == pictures - 1 and not trained & scored


@pytest.mark.parametrize("name", ["map_{y}_{x}", "tile{index:03}"])
def test_the_tiles_of_a_lone_picture_share_no_pixel_across_the_split(tmp_path, name):
    whole, tiles, places = landscape(0, (448, 224)), {}, {}
    for index, (y, x) in enumerate(32 * np.array([*np.ndindex(13, 6)])):
        key = name.format(y=y, x=x, index=index)
        tiles[key], places[key] = whole[y : y + 64, x : x + 64], (y, x)
    write(tmp_path, tiles)
    trained, scored = (
        np.array([places[n] for n in names_on(s, tmp_path)]) for s in ("train", "val")
    )
    assert np.abs(trained[:, None] - scored).max(2).min() >= 64
    assert len(scored) == 16 and len(trained) > 45


@pytest.mark.parametrize(
    "name",
    [
        lambda n: f"frame_{n:05}",
        str,
        lambda n: f"2024-05-01_10-{n // 3:02}-{n % 3 * 20:02}",
        lambda n: f"2024-05-01_10-{n // 10:02}-{n % 10 * 6:02}",
        lambda n: f"vid_{n * 0.16:.2f}s",
        lambda n: f"{n * 2654435761 % 2**32:08x}-frame_{n:04}",
        lambda n: f"frame{n}_{uuid5(NAMESPACE_OID, str(n))}",
    ],
)
def test_a_lone_clip_is_cut_with_a_gap(tmp_path, name):
    numbers = {name(n): n for n in range(60)}
    write(tmp_path, dict(zip(numbers, drive(0, 60), strict=True)))
    trained, scored = (
        np.sort([numbers[n] for n in names_on(s, tmp_path)]) for s in ("train", "val")
    )
    assert np.abs(trained[:, None] - scored).min() > 3 and 9 <= len(scored) <= 15
    assert (np.diff(scored) == 1).all() and "one stretch of frames" in cli("check", tmp_path).out
    assert (
        cli("score", tmp_path / "masks", tmp_path, "--split", "all", "--json").json["images"] == 60
    )


@pytest.mark.parametrize(
    ("name", "clips"),
    [*product(["{word}_{n}", "video{clip}/{n:04}", "{count:06}"], [2, 5]), ("{hash}", 5)],
)
def test_clips_stay_together(tmp_path, name, clips):
    frames, owner = {}, {}
    for clip in range(clips):
        for n, rgb in enumerate(drive(clip, 8)):
            count = 8 * clip + n
            key = name.format(
                word="abcde"[clip] * 3,
                hash=f"{count * 2654435761 % 2**32:x}",
                n=n,
                clip=clip,
                count=count,
            )
            frames[key], owner[key] = rgb, clip
    write(tmp_path, frames)
    trained, scored = ({owner[n] for n in names_on(side, tmp_path)} for side in ("train", "val"))
    assert len(scored) == 1 and not trained & scored


def test_scenes_in_folders_stay_together_but_two_plain_folders_do_not(tmp_path):
    for scene in range(4):
        make_folders(tmp_path / f"scenes/Tile {scene}", [blocks()] * 5, first=5 * scene)
    assert len({name.split("/")[0] for name in names_on("val", tmp_path / "scenes")}) == 1
    assert "by folder" in cli("check", tmp_path / "scenes").out
    for first, kind in enumerate(("cats", "dogs")):
        make_folders(tmp_path / "pets" / kind, [blocks()] * 10, first=10 * first)
    assert 3 <= len(names_on("val", tmp_path / "pets")) <= 5


def test_groups_that_cannot_be_seen_are_named(tmp_path):
    write(tmp_path, {f"{n}-patient{n % 5}": photo(n) for n in range(20)})
    for seed in range(4):
        val = names_on("val", tmp_path, groups=r"patient(\d+)", split_seed=seed)
        assert len(val) == 4 and len({name[-1] for name in val}) == 1
    assert "by data.groups" in cli("check", tmp_path, r"data.groups=patient(\d+)").out
    for expression, said in {
        "P(\\d)": "finds nothing",
        "patient": "one group",
        "(": "regular",
    }.items():
        assert said in refusal("check", tmp_path, f"data.groups={expression}")


def test_every_class_stays_in_train(tmp_path):
    make_folders(tmp_path, [blocks((0, 1, 2 + n)) for n in range(7)] + [blocks()] * 3)
    for seed in range(6):
        opened = dataset(tmp_path, split_seed=seed)
        assert opened.pixel_counts(opened.splits["train"]).any(0).all()
        assert len(opened.splits["val"]) == 2


@pytest.mark.parametrize("has_thumbnails", [True, False])
def test_copies_of_training_images_are_not_called_unseen(tmp_path, has_thumbnails):
    root = write(tmp_path / "set", {n: landscape(n, (96, 128)) for n in range(10)})
    run = train(tmp_path / "runs", *TINY, "data=custom", f"data.root={root}")
    shutil.rmtree(root if has_thumbnails else run / "samples")
    copies = {
        f"copy{n}": cv2.resize(landscape(n, (96, 128)), (88, 66), interpolation=cv2.INTER_AREA)
        for n in range(13)
    }
    words = ["evaluate", run, write(tmp_path / "copies", copies), "--json", "--trust-code"]
    said = cli(*words)
    assert said.json["images"] == 5 and "trained on the other 8, or on copies" in said.err
    assert "trained on 8 of these 13" in cli(*words, "--split", "all").err
    trained = json.loads((run / "split.json").read_text())["train"]
    for name in copies.keys() - {name.replace("images/", "copy") for name in trained}:
        (tmp_path / f"copies/images/{name}.jpg").unlink()
    assert "trained on all 8" in refusal(*words)


def test_weights_alone_know_their_val_images(tmp_path, small):
    run = train(tmp_path / "runs", *TINY, *small)
    weights = shutil.copy(run / "model.safetensors", tmp_path)
    make_folders(tmp_path / "small", [blocks()] * 12, first=5)
    scores = cli("evaluate", weights, tmp_path / "small", "--json", "--trust-code").json
    assert scores["confusion"] == json.loads((run / "metrics.json").read_text())["val"]["confusion"]


@pytest.mark.parametrize(
    ("mask", "reading"),
    [(blocks(), []), (blocks((0, 50, 255)), ["data.classes={background:0,class_50:50}"])],
)
def test_a_stored_run_resumes_on_its_own_split_and_reading(tmp_path, mask, reading):
    """Stands for a run whose split and classes today's defaults would not choose."""
    root = make_folders(tmp_path / "set", [mask] * 10)
    run = train(
        tmp_path / "runs", *TINY, "data=custom", f"data.root={root}", "data.split_seed=3", *reading
    )
    scores = (run / "metrics.json").read_text()
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["data"] |= {"split_seed": 0, "classes": None}
    del config["data"]["groups"], config["data"]["photo_range"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    (run / "run.json").write_text(
        json.dumps({k: v for k, v in info(run).items() if k != "reading"})
    )
    (run / "metrics.json").unlink()
    cli("resume", run, "--trust-code")
    assert (run / "metrics.json").read_text() == scores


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


def assert_one_owner_a_side(root, owner):
    trained, scored = ({owner[n] for n in names_on(side, root)} for side in ("train", "val"))
    assert scored and not trained & scored


@pytest.mark.parametrize(
    "name", ["x{x}_y{y}_area{p}", "image{p}patch{row}{column}", "x{x}y{y}area{p}", "{count}"]
)
def test_tiles_that_only_touch_stay_together(tmp_path, name):
    tiles, owner = {}, {}
    for count, (p, row, column) in enumerate(np.ndindex(5, 3, 4)):
        y, x = 64 * row, 64 * column
        key = name.format(p=p, y=y, x=x, row=row, column=column, count=count)
        tiles[key], owner[key] = landscape(p, (192, 256))[y : y + 64, x : x + 64], p
    assert_one_owner_a_side(write(tmp_path, tiles), owner)


def test_mirrored_and_turned_copies_stay_together(tmp_path):
    pictures, masks, owner = {}, {}, {}
    for n in range(16):
        mask = cv2.circle(np.zeros((72, 96), np.uint8), (12, 10 + n), 8, 1, -1)
        for way, turn in enumerate((np.array, np.fliplr, np.rot90, lambda a: np.rot90(a, 3)[::-1])):
            key = str((4 * n + way) * 37 % 64)
            pictures[key], masks[key], owner[key] = turn(landscape(n, (72, 96))), turn(mask), n
    assert_one_owner_a_side(write(tmp_path, pictures, masks), owner)


def test_grey_and_crudely_resized_copies_are_known(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(8):
        rgb = landscape(n, (180, 240))
        rgb[:, rng.integers(240, size=2)] = 255  # poles, which crude resizing drops or widens
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        small = cv2.resize(rgb, (140, 105), interpolation=cv2.INTER_NEAREST_EXACT)
        write(tmp_path / "train", {n: rgb})
        write(tmp_path / "val", {f"grey{n}": grey, f"small{n}": small})
    assert "16 files have this problem" in dataset(tmp_path).messages("warning")[0]


def test_a_few_category_folders_are_no_scenes(tmp_path):
    for place, kind in enumerate(("benign", "malignant", "normal")):
        make_folders(tmp_path / kind, [blocks()] * 10, first=10 * place)
    assert len({name.split("/")[0] for name in names_on("val", tmp_path)}) > 1


def test_val_is_not_a_scene_without_objects(tmp_path):
    for scene in range(5):
        make_folders(tmp_path / f"scene{scene}", [blocks() * (scene < 2)] * 4, first=4 * scene)
    for seed in range(6):
        assert not dataset(tmp_path, split_seed=seed).problems
