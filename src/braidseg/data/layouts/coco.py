"""COCO JSON: polygons and run lengths for many images in one file."""

import json
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from braidseg.data.layouts.class_lists import class_key, class_name
from braidseg.data.layouts.pairing import fold, split_of
from braidseg.data.listing import SPLIT_NAMES, UNSPLIT, Listing, MaskClass, Sample
from braidseg.data.masks import RawMask, check_coordinates
from braidseg.errors import UserError, first_line, shortlist
from braidseg.files import json_hash, read_json
from braidseg.images import MAX_PIXELS, is_image
from braidseg.labels import IGNORE

# pycocotools sets off a NumPy deprecation warning for every mask.
warnings.filterwarnings("ignore", module="pycocotools")


@dataclass(frozen=True)
class Annotations:
    path: Path
    size: tuple[int, int]
    objects: str  # JSON of [class id, segmentation] pairs: far smaller than the lists it holds

    def read(self) -> RawMask:
        try:
            if self.size[0] * self.size[1] > MAX_PIXELS:
                raise ValueError("its image is too large")
            runs = [(value, self._encode(shape)) for value, shape in json.loads(self.objects)]
            canvas = np.zeros(self.size, np.uint8)
            # The format gives no order, and a small object is lost under a large one.
            for value, run in sorted(runs, key=lambda pair: -int(coco_mask.area(pair[1]))):
                canvas[coco_mask.decode(run) > 0] = value
        except Exception as error:  # pycocotools raises bare Exceptions
            raise UserError(
                f"{self.path} has a broken segmentation ({first_line(error)}). Export it again."
            ) from None
        return RawMask(canvas)

    def _encode(self, shape: Any) -> Any:
        if isinstance(shape, list):
            check_coordinates([number for polygon in shape for number in polygon])
            return coco_mask.merge(coco_mask.frPyObjects(shape, *self.size))
        if tuple(shape["size"]) != self.size:
            raise ValueError(f"run lengths for {shape['size']} on an image of {list(self.size)}")
        is_compressed = isinstance(shape["counts"], str)
        return shape if is_compressed else coco_mask.frPyObjects(shape, *self.size)

    def fingerprint(self) -> str:
        return json_hash([self.size, self.objects])


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations", "categories"} <= set(document)


def read(root: Path, files: list[Path], candidates: list[Path]) -> Listing:
    documents = {path: doc for path in candidates if is_coco(doc := read_json(path))}
    pictures = defaultdict(list)
    for path in filter(is_image, files):
        pictures[fold(path.name)].append(path)
    listing = Listing("coco", ignored=(IGNORE,))
    labelled_by: dict[Path, Path] = {}
    try:
        names = _class_names(list(documents.values()))
        for path, document in documents.items():
            for image, mask in _annotated_images(path, document, list(names), pictures, listing):
                if labelled_by.setdefault(image, path) != path:
                    raise UserError(
                        f"{labelled_by[image]} and {path} both label {image.name}. "
                        f"Choose one, as in data.masks={path.name}"
                    )
                name = image.relative_to(root).with_suffix("").as_posix()
                listing.add(_split(path.relative_to(root)), Sample(name, image, mask))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{shortlist(documents)} is not whole COCO JSON ({error!r}). Export it again."
        ) from None
    listing.classes = [MaskClass(name, (i,)) for i, name in enumerate(names.values())]
    return listing


def _split(relative: Path) -> str:
    words = [w for w in re.findall("[a-z]+", relative.stem.lower()) if w in SPLIT_NAMES]
    return split_of(relative) or (SPLIT_NAMES[words[0]] if len(words) == 1 else UNSPLIT)


def _class_names(documents: list[dict[str, Any]]) -> dict[str, str]:
    """Key to name, in id order. Files may number their categories differently, so go by name."""
    categories = [
        c for doc in documents for c in sorted(doc["categories"], key=lambda c: int(c["id"]))
    ]
    used = set()
    for document in documents:
        ids = {int(annotation["category_id"]) for annotation in document["annotations"]}
        used |= {class_key(c["name"]) for c in document["categories"] if int(c["id"]) in ids}
    # Roboflow lists the parent of all categories as one more.
    parents = {
        class_key(c.get("supercategory")) for c in categories if c.get("supercategory") != c["name"]
    }
    names = {"background": "background"}
    for category in categories:
        key = class_key(category["name"])
        if key in used or key not in parents:
            names.setdefault(key, class_name(category["name"]))
    return names


def _annotated_images(
    path: Path,
    document: dict[str, Any],
    keys: list[str],
    pictures: dict[str, list[Path]],
    listing: Listing,
) -> list[tuple[Path, Annotations]]:
    names = {
        int(category["id"]): class_key(category["name"]) for category in document["categories"]
    }
    objects = defaultdict(list)
    boxes = 0
    for annotation in document["annotations"]:
        category, shape = int(annotation["category_id"]), annotation.get("segmentation")
        if category not in names:
            raise UserError(
                f"{path} uses category_id {category}, which its categories lack. Add it."
            )
        if isinstance(shape, list):
            shape = [polygon for polygon in shape if len(polygon) >= 6]
        if shape:
            objects[str(annotation["image_id"])].append([keys.index(names[category]), shape])
        elif not annotation.get("segmentation") and annotation.get("bbox"):
            # An object is somewhere in the box, so those pixels are not known to be background.
            x, y, w, h = annotation["bbox"]
            objects[str(annotation["image_id"])].append(
                [IGNORE, [[x, y, x + w, y, x + w, y + h, x, y + h]]]
            )
            boxes += 1
    listed = {str(entry["id"]) for entry in document["images"]}
    if orphans := sorted(objects.keys() - listed):
        listing.error(f"{path} labels image_id {shortlist(orphans)}, which its images lack.")
    if empty := len(listed - objects.keys()):
        listing.warn(f"{path} has no object for {empty} images, which count as all background.")
    if boxes and boxes == len(document["annotations"]):
        raise UserError(f"{path} holds only boxes. Export polygons or masks for segmentation.")
    if boxes:
        listing.warn(f"{path} has {boxes} objects with only a box. Those boxes are ignored.")

    found = []
    for entry in document["images"]:
        image = _find_image(str(entry["file_name"]), path, pictures)
        if image is None:
            listing.error(f"{path} lists {entry['file_name']}, which is missing or there twice.")
            continue
        size = int(entry["height"]), int(entry["width"])
        found.append((image, Annotations(path, size, json.dumps(objects[str(entry["id"])]))))
    return found


def _find_image(file_name: str, annotations: Path, pictures: dict[str, list[Path]]) -> Path | None:
    """The picture of that name; among several, the best match by folders, then by split."""
    wanted = PureWindowsPath(file_name)
    split = _split(Path(annotations.parent.name, annotations.name))

    def closeness(path: Path) -> tuple[bool, bool, bool]:
        ends_alike = fold(path.as_posix()).endswith("/" + fold(wanted.as_posix()))
        same_split = bool(split) and split_of(Path(*path.parts[-3:])) == split
        return ends_alike, path.is_relative_to(annotations.parent), same_split

    ranked = sorted(pictures.get(fold(wanted.name), []), key=closeness, reverse=True)
    if not ranked or (len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1])):
        return None
    return ranked[0]
