import os
import re
import time
from pathlib import Path

import pytest

from braidseg.cache import GRACE, Room, mark_used
from braidseg.errors import UserError
from braidseg.inference import prepared


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Writes 100 bytes, last used so many seconds ago, under a budget of 400."""
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path))
    monkeypatch.setenv("BRAIDSEG_CACHE_GB", "4.001e-7")

    def store(name, age):
        name = re.sub("/([a-f])/", lambda letter: f"/{32 * letter[1]}/", name)
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(100))
        os.utime(path, (time.time() - age,) * 2)
        return path

    return store


def test_the_three_caches_share_a_budget_and_the_longest_unused_go_first(stored):
    names = ["frames/a/0.jpg", "features/b/0.npy", "teachers/c/0.npz", "features/b/1.npy"]
    files = [stored(name, (9 - n) * GRACE) for n, name in enumerate(names)]
    other, room = stored("frames/holiday/0.png", 99 * GRACE), Room()
    for gone in range(4):
        assert [path.exists() for path in files] == [False] * gone + [True] * (4 - gone)
        assert room.make(100)
    assert not room.make(100) and other.exists()


def test_what_a_job_uses_is_spared(stored):
    names = ["features/a/0.npy", "frames/b/0.jpg", "frames/b/1.jpg", "features/a/1.npy"]
    files = [stored(name, 2 * GRACE) for name in names]
    date = files[1].stat().st_ctime_ns
    mark_used(files[1])  # by another job, which may still be running
    mark_used(files[3])
    room = Room()
    mark_used(files[0])
    assert not room.make(200)
    assert [path.exists() for path in files] == [True, True, True, False]
    assert files[1].stat().st_ctime_ns == date


def test_nothing_is_written_beside_a_users_photo(stored, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("own") / "frames/clip").mkdir(parents=True)
    mark_used(folder / "0.jpg")
    assert not [*folder.iterdir()]


@pytest.mark.parametrize("text", ["10GB", "-1", "nan"])
def test_a_budget_must_be_a_number(monkeypatch, text):
    monkeypatch.setenv("BRAIDSEG_CACHE_GB", text)
    with pytest.raises(UserError, match="number of gigabytes"):
        Room()


def kept(letters):
    return "".join(k for k in letters if prepared.recall("onnx", 32 * k, Path.read_bytes))


@pytest.mark.parametrize("limit", [("MOST_FILES", 3), ("MOST_BYTES", 350)])
def test_the_longest_unused_network_goes_first(stored, monkeypatch, limit):
    monkeypatch.setattr(prepared, *limit)
    name = f"onnx/.partial-{{}}-{32 * 'e'}-{32 * 'f'}.onnx"
    abandoned, being_written = stored(name.format(1), 2 * GRACE), stored(name.format(2), 1)
    other = stored("onnx/mine.onnx", 2 * GRACE)
    for letter in "abc":
        prepared.keep("onnx", 32 * letter, bytes(100))
    assert kept("a") == "a"
    prepared.keep("onnx", 32 * "d", bytes(100))
    assert kept("abcd") == "acd"
    assert not abandoned.exists() and being_written.exists() and other.exists()


def test_no_network_is_kept_on_a_nearly_full_disk(stored, monkeypatch):
    monkeypatch.setattr(prepared, "LEFT_ON_DISK", 10**18)
    prepared.keep("onnx", 32 * "a", bytes(100))
    assert not kept("a")
