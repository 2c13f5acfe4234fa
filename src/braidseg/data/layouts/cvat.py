"""CVAT's "Segmentation mask 1.1" export: VOC's folders, with classes told by colour."""

from braidseg.data.classes import BACKGROUND, class_key
from braidseg.data.drawing import Blank
from braidseg.data.layouts import class_lists
from braidseg.data.listing import Folder, Listing, MaskFile, Sample
from braidseg.data.names import UNSPLIT, fold, split_named
from braidseg.errors import UserError
from braidseg.files import read_text


def read(folder: Folder) -> Listing | None:
    place = folder.folder_named("SegmentationClass")
    if not place or not (label_map := place.with_name("labelmap.txt")).is_file():
        return None
    masks, images = (
        {fold(name): path for name, path in folder.pictures_in(inside).items()}
        for inside in (place, place.with_name("JPEGImages"))
    )
    if not images:
        raise UserError(
            f"{place.parent} is a CVAT export with {len(masks)} masks but no images. Export it "
            'again with "Save images" on, or copy the images into its JPEGImages folder.'
        )
    listing = Listing("cvat", classes=class_lists.read_labelmap(label_map), by_colour=True)
    backgrounds = [c.values[0] for c in listing.classes if class_key(c.name) == BACKGROUND]
    lists = sorted((place.parent / "ImageSets" / "Segmentation").glob("[!.]*.txt"))
    splits = {
        fold(name.strip()): split_named(path.stem)
        for path in sorted(lists, key=lambda path: split_named(path.stem) != UNSPLIT)
        for name in read_text(path).splitlines()
    }
    for name, image in images.items():
        split = splits.get(name, UNSPLIT)
        if name in masks:
            listing.add(split, Sample(name, image, MaskFile(masks[name])))
        elif name in splits and backgrounds:
            fix = "CVAT writes none for a frame without objects, so it counts as all background."
            listing.warn(image, "has no mask", fix)
            listing.add(split, Sample(name, image, Blank(image, backgrounds[0])))
        else:
            listing.error(image, "has no mask in SegmentationClass", "Label it, or remove it.")
    for name in sorted(masks.keys() - images.keys()):
        listing.warn(masks[name], "belongs to no photo", "This mask is left out.")
    return listing
