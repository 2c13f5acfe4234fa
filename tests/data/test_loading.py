import functools
import hashlib
import http.server
import shutil
import threading
from dataclasses import replace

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
    make_camvid,
    make_folders,
    make_voc,
    photo,
    refusal,
    train,
)
from torch.utils.data import DataLoader

from braidseg import UserError
from braidseg.data import sources
from braidseg.data.crops import TrainingStream, WholeImages
from braidseg.data.loaders import EvenShares
from braidseg.data.transforms import Augmentation
from braidseg.scaling import InputSize


def augmentation(size, crop, scales=(0.75, 1, 2), colour=0):
    return Augmentation(InputSize(*size, exact=True), crop, list(scales), True, colour)


def test_padding_is_ignored():
    crop = augmentation((20, 20), (64, 64))(photo(0, (20, 20)), np.ones((20, 20), np.uint8), [0])
    assert set(np.unique(crop.labels)) == {1, 255}


@given(st.integers(24, 150), st.integers(24, 150), st.integers(16, 96), st.integers(0, 999))
def test_image_and_mask_move_together(height, width, crop, seed):
    mask = (photo(seed, (height, width))[..., 0] > 128).astype(np.uint8)
    rgb, labels, _ = augmentation((height, width), (crop, crop))(
        np.dstack([255 * mask] * 3), mask, [seed]
    )
    assert rgb.shape == (crop, crop, 3) and labels.shape == (crop, crop)
    assert not ((labels == 0) & (rgb[..., 0] > 200) | (labels == 1) & (rgb[..., 0] < 55)).any()


def test_workers_draw_what_one_process_does_and_never_alike(tmp_path):
    opened = dataset(make_folders(tmp_path, [blocks()] * 2))
    stream = TrainingStream(opened, augmentation((48, 64), (32, 32), colour=0.3), seed=0)
    drawn = [
        [
            batch["image"].numpy().tobytes()
            for batch in DataLoader(stream, sampler=range(12), num_workers=workers)
        ]
        for workers in (0, 2)
    ]
    assert drawn[0] == drawn[1] and len(set(drawn[1])) == 12


def test_more_windows_find_a_rare_class_more_often():
    labels = np.zeros((96, 96), np.uint8)
    labels[:8, :8] = 1
    labels[48:] = 255  # which is rare to the counts, but no class
    found = []
    for windows in (1, 4):
        counts = np.bincount(labels[labels < 255])
        augment = Augmentation(InputSize(96, 96), (64, 64), [1], True, 0, None, windows, counts)
        crops = [augment(photo(0, (96, 96)), labels, [seed]) for seed in range(400)]
        found.append(np.mean([(crop.labels == 1).any() for crop in crops]))
    chance = (8 / 33) ** 2
    assert found == pytest.approx([chance, 1 - (1 - chance) ** 4], abs=0.05)


@pytest.mark.parametrize(("images", "processes"), [(5, 1), (5, 2), (5, 3), (1, 2)])
def test_validation_shares_hold_each_image_once(tmp_path, images, processes):
    make_folders(tmp_path / "train", [blocks()], first=9)
    make_folders(tmp_path / "val", [blocks()] * images)
    opened = dataset(tmp_path)
    stream = TrainingStream(opened, Augmentation(InputSize(48, 64), (32, 32), [1], False, 0), 0)
    whole = WholeImages(stream, opened.labelled("val"))
    shares = [[whole[i] for i in EvenShares(whole, rank, processes)] for rank in range(processes)]
    assert len({len(share) for share in shares}) == 1
    seen = [item["image"].numpy().tobytes() for share in shares for item in share if item]
    assert len(seen) == len(set(seen)) == images


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_camvid_downloads_once_and_is_counted(tmp_path, server, monkeypatch):
    source = replace(sources.DOWNLOADS["camvid"], url=f"{server}/camvid.zip")
    make_camvid(tmp_path / "tree" / source.folder)
    shutil.make_archive(tmp_path / "camvid", "zip", tmp_path / "tree")
    monkeypatch.setitem(sources.DOWNLOADS, "camvid", source)
    assert "367" in refusal("train", "data=camvid", f"out={tmp_path}/runs")
    monkeypatch.setitem(sources.DOWNLOADS, "camvid", replace(source, counts={"train": 3, "val": 1}))
    assert info(train(tmp_path / "runs", *TINY, "data=camvid"))["state"] == "finished"
    (tmp_path / "camvid.zip").unlink()
    assert cli("check", "camvid", "--json").json["layout"] == "camvid-segnet"


def test_voc_is_verified_by_checksum(tmp_path, server, monkeypatch):
    shutil.make_archive(tmp_path / "voc", "tar", make_voc(tmp_path / "tree"))
    source = replace(sources.DOWNLOADS["voc"], url=f"{server}/voc.tar", counts={"train": 2})
    monkeypatch.setitem(sources.DOWNLOADS, "voc", source)
    with pytest.raises(UserError, match="MD5"):
        sources.default_root("voc")
    checksum = "md5:" + hashlib.md5((tmp_path / "voc.tar").read_bytes()).hexdigest()
    monkeypatch.setitem(sources.DOWNLOADS, "voc", replace(source, checksum=checksum))
    assert dataset(sources.default_root("voc")).layout == "voc"
