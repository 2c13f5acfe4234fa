"""What mask values mean, the fixes that are offered for them, and scoring them."""

import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    TINY,
    blocks,
    cli,
    dataset,
    info,
    labels_of,
    make_folders,
    photo,
    printed_fixes,
    refusal,
    save,
    train,
)

from braidseg.data.masks import read_mask
from braidseg.data.problems import override
from braidseg.runs.overrides import data_overrides

IDS = blocks((0, 1, 2))
MOSTLY_EMPTY = blocks((0, 0, 0, 0, 1, 2))


def names(root, *overrides):
    return cli("check", root, *overrides, "--json").json["classes"]


@pytest.mark.parametrize("levels", [(0, 128, 255), (0, 1, 2), [(0, 0, 9), (0, 9, 0), (9, 0, 0)]])
def test_stray_pixels_are_no_classes(tmp_path, levels):
    masks = [blocks(levels) for _ in range(10)]
    for mask, stray in zip(masks, (3, 7, 60, 201), strict=False):
        mask[5, 5] = stray
    (warning,) = dataset(make_folders(tmp_path, masks)).messages("warning")
    assert "4 files" in warning and "ignored" in warning
    assert [int((labels != IDS).sum()) for labels in labels_of(tmp_path)] == [1] * 4 + [0] * 6
    assert labels_of(tmp_path)[0][5, 5] == 255


@pytest.mark.parametrize("line", [2, 128, (200, 0, 0)])
def test_a_class_of_thin_lines_is_no_stray(tmp_path, line):
    mask = blocks(
        (0, 1) if line == 2 else (0, 255) if line == 128 else [(0, 0, 0), (0, 0, 9)], (300, 400)
    )
    mask[10:40, 50] = line
    assert len(names(make_folders(tmp_path, [mask] * 4))) == 3


def test_blends_between_greys_are_no_classes(tmp_path):
    sharp = cv2.circle(blocks((0, 128)), (32, 24), 15, 255, -1)
    assert len(names(make_folders(tmp_path, [cv2.GaussianBlur(sharp, (3, 3), 0)] * 4))) == 3


def test_a_little_black_among_colours_is_unpainted(tmp_path):
    masks = [blocks([(0, 0, 200), (0, 200, 0)], (300, 400)) for _ in range(3)]
    masks[0][:5, :5] = 0
    assert names(make_folders(tmp_path, masks)) == ["class_0000c8", "class_00c800"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0, 50, 255), (0, 1, 2)),
        ((0, 29, 76, 255), (0, 1, 2, 3)),
        ((0, 15, 255), (0, 1, 255)),
        ((0, 1, 2, 255), (0, 1, 2, 255)),
    ],
)
def test_white_is_a_class_among_greys_and_ignored_among_ids(tmp_path, values, expected):
    np.testing.assert_equal(
        labels_of(make_folders(tmp_path, [blocks(values)] * 2))[0], blocks(expected)
    )


@pytest.mark.parametrize(
    ("kind", "gap"),
    [
        ("f4", -9999),
        ("f4", np.nan),
        ("f4", -3.4e38),
        ("i2", -32768),
        ("i1", -1),
        ("u2", 65535),
        ("f8", -1),
    ],
)
def test_a_maps_gaps_are_ignored(tmp_path, kind, gap):
    import tifffile

    make_folders(tmp_path, [IDS] * 2, ".tif")
    mask = IDS.astype(kind)
    mask[:9] = gap
    for path in (tmp_path / "masks").iterdir():
        tifffile.imwrite(path, mask)
    assert not dataset(tmp_path).problems
    np.testing.assert_equal(
        labels_of(tmp_path)[0], np.where(np.indices(IDS.shape)[0] < 9, 255, IDS)
    )


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    "levels", [[(0,) * 3, (1,) * 3, (2,) * 3], [(0,) * 3, (0, 65535, 0), (0, 0, 65535)]]
)
def test_masks_in_16_bit_colour(tmp_path, suffix, levels):
    make_folders(tmp_path, [IDS] * 2, suffix)
    for path in (tmp_path / "masks").iterdir():
        cv2.imwrite(str(path), np.array(levels, np.uint16)[IDS])
    np.testing.assert_equal(labels_of(tmp_path), [IDS] * 2)


def test_cut_outs_give_their_shape(tmp_path):
    shapes = [blocks((0, 1)), blocks((1, 0, 0)), 0 * blocks()]
    shapes[2][:4, :4] = 1  # too small to look like a photo
    make_folders(tmp_path, [np.dstack([photo(n), 255 * s]) for n, s in enumerate(shapes)])
    np.testing.assert_equal(labels_of(tmp_path), shapes)
    assert not read_mask(
        save(np.dstack([photo(0)[:, :1].repeat(64, 1), 255 * shapes[0]]), tmp_path / "a.png")
    ).cut_out


@pytest.mark.parametrize(
    ("text", "mask", "expected"),
    [
        ("__ignore__\n_background_\ncat\ndog", IDS, ["background", "cat", "dog"]),
        ("# plastics\nbackground\n#1 PET\n#2 HDPE", IDS, ["background", "#1 PET", "#2 HDPE"]),
        ("lane", blocks(), ["background", "lane"]),
        ("lane", 255 * blocks(), ["background", "lane"]),
        ("cat\ndog", MOSTLY_EMPTY, ["background", "cat", "dog"]),
        ("cat\ndog", 100 * MOSTLY_EMPTY, ["background", "cat", "dog"]),
    ],
)
def test_lists_of_names(tmp_path, text, mask, expected):
    (make_folders(tmp_path, [mask] * 2) / "labels.txt").write_text(text)
    assert names(tmp_path) == expected
    np.testing.assert_equal(labels_of(tmp_path)[0], np.unique(mask, return_inverse=True)[1])


def test_a_line_that_could_be_a_name_or_a_comment_is_asked_about(tmp_path):
    (make_folders(tmp_path, [IDS] * 2) / "classes.txt").write_text("none\n#red\nblue")
    assert "'#red' could be a name or a comment" in refusal("check", tmp_path)


def test_a_list_of_other_colours_names_nothing_and_says_so(tmp_path):
    make_folders(tmp_path, [blocks([(0, 0, 200), (0, 200, 0)])] * 2)
    listed = {"Water": "#0000C8", "Land": "#00C800"}
    for colours, expected in (
        (listed, ["Water", "Land"]),
        ({"a": "#123456"}, ["class_0000c8", "class_00c800"]),
    ):
        entries = [{"title": title, "color": colour} for title, colour in colours.items()]
        (tmp_path / "classes.json").write_text(json.dumps({"classes": entries}))
        assert names(tmp_path) == expected
    assert "classes.json gives other colours" in dataset(tmp_path).messages("warning")[0]


@pytest.mark.parametrize(
    ("file", "text", "mask"),
    [
        ("classes.txt", "cat\ndog", IDS),
        ("classes.txt", "background\ndriver's seat (left)", blocks((0, 1, 2, 9))),
        ("classes.txt", "background\n道路", blocks((0, 50, 255))),
        ("classes.txt", "background\na\nb", blocks((0, 255))),
        (
            "classes.csv",
            "name,r,g,b\nsky,0,0,9\nnull,0,9,0",
            blocks([(0, 0, 9), (0, 9, 0), (9, 0, 0)]),
        ),
    ],
)
def test_every_printed_fix_works_and_keeps_every_class(tmp_path, file, text, mask):
    (make_folders(tmp_path, [mask] * 3) / file).write_text(text, "utf-8")
    (line,) = refusal("check", tmp_path).splitlines()
    assert printed_fixes(line)
    for fix in printed_fixes(line):
        split = cli("check", tmp_path, fix, "--json").json["splits"]["val"]
        assert sum(split["pixels"]) == 48 * 64
        assert np.count_nonzero(split["pixels"]) == len(np.unique(mask[0], axis=0))


NAME = st.text(
    st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\\"), min_size=1, max_size=6
)


@given(st.lists(NAME, min_size=1, max_size=3, unique=True))
def test_any_name_survives_being_printed_and_typed(class_names):
    import shlex

    for value in (class_names, {name: [i, "#ff0000"] for i, name in enumerate(class_names)}):
        assert data_overrides(shlex.split(override("classes", value))) == {"classes": value}


@pytest.mark.parametrize("classes", ["[фон,道路,طريق]", "{фон:0,道路:[1],'طريق':2}"])
def test_names_in_any_script_train(tmp_path, classes):
    data = ["data=custom", f"data.root={make_folders(tmp_path / 'set', [IDS] * 3)}"]
    run = train(
        tmp_path / "runs", *TINY, *data, f"data.classes={classes}", r"data.groups=(\d{1,3})\.png"
    )
    assert info(run)["classes"] == ["фон", "道路", "طريق"]


@pytest.mark.parametrize(
    ("masks", "suffix", "listed"),
    [
        ([blocks((1, 2, 3)), blocks((1, 2))], ".png", "soil\ncrop\nweed"),
        ([blocks((0, 128, 255))] * 2, ".png", None),
        ([blocks((0, 2, 5, 255))] * 2, ".tif", None),
        ([255 * blocks()] * 2, ".jpg", None),
        ([cv2.blur(255 * blocks(), (15, 15))] * 2, ".png", None),
        ([blocks([(9, 0, 0), (0, 9, 0), (7, 7, 7)])] * 2, ".bmp", None),
        ([np.dstack([photo(0), 255 * blocks()])] * 2, ".png", None),
    ],
)
def test_a_datasets_own_masks_score_one(tmp_path, masks, suffix, listed):
    root = tmp_path / "set"
    for first, (split, mask) in enumerate(zip(("train", "val"), masks, strict=True)):
        make_folders(root / split, [mask] * 2, suffix, first=2 * first)
    if listed:
        (root / "classes.txt").write_text(listed)
    copied = shutil.copytree(root / "val/masks", tmp_path / "copied")
    assert cli("score", copied, root, "--json").json["miou"] == 1
    opened = dataset(root)
    for sample in opened.splits["val"]:
        opened.labels.save_mask(
            opened.read_labels(sample), tmp_path / f"ids/{sample.image.stem}_pred.png"
        )
    assert cli("score", tmp_path / "ids", root, "--json").json["miou"] == 1
    assert "no prediction" in refusal("score", root / "train/masks", root)


@pytest.mark.parametrize("other", [(255, 0, 0, 255), (255, 255, 255, 255)])
def test_black_paint_on_a_clear_canvas_is_a_class(tmp_path, other):
    make_folders(tmp_path, [blocks([(0, 0, 0, 0), (0, 0, 0, 255), other])] * 3)
    np.testing.assert_equal(labels_of(tmp_path), [IDS] * 3)


def test_a_clear_canvas_beside_black_ones_is_the_same_background(tmp_path):
    masks = [blocks([(0, 0, 0, alpha), (255, 0, 0, 255)]) for alpha in (0, 255, 255)]
    np.testing.assert_equal(labels_of(make_folders(tmp_path, masks)), [blocks()] * 3)


def test_white_among_colours_is_named_as_a_colour(tmp_path):
    make_folders(tmp_path, [blocks([(255, 255, 255), (0, 0, 255)])] * 2)
    assert names(tmp_path) == ["class_ffffff", "class_0000ff"]


def cells(numbers):
    mask = np.zeros((48, 64), np.uint16)
    for place, number in enumerate(numbers):
        y, x = 8 * np.array(divmod(place, 8))
        mask[y : y + 6, x : x + 6] = number
    return mask


@pytest.mark.parametrize(
    "numbers",
    [[range(1, 4 + n) for n in range(8)], [range(1 + 40 * n, 41 + 40 * n) for n in range(8)]],
)
def test_object_numbers_are_asked_about(tmp_path, numbers):
    make_folders(tmp_path, [*map(cells, numbers)])
    merged, *apart = printed_fixes(refusal("check", tmp_path))
    assert names(tmp_path, merged) == ["background", "object"]
    np.testing.assert_equal(
        labels_of(tmp_path, **data_overrides([merged])), [cells(own) > 0 for own in numbers]
    )
    assert all(len(names(tmp_path, fix)) == 11 for fix in apart)


def test_classes_of_one_shape_each_are_no_object_numbers(tmp_path):
    parts = [[number for number in range(1, 10) if number != missing] for missing in range(8)]
    assert len(names(make_folders(tmp_path, [*map(cells, parts)]))) == 10


@pytest.mark.parametrize("levels", [[(0, 0, 0), (128, 0, 0), (0, 128, 0)], (0, 100, 200)])
@pytest.mark.parametrize("listed", [["background", "road", "car"], ["background", "road"]])
def test_the_fix_gives_a_lists_names_to_colours_and_greys(tmp_path, levels, listed):
    (make_folders(tmp_path, [blocks(levels)] * 2) / "classes.txt").write_text("\n".join(listed))
    fixes = printed_fixes(" ".join(dataset(tmp_path).messages("error")))
    assert names(tmp_path, *fixes)[: len(listed)] == listed
    np.testing.assert_equal(labels_of(tmp_path, **data_overrides(fixes))[0], IDS)


def test_a_table_of_colours_is_a_class_list_under_any_name(tmp_path):
    make_folders(tmp_path, [blocks([(0, 0, 0), (128, 0, 0)])] * 2)
    (tmp_path / "files.csv").write_text("id,name\n0,000.png\n1,001.png")
    assert names(tmp_path) == ["background", "class_800000"]
    (tmp_path / "label_class_dict.csv").write_text("name,r,g,b\nsoil,0,0,0\nroad,128,0,0")
    assert names(tmp_path) == ["soil", "road"]
