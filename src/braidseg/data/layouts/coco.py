"""COCO JSON: polygons and run lengths for many images in one file."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from braidseg.data.classes import BACKGROUND, class_key, class_name, in_id_order
from braidseg.data.drawing import BOXES_LEFT_OUT, box_polygon, draw_objects
from braidseg.data.listing import Folder, Listing, Sample
from braidseg.data.masks import RawMask
from braidseg.data.names import UNSPLIT, fold, split_named
from braidseg.data.problems import override
from braidseg.errors import FileError, UserError, first_line, shortlist
from braidseg.files import json_hash, read_json
from braidseg.labels import IGNORE, MAX_CLASSES
from braidseg.media.images import MAX_PIXELS


@dataclass(frozen=True)
class Annotations:
    path: Path
    size: tuple[int, int]
    objects: str  # JSON of [class id, segmentation] pairs: far smaller than the lists it holds

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self) -> RawMask:
        try:
            if self.size[0] * self.size[1] > MAX_PIXELS:
                raise ValueError("its image is too large")
            return RawMask(draw_objects(json.loads(self.objects), self.size))
        except Exception as error:  # pycocotools raises bare Exceptions
            what = f"has a broken segmentation ({first_line(error)})"
            raise FileError(self.path, what, "Export it again.") from None

    def fingerprint(self) -> str:
        return json_hash([self.size, self.objects])


def _is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations", "categories"} <= set(document)


def read(folder: Folder) -> Listing | None:
    if not (documents := _documents(folder)):
        return None
    pictures = defaultdict(list)
    for path in folder.pictures:
        pictures[fold(path.stem)].append(path)
    listing = Listing("coco", ignored=(IGNORE,))
    labelled_by: dict[Path, Path] = {}
    try:
        names = _class_names(list(documents.values()))
        if len(names) > MAX_CLASSES:
            raise UserError(
                f"{shortlist(documents)}: {len(names)} classes are over the limit of {MAX_CLASSES}."
            )
        for path, document in documents.items():
            objects, split = _objects(path, document, list(names), listing), _split(path, folder)
            for entry in document["images"]:
                image = _find_image(str(entry["file_name"]), path, split, pictures, folder)
                if image is None:
                    what = f"is listed in {path}, but is missing or there twice"
                    listing.error(Path(str(entry["file_name"])), what, "Put one such image there.")
                    continue
                if labelled_by.setdefault(image, path) != path:
                    raise UserError(
                        f"{labelled_by[image]} and {path} both label {image.name}. "
                        f"Choose one, as in {override('masks', path.name)}"
                    )
                size = int(entry["height"]), int(entry["width"])
                mask = Annotations(path, size, json.dumps(objects[str(entry["id"])]))
                listing.add(split, Sample(folder.name_of(image), image, mask))
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        lack = (
            f"an entry has no {error}" if isinstance(error, KeyError) else "an entry is malformed"
        )
        raise UserError(
            f"{shortlist(documents)} is not whole COCO JSON: {lack}. Export it again."
        ) from None
    listing.classes = in_id_order([*names.values()])
    used = {image.parent for image in labelled_by}
    for path in folder.pictures:
        if path not in labelled_by and path.parent in used:
            listing.warn(path, "is not listed in the COCO file", "Unlisted photos are left out.")
    return listing


def _documents(folder: Folder) -> dict[Path, Any]:
    paths, chosen = folder.with_suffix(".json"), folder.options.masks
    if isinstance(chosen, str) and chosen.lower().endswith(".json"):
        if not (paths := [path for path in paths if path.match(chosen)]):
            raise UserError(f"data.masks={chosen}: {folder.root} has no such file.")
    elif chosen or not any(map(_is_coco, folder.documents.values())):
        return {}
    documents = ((path, folder.documents.get(path) or read_json(path)) for path in paths)
    return {path: document for path, document in documents if _is_coco(document)}


def _split(path: Path, folder: Folder) -> str:
    splits = [*filter(None, map(split_named, re.findall("[a-z]+", path.stem.lower())))]
    return folder.split_of(path) or (splits[0] if len(splits) == 1 else UNSPLIT)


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
    names = {BACKGROUND: BACKGROUND}
    for category in categories:
        key = class_key(category["name"])
        if key in used or key not in parents:
            names.setdefault(key, class_name(category["name"]))
    return names


def _objects(
    path: Path, document: dict[str, Any], keys: list[str], listing: Listing
) -> dict[str, list[Any]]:
    """For each image's id, its class ids with their segmentations."""
    names = {int(entry["id"]): class_key(entry["name"]) for entry in document["categories"]}
    objects = defaultdict(list)
    boxes = 0
    for annotation in document["annotations"]:
        category, shape = int(annotation["category_id"]), annotation.get("segmentation")
        if category not in names:
            raise UserError(
                f"{path} uses category_id {category}, which its categories lack. Add it."
            )
        if isinstance(shape, list):
            shape = [polygon for polygon in _polygons(shape) if len(polygon) >= 6]
        if shape:
            objects[str(annotation["image_id"])].append([keys.index(names[category]), shape])
        elif not annotation.get("segmentation") and annotation.get("bbox"):
            # An object is somewhere in the box, so those pixels are not known to be background.
            box = box_polygon(*annotation["bbox"])
            objects[str(annotation["image_id"])].append([IGNORE, [box]])
            boxes += 1
    listed = {str(entry["id"]) for entry in document["images"]}
    if orphans := sorted(objects.keys() - listed):
        what = f"labels image_id {shortlist(orphans)}, which its images lack"
        listing.error(path, what, "Export it again.")
    if empty := len(listed - objects.keys()):
        listing.warn(path, f"has no object for {empty} images", "They count as all background.")
    if boxes and boxes == len(document["annotations"]):
        raise UserError(f"{path} holds only boxes. Export polygons or masks for segmentation.")
    if boxes:
        listing.warn(path, f"has {boxes} objects with only a box", BOXES_LEFT_OUT)
    return objects


def _polygons(nested: list[Any]) -> list[list[Any]]:
    """Flat lists of x and y, however deep a tool nested them, and whether or not in pairs."""
    if not any(isinstance(item, list) for item in nested):
        return [nested]
    parts = [polygon for item in nested for polygon in _polygons(item)]
    if all(len(part) == 2 for part in parts):
        return [[number for point in parts for number in point]]
    return parts


def _find_image(
    file_name: str, annotations: Path, split: str, pictures: dict[str, list[Path]], folder: Folder
) -> Path | None:
    """The picture of that name; among several, the best match by folders, then by split."""
    wanted = PureWindowsPath(file_name)
    found = pictures.get(fold(wanted.stem)) or pictures.get(fold(wanted.name), [])

    def closeness(path: Path) -> tuple[bool, ...]:
        return (
            fold(path.name) == fold(wanted.name),  # else it was converted to another format
            fold(path.as_posix()).endswith("/" + fold(wanted.as_posix())),
            path.is_relative_to(annotations.parent),
            bool(split) and folder.split_of(path) == split,
        )

    ranked = sorted(found, key=closeness, reverse=True) if len(found) > 1 else found
    if not ranked or (len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1])):
        return None
    return ranked[0]
