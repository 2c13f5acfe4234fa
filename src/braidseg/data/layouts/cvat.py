"""CVAT's "Segmentation mask 1.1" export: VOC's folders, with classes told by colour."""

from pathlib import Path

from braidseg.data.layouts import class_lists
from braidseg.data.layouts.pairing import fold
from braidseg.data.listing import SPLIT_NAMES, UNSPLIT, Listing, MaskFile, Sample
from braidseg.errors import UserError
from braidseg.files import read_text, visible_files
from braidseg.images import is_image


def read(root: Path) -> Listing | None:
    if not (root / "labelmap.txt").is_file() or not (root / "SegmentationClass").is_dir():
        return None
    masks, images = _by_name(root / "SegmentationClass"), _by_name(root / "JPEGImages")
    if not images:
        raise UserError(
            f"{root} is a CVAT export with {len(masks)} masks but no images. Export it again "
            'with "Save images" on, or copy the images into its JPEGImages folder.'
        )
    classes = class_lists.read_labelmap(root / "labelmap.txt")
    listing = Listing("cvat", classes=classes, by_colour=True)
    splits = {
        fold(name.strip()): SPLIT_NAMES.get(path.stem.lower(), UNSPLIT)
        for path in sorted((root / "ImageSets" / "Segmentation").glob("[!.]*.txt"))
        if path.stem.lower() in SPLIT_NAMES
        for name in read_text(path).splitlines()
    }
    for name, image in images.items():
        if name in masks:
            listing.add(splits.get(name, UNSPLIT), Sample(name, image, MaskFile(masks[name])))
        else:
            listing.error(f"{image} has no mask in SegmentationClass. Label it, or remove it.")
    for name in sorted(masks.keys() - images.keys()):
        listing.warn(f"{masks[name]} belongs to no image, and is left out.")
    return listing


def _by_name(folder: Path) -> dict[str, Path]:
    pictures = filter(is_image, visible_files(folder))
    return {fold(path.relative_to(folder).with_suffix("").as_posix()): path for path in pictures}
