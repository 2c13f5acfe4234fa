"""PASCAL VOC 2012 (Everingham et al.), with SBD's extra masks where they are present."""

import re
from pathlib import Path

from braidseg.data.layouts import class_lists
from braidseg.data.listing import SPLITS, Listing, MaskClass, MaskFile, Sample
from braidseg.files import read_lines
from braidseg.labels import IGNORE, Colour

NAMES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair",
    "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa",
    "train", "tvmonitor",
)  # fmt: skip


def _colour(class_id: int) -> Colour:
    """VOC deals an id's bits to red, green and blue in turn, brightest first."""
    red, green, blue = (
        128 * (class_id >> channel & 1) + 64 * (class_id >> channel + 3 & 1) for channel in range(3)
    )
    return red, green, blue


CLASSES = [MaskClass(name, (i,), _colour(i)) for i, name in enumerate(NAMES)]


def read(root: Path) -> Listing | None:
    for base in (root / "VOCdevkit" / "VOC2012", root / "VOC2012", root):
        if (base / "JPEGImages").is_dir() and (base / "ImageSets" / "Segmentation").is_dir():
            return _named(_read(base), base, sorted({*root.iterdir(), *base.iterdir()}))
    return None


def _named(listing: Listing, base: Path, files: list[Path]) -> Listing:
    """People also keep data of their own in VOC's folders."""
    own = class_lists.read_any(files)
    if own and not set(NAMES[1:]) <= {entry.name for entry in own}:
        listing.layout = "pascal-folders"
        listing.use_class_list(own)
    elif not all(re.fullmatch(r"\d{4}_\d{6}", sample.name) for sample in listing.samples):
        listing.warn(
            f"{base} has PASCAL VOC's folders, so it gets VOC's 21 classes. If yours are others, "
            "list them in a classes.txt there."
        )
    return listing


def _read(base: Path) -> Listing:
    listing = Listing("voc", classes=CLASSES, ignored=(IGNORE,))
    ids = {split: _ids(base / "ImageSets" / "Segmentation" / f"{split}.txt") for split in SPLITS}
    extra = {path.stem for path in (base / "SegmentationClassAug").glob("[!.]*.png")}
    # SBD holds many of val's images.
    ids["train"] |= extra - ids["val"] - ids["test"]
    for split in SPLITS:
        for name in sorted(ids[split]):
            image = base / "JPEGImages" / f"{name}.jpg"
            folders = ("SegmentationClass", "SegmentationClassAug")
            masks = [base / folder / f"{name}.png" for folder in folders]
            mask = next((MaskFile(path) for path in masks if path.is_file()), None)
            if image.is_file() and (mask or split == "test"):
                listing.add(split, Sample(name, image, mask))
            elif split != "test":  # the test images are a separate download
                missing = masks[0] if image.is_file() else image
                listing.error(f"{missing} is missing, but {split} needs it. Unpack VOC again.")
    return listing


def _ids(path: Path) -> set[str]:
    lines = read_lines(path) if path.is_file() else []
    return {Path(line.split()[0]).stem for line in lines}
