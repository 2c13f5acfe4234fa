"""Photos that are deep, turned or have more than three bands."""

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps
from support import TINY, blocks, cli, dataset, make_folders, photo, save, train

import braidseg
from braidseg.depth import FULL_RANGE, to_bytes
from braidseg.media.images import read_rgb, read_size

DEEP = {
    "12-bit colour.png": lambda rgb: rgb.astype(np.uint16) * 16,
    "12-bit colour.tif": lambda rgb: rgb.astype(np.uint16) * 16,
    "thermal.png": lambda rgb: 7700 + 2 * rgb[..., 0].astype(np.uint16),
    "signed.tif": lambda rgb: 4 * rgb[..., 0].astype(np.int16) - 500,
    "reflectance.tif": lambda rgb: rgb.astype(np.float32) / 255,
}


def write_deep(kind, rgb, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = DEEP[kind](rgb)
    pixels[3, 3] = np.iinfo(pixels.dtype).max if pixels.dtype.kind != "f" else 99  # a hot pixel
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, photometric="rgb" if pixels.ndim == 3 else None)
    else:
        cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)


@pytest.mark.parametrize("kind", DEEP)
def test_deep_photos_share_one_range(tmp_path, kind):
    twins = [photo(n) // (1 + n % 2) for n in range(6)]  # a dim photo must stay dim
    for n, rgb in enumerate(twins):
        write_deep(kind, rgb, tmp_path / f"images/{n}{kind[-4:]}")
        save(blocks(), tmp_path / f"masks/{n}.png")
    opened = dataset(tmp_path).refuse_if_broken()
    for sample in opened.facts:
        read, twin = opened.read_photo(sample), twins[int(sample.image.stem)]
        channels = 1 if "thermal" in kind or "signed" in kind else 3
        assert np.abs(read.astype(int) - twin)[..., :channels].mean() < 2


def test_the_range_stays_with_the_model(tmp_path):
    root = tmp_path / "set"
    for n in range(6):
        write_deep("thermal.png", photo(n), root / f"images/{n}.png")
        save(np.uint8(photo(n)[..., 0] > 128), root / f"masks/{n}.png")
    recipe = ["recipe.steps=40", "recipe.val_every=40", "recipe.lr=0.03"]
    run = train(tmp_path / "runs", *TINY, "data=custom", f"data.root={root}", *recipe)
    cli("export", run, "--out", tmp_path / "model.onnx", "--trust-code")
    cool = photo(9) // 3  # stretched by itself, half of it would look hot
    write_deep("thermal.png", cool, tmp_path / "cool.png")
    write_deep("thermal.png", photo(9), tmp_path / "warm.png")
    cli(
        "predict",
        tmp_path / "model.onnx",
        tmp_path / "cool.png",
        tmp_path / "warm.png",
        "--out",
        tmp_path / "o",
    )
    cool_mask, warm_mask = (
        np.array(Image.open(tmp_path / f"o/masks/{n}.png")) for n in ("cool", "warm")
    )
    assert cool_mask.mean() < 0.02 and (warm_mask == (photo(9)[..., 0] > 128)).mean() > 0.85
    raw = cv2.imread(str(tmp_path / "warm.png"), cv2.IMREAD_UNCHANGED)
    save(raw // 16, tmp_path / "other.png")
    photos = [tmp_path / f"{name}.png" for name in ("cool", "other", "warm")]
    said = cli("predict", tmp_path / "model.onnx", *photos, "--out", tmp_path / "o").err
    (line,) = (line for line in said.splitlines() if "outside the model's" in line)
    assert "other.png" in line and "likewise" not in line
    np.testing.assert_equal(braidseg.load(tmp_path / "model.onnx")(np.dstack([raw] * 3)), warm_mask)


@given(arrays(np.uint16, (4, 5)), st.integers(0, 60000), st.integers(1, 5000))
def test_stretching_keeps_order_and_the_full_range_is_the_top_byte(levels, low, span):
    np.testing.assert_equal(to_bytes(levels, FULL_RANGE), levels >> 8)
    stretched = to_bytes(levels, (low, low + span)).ravel()[levels.ravel().argsort()]
    assert (np.diff(stretched.astype(int)) >= 0).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["tif", "png", "webp", "deep"])
def test_every_orientation(tmp_path, kind, orientation):
    stored, exif = Image.fromarray(photo(0)), Image.Exif()
    exif[0x0112] = stored.getexif()[0x0112] = orientation
    upright = np.array(ImageOps.exif_transpose(stored))
    if kind == "deep":
        tag = (0x0112, "H", 1, orientation)
        path = tmp_path / "a.tif"
        tifffile.imwrite(path, photo(0).astype(np.uint16) * 257, photometric="rgb", extratags=[tag])
    else:
        path = save(photo(0), tmp_path / f"a.{kind}", exif=exif, lossless=True)
    np.testing.assert_equal(read_rgb(path), upright)
    assert read_size(path) == upright.shape[:2]


@pytest.mark.parametrize(
    ("shape", "options", "said"),
    [
        ("YXS4", {"photometric": "rgb", "extrasamples": [0]}, "first 3 of its 4 bands"),
        ("YXS7", {"photometric": "minisblack", "planarconfig": "contig"}, "first 3 of its 7 bands"),
        (
            "SYX5",
            {"photometric": "minisblack", "planarconfig": "separate"},
            "first 3 of its 5 bands",
        ),
        ("pages", {"photometric": "rgb"}, "first of its 2 pages"),
    ],
)
def test_one_line_says_which_bands_and_pages_are_used(tmp_path, shape, options, said):
    make_folders(tmp_path, [blocks()] * 3)
    for n, path in enumerate(sorted((tmp_path / "images").iterdir())):
        path.unlink()
        if shape == "pages":
            pixels = np.stack([photo(n), photo(9)])
        else:
            pixels = np.dstack([photo(n), photo(8), photo(9)])[..., : int(shape[-1])]
            pixels = np.moveaxis(pixels, 2, 0) if shape[0] == "S" else pixels
        tifffile.imwrite(path.with_suffix(".tif"), pixels, **options)
    (warning,) = dataset(tmp_path).refuse_if_broken().messages("warning")
    assert said in warning and "3 files" in warning
    np.testing.assert_equal(read_rgb(tmp_path / "images/001.tif"), photo(1))
