"""Where a named dataset lies when the user gives no folder: generated, or downloaded once."""

import shutil
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from braidseg.data import toy
from braidseg.data.layouts.detect import list_dataset
from braidseg.data.options import DataOptions
from braidseg.errors import UserError, first_line, say
from braidseg.files import PARTIAL, cache_dir, file_hash


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str | None
    folder: str  # the dataset's place in the archive
    counts: dict[str, int]


_SEGNET_COMMIT = "bb68b64e72cb004b3ed927fee0f5624dd8097498"
DOWNLOADS = {
    # GitHub does not promise that an archive's bytes stay the same, so this one has no checksum.
    "camvid": Download(
        f"https://github.com/alexgkendall/SegNet-Tutorial/archive/{_SEGNET_COMMIT}.zip",
        None,
        f"SegNet-Tutorial-{_SEGNET_COMMIT}/CamVid",
        {"train": 367, "val": 101, "test": 233},
    ),
    "voc": Download(
        "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",
        "md5:6cd6e144f989b92b3379bac3b3de84fd",
        "VOCdevkit/VOC2012",
        {"train": 1464, "val": 1449},
    ),
}


def default_root(name: str) -> Path:
    if name == "toy":
        return _make_once(f"toy-{file_hash(Path(toy.__file__))[:8]}", toy.generate)
    if name in DOWNLOADS:
        return _make_once(name, partial(_download, DOWNLOADS[name]))
    reason = " Cityscapes needs an account, so it cannot be downloaded." * (name == "cityscapes")
    raise UserError(f"data={name} needs data.root=FOLDER.{reason}")


def find_root(data: str) -> Path:
    """A command's DATA: a folder, or the name of a dataset that needs none."""
    is_name = data in ("toy", *DOWNLOADS) and not Path(data).exists()
    return default_root(data) if is_name else Path(data).expanduser()


def _make_once(name: str, make: Callable[[Path], Path]) -> Path:
    """`make` fills a scratch folder and returns the dataset in it, which then moves into place."""
    root = cache_dir("datasets") / name
    with FileLock(root.with_name(f".{name}.lock")):
        if not root.exists():
            scratch = root.with_name(PARTIAL + name)
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                make(scratch).rename(root)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return root


def _download(source: Download, scratch: Path) -> Path:
    import pooch

    say(f"Downloading {source.url}")
    pooch.get_logger().setLevel("WARNING")
    advice = "Try again, or download it yourself and give its folder as data.root."
    try:
        name = source.url.rpartition("/")[2]
        archive = pooch.retrieve(source.url, source.checksum, name, scratch, progressbar=True)
        if name.endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(scratch)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(scratch, filter="data")
        splits = list_dataset(scratch / source.folder, DataOptions()).splits
    except (OSError, ValueError, UserError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise UserError(f"{source.url} failed: {first_line(error)[:200]}\n{advice}") from None
    counts = {split: len(splits.get(split, [])) for split in source.counts}
    if counts != source.counts:
        raise UserError(f"{source.url} holds {counts} images, not {source.counts}. {advice}")
    return scratch / source.folder
