"""PASCAL VOC 2012 (Everingham et al.), with SBD's extra masks where they are present."""

import re
from dataclasses import replace
from pathlib import Path

from braidseg.data.layouts import class_lists, folders
from braidseg.data.listing import Folder, Listing, MaskClass, MaskFile, Sample
from braidseg.data.names import SPLITS
from braidseg.data.problems import Problem
from braidseg.files import read_lines
from braidseg.labels import IGNORE, Colour
from braidseg.media.images import is_image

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


MASK_FOLDERS = ("SegmentationClass", "SegmentationClassPNG", "SegmentationClassAug")


def read(folder: Folder) -> Listing | None:
    if not (images := folder.folder_named("JPEGImages")):
        return None
    masks = {name: folder.pictures_in(images.with_name(name)) for name in MASK_FOLDERS}
    if not any(masks.values()):
        return None
    base = images.parent
    if not (base / "ImageSets" / "Segmentation").is_dir():  # as Labelme's converter leaves it
        chosen = {"images": images.name, "masks": next(name for name in masks if masks[name])}
        return folders.read(replace(folder, options=folder.options.model_copy(update=chosen)))
    listing = _read(base, folder.pictures_in(images), masks)

    # People also keep data of their own in VOC's folders.
    lists = [path for path in folder.files if base.is_relative_to(path.parent)]
    own = class_lists.read_any(lists)[1]
    if own and not set(NAMES[1:]) <= {entry.name for entry in own}:
        listing.layout = "pascal-folders"
        class_lists.apply(lists, listing)
    elif not all(re.fullmatch(r"\d{4}_\d{6}", sample.name) for sample in listing.samples):
        what = f"{base} has PASCAL VOC's folders, so it gets VOC's 21 classes"
        fix = "If yours are others, list them in a classes.txt there."
        listing.problems.append(Problem(what, fix, "warning"))
    return listing


def _read(base: Path, images: dict[str, Path], masks: dict[str, dict[str, Path]]) -> Listing:
    listing = Listing("voc", classes=CLASSES, ignored=(IGNORE,))
    ids = {split: _ids(base / "ImageSets" / "Segmentation" / f"{split}.txt") for split in SPLITS}
    # SBD holds many of val's images.
    ids["train"] |= masks["SegmentationClassAug"].keys() - ids["val"] - ids["test"]
    for split in SPLITS:
        for name in sorted(ids[split]):
            mask = next((MaskFile(found[name]) for found in masks.values() if name in found), None)
            if name in images and (mask or split == "test"):
                listing.add(split, Sample(name, images[name], mask))
            elif split != "test":  # the test images are a separate download
                missing = base / ("SegmentationClass" if name in images else "JPEGImages") / name
                fix = "Add it, or take it off the list."
                listing.error(missing, f"is missing, but {split} needs it", fix)
    return listing


def _ids(path: Path) -> set[str]:
    lines = read_lines(path) if path.is_file() else []
    names = (Path(line.split()[0]) for line in lines)
    return {name.stem if is_image(name) else name.name for name in names}
