"""Mask and photo encodings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageFilter
from support import blocks, cli, dataset, labels_of, make_folders, photo, save

from braidseg import UserError
from braidseg.data.masks import colour_values, count_values, look_up, parse_value, show_value
from braidseg.media.images import read_rgb

IDS = blocks((0, 1, 2))
COLOURS = np.array([(0, 0, 0), (0, 0, 200), (0, 200, 0)], np.uint8)


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return image


TWINS = {
    "grey": (IDS, ".png"),
    "rgb_grey": (np.dstack([IDS] * 3), ".png"),
    "colours": (COLOURS[IDS], ".png"),
    "rgba": (np.dstack([COLOURS[IDS], np.full_like(IDS, 255)]), ".png"),
    "clear_canvas": (np.dstack([COLOURS[IDS], np.uint8(255) * (IDS > 0)]), ".png"),
    "16_bit": (IDS.astype(np.uint16), ".png"),
    "levels": (np.uint8([0, 128, 255])[IDS], ".png"),
    "palette": (paletted(IDS, [(9, 9, 9), (200, 0, 0), (1, 1, 1)]), ".png"),
    "gif": (IDS, ".gif"),
    "tiff": (IDS, ".tif"),
    "float_tiff": (IDS.astype(np.float32), ".tiff"),
    "bmp": (IDS, ".bmp"),
}


@pytest.mark.parametrize("kind", TWINS)
def test_every_encoding_gives_the_same_ids(tmp_path, kind):
    mask, suffix = TWINS[kind]
    np.testing.assert_equal(labels_of(make_folders(tmp_path, [mask] * 2, suffix)), [IDS] * 2)


SHAPE = blocks((0, 1))
BINARY = {
    "white": (SHAPE * 255, ".png"),
    "1_bit": (SHAPE > 0, ".png"),
    "16_bit": (SHAPE.astype(np.uint16) * 65535, ".png"),
    "jpeg": (SHAPE * 255, ".jpg"),
    "black_in_alpha": (np.dstack([0 * SHAPE] * 3 + [SHAPE * 255]), ".png"),
    "white_in_alpha": (np.dstack([0 * SHAPE + 255] * 3 + [SHAPE * 255]), ".png"),
}


@pytest.mark.parametrize("classes", [None, ["ground", "thing"]])
@pytest.mark.parametrize("kind", BINARY)
def test_two_class_masks(tmp_path, kind, classes):
    mask, suffix = BINARY[kind]
    root = make_folders(tmp_path, [mask] * 2, suffix)
    np.testing.assert_equal(labels_of(root, classes=classes), [SHAPE] * 2)


def test_soft_edges_go_to_the_nearer_class(tmp_path):
    disc = np.hypot(*np.ogrid[-24:24, -32:32]) < 15
    soft = Image.fromarray(disc.astype(np.uint8) * 255).filter(ImageFilter.GaussianBlur(1))
    np.testing.assert_equal(labels_of(make_folders(tmp_path, [soft] * 2))[0], np.array(soft) >= 128)


def test_the_whole_dataset_decides_not_each_file(tmp_path):
    masks = [blocks((0, 1, 255)), blocks((0, 2, 255)), blocks((0, 255))]
    np.testing.assert_equal(labels_of(make_folders(tmp_path, masks)), masks)


def test_palette_indices_are_the_values(tmp_path):
    indices = blocks((0, 1, 15, 255))
    root = make_folders(tmp_path, [paletted(indices, [(255 - i,) * 3 for i in range(256)])] * 2)
    np.testing.assert_equal(labels_of(root, classes=list("abcdefghijklmnop"))[0], indices)
    assert dataset(root).labels.names == ("background", "class_1", "class_15")


def test_palettes_that_differ_between_files_are_read_by_colour(tmp_path):
    masks = [paletted(IDS, COLOURS), paletted(2 - IDS, COLOURS[::-1])]
    np.testing.assert_equal(labels_of(make_folders(tmp_path, masks)), [IDS] * 2)


def test_stray_values_beside_255_stop_with_the_override_that_settles_it(tmp_path):
    root = make_folders(tmp_path, [SHAPE * 255] * 4 + [blocks((0, 3, 255))])
    message = cli("check", root, status=1).err
    assert "004.png" in message and "data.ignore=[3]" in message
    merged = "data.classes={background:[0,3],foreground:255}"
    assert merged in message
    assert cli("check", root, merged, "--json").json["classes"] == ["background", "foreground"]
    assert cli("check", root, "data.ignore=[3]", "--json").json["classes"] == [
        "background",
        "foreground",
    ]
    assert cli("check", root, "data.ignore=[255]", "--json").json["classes"] == [
        "background",
        "class_3",
    ]


@pytest.mark.parametrize("values", [(0, 1, 2, 3), (0, 128, 255)])
def test_many_class_jpegs_are_refused(tmp_path, values):
    with pytest.raises(UserError, match=r"000.jpg.*PNG"):
        labels_of(make_folders(tmp_path, [blocks(values)] * 2, ".jpg"))


def test_blended_pixels_are_ignored_with_one_line(tmp_path):
    blended = COLOURS[IDS]
    blended[0, :5] = (0, 77, 99)
    root = make_folders(tmp_path, [COLOURS[IDS], blended])
    (warning,) = dataset(root).messages("warning")
    assert "001.png has 5 pixels" in warning
    assert (labels_of(root)[1] == 255).sum() == 5


def test_one_wrong_pixel_in_the_last_mask_is_named(tmp_path):
    last = SHAPE.copy()
    last[3, 3] = 5
    (error,) = dataset(make_folders(tmp_path, [SHAPE] * 19 + [last]), classes=["a", "b"]).messages(
        "error"
    )
    assert "019.png" in error and "value 5" in error and "0 to 1" in error


def test_values_can_be_named_merged_and_ignored(tmp_path):
    root = make_folders(tmp_path, [blocks((0, 10, 20, 30))] * 2)
    options = {"classes": {"thing": [10, 30], "ground": 0}, "ignore": [20]}
    np.testing.assert_equal(labels_of(root, **options)[0], blocks((1, 0, 255, 0)))


def test_a_rotated_photo_lines_up_with_a_mask_drawn_upright(tmp_path):
    upright, exif = np.dstack([SHAPE * 255] * 3), Image.Exif()
    exif[0x0112] = 6
    path = save(np.rot90(upright).copy(), tmp_path / "images/a.jpg", exif=exif)
    save(SHAPE, tmp_path / "masks/a.png")
    np.testing.assert_equal(read_rgb(path)[..., 0] > 127, labels_of(tmp_path)[0])


@pytest.mark.parametrize("kind", ["grey", "cmyk", "rgba", "16_bit"])
def test_photos_read_like_their_rgb_twin(tmp_path, kind):
    grey = photo(0)[..., 0]
    twin = Image.fromarray(grey).convert("RGB")
    others = {"grey": grey, "cmyk": twin.convert("CMYK"), "rgba": twin.convert("RGBA")}
    path = save(others.get(kind, grey.astype(np.uint16) * 257), tmp_path / "a.tif")
    np.testing.assert_equal(read_rgb(path), np.array(twin))


@given(arrays(st.sampled_from([np.uint8, np.int32]), (7, 9), elements=st.integers(0, 6)))
def test_counting_and_looking_up_agree_with_plain_python(values):
    flat, table = values.ravel().tolist(), {1: 0, 4: 9}
    assert count_values(values) == {value: flat.count(value) for value in flat}
    assert look_up(values, table, 255).ravel().tolist() == [table.get(v, 255) for v in flat]


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_a_colour_survives_being_shown_and_typed(colour):
    value = int(colour_values(colour))
    assert (
        parse_value(show_value(value))
        == parse_value("#{:02x}{:02x}{:02x}".format(*colour))
        == value
    )


@pytest.mark.parametrize("values", [(0, 1, 2), (1, 2, 3), (0, 128, 255)])
def test_names_in_order_fit_the_values_in_order(tmp_path, values):
    root = make_folders(tmp_path, [blocks(values)])
    np.testing.assert_equal(labels_of(root, classes=["a", "b", "c"]), [blocks((0, 1, 2))])


def test_names_without_the_background_are_told_so(tmp_path):
    root = make_folders(tmp_path, [blocks((0, 1, 2))])
    assert "leave out the background" in dataset(root, classes=["a", "b"]).messages("error")[0]
    merged = {"ground": "background", "thing": ["class_1", "class_2"]}
    np.testing.assert_equal(labels_of(root, classes=merged), [blocks((0, 1, 1))])


def test_masks_of_ones_beside_masks_of_white(tmp_path):
    root = make_folders(tmp_path, [SHAPE, SHAPE, SHAPE * 255])
    assert "foreground:[1,255]" in dataset(root).messages("error")[0]
    both = {"background": 0, "foreground": [1, 255]}
    np.testing.assert_equal(labels_of(root, classes=both), [SHAPE] * 3)
