"""Recognises a dataset folder by its contents."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from braidseg.data.layouts import camvid, cityscapes, coco, cvat, folders, labelme, voc
from braidseg.data.listing import Listing
from braidseg.data.options import DataOptions
from braidseg.errors import UserError
from braidseg.files import read_json, visible_files

JSON_FILES_TRIED = 8


def list_dataset(root: Path, options: DataOptions) -> Listing:
    if not root.is_dir():
        raise UserError(f"The dataset {root} is not a folder. Check the path (data.root).")
    listing = _read(root, options)
    if not listing.splits and not listing.problems:
        raise UserError(
            f"No labelled images were found in {root}. It should hold folders named images and "
            "masks (or name yours: data.images=NAME data.masks=NAME), or a CVAT, Roboflow, "
            "Labelme or COCO export."
        )
    return listing


def _read(root: Path, options: DataOptions) -> Listing:
    names_json = (options.masks or "").lower().endswith(".json")
    if not (options.images or options.masks):
        # An archive often unpacks into a folder of its own.
        inside = [path for path in root.iterdir() if not path.name.startswith((".", "__MACOSX"))]
        for base in (root, *inside) if len(inside) == 1 else (root,):
            for layout in (cityscapes, cvat, voc, camvid):  # CVAT's folders look like VOC's
                if listing := layout.read(base):
                    return listing

    files = visible_files(root)
    annotations = [path for path in files if path.suffix.lower() == ".json"]
    if names_json:
        annotations = [path for path in annotations if path.match(options.masks or "")]
        if not annotations:
            raise UserError(f"data.masks={options.masks}: {root} has no such file.")
    if names_json or not options.masks:
        for path in annotations[:JSON_FILES_TRIED]:
            document = _peek(path)
            if labelme.is_labelme(document):
                return labelme.read(root, files, annotations)
            if coco.is_coco(document):
                return coco.read(root, files, annotations)
    listing = folders.read(root, files, options)
    if not listing.splits:
        for path in annotations[:JSON_FILES_TRIED]:
            read_json(path)  # a broken file of labels is the likely cause, so let it speak
    return listing


def _peek(path: Path) -> Any:
    with suppress(UserError):
        return read_json(path)
    return None
