"""Labelme: one JSON file of shapes beside each image."""

import base64
import io
import math
import os
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from braidseg.data.classes import BACKGROUND, class_key, class_name, in_id_order
from braidseg.data.drawing import check_coordinates
from braidseg.data.layouts import class_lists
from braidseg.data.likeness import COPY_DISTANCE, DECODED_SIDE, Pictures, thumbnail
from braidseg.data.listing import Folder, Listing, Sample
from braidseg.data.masks import RawMask
from braidseg.data.memo import remembered, stamp
from braidseg.data.names import fold
from braidseg.data.problems import Problem
from braidseg.errors import FileError, UserError, first_line, shortlist
from braidseg.files import atomic, cache_dir, file_hash, json_hash, read_json
from braidseg.labels import IGNORE, MAX_CLASSES
from braidseg.media.images import MAX_PIXELS, read_rgb

IGNORED = class_lists.UNLABELLED
SAVE_AGAIN = "Save it again in Labelme."
LINE_WIDTH, POINT_RADIUS = 10, 5


@dataclass(frozen=True)
class Shapes:
    path: Path
    names: tuple[str, ...]  # folded, in id order

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self) -> RawMask:
        document = read_json(self.path)
        ids = {name: i for i, name in enumerate(self.names)} | {IGNORED: IGNORE}
        try:
            size = int(document["imageWidth"]), int(document["imageHeight"])
            if size[0] * size[1] > MAX_PIXELS:
                raise ValueError("its image is too large")
            canvas = Image.new("L", size, 0)
            for shape in document["shapes"]:
                _paint(canvas, shape, ids[class_key(shape["label"])])
        except (KeyError, TypeError, ValueError, IndexError, OSError) as error:
            what = f"cannot be drawn ({first_line(error)})"
            raise FileError(self.path, what, SAVE_AGAIN) from None
        return RawMask(np.asarray(canvas))

    def fingerprint(self) -> str:
        # Stored runs hold this hash, with Labelme's own name for the background in it.
        return json_hash([file_hash(self.path), ["_background_", *self.names[1:]]])


def _paint(canvas: Image.Image, shape: dict[str, Any], value: int) -> None:
    draw = ImageDraw.Draw(canvas)
    points = [(float(x), float(y)) for x, y in shape["points"]]
    check_coordinates(points)
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle" | "rotation" | "quadrilateral":
            if len(points) > 2:  # a slip of the mouse leaves polygons with no area
                draw.polygon(points, fill=value, outline=value)
        case "rectangle":
            xs, ys = zip(*points, strict=True)
            draw.rectangle((min(xs), min(ys), max(xs), max(ys)), fill=value, outline=value)
        case "circle" | "point" as kind:
            radius = math.dist(*points) if kind == "circle" else POINT_RADIUS
            draw.circle(points[0], radius, fill=value, outline=value)
        case "line" | "linestrip":
            draw.line(points, fill=value, width=LINE_WIDTH)
        case "mask":
            patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L")
            corner = int(points[0][0]), int(points[0][1])
            canvas.paste(value, corner, Image.fromarray(np.asarray(patch) > 0))
        case kind:
            raise ValueError(f"unknown shape_type {kind}")


def _is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read(folder: Folder) -> Listing | None:
    chosen, paths = folder.options.masks, folder.with_suffix(".json")
    if isinstance(chosen, str) and chosen.lower().endswith(".json"):
        paths = [path for path in paths if path.match(chosen)]
    elif chosen:
        return None
    if not paths or not any(map(_is_labelme, folder.documents.values())):
        return None
    listing = Listing("labelme", ignored=(IGNORE,))
    used: dict[str, tuple[str, Path]] = {}  # a label's key: its spelling, and where it first is
    named = {}
    for path in paths:
        try:
            if _is_labelme(document := read_json(path)):
                for label in (shape["label"] for shape in document["shapes"]):
                    used.setdefault(class_key(label), (class_name(label), path))
                named[path] = PureWindowsPath(str(document.get("imagePath")))
        except UserError as error:
            listing.problems.append(Problem.of(error))
        except (KeyError, TypeError, ValueError):
            listing.error(path, "has a broken shape or label", SAVE_AGAIN)

    names = _class_names(folder, used, listing)
    listing.classes = in_id_order([*names.values()])
    images = _images(named, folder, listing)
    for path, image in images.items():
        sample = Sample(folder.name_of(path), image, Shapes(path, tuple(names)))
        listing.add(folder.split_of(path), sample)
    folders = {image.parent for image in images.values()}
    for picture in sorted(set(folder.pictures) - set(images.values())):
        if picture.parent in folders:
            fix = "It is left out; save one in Labelme to use it."
            listing.warn(picture, "has no JSON file that was drawn on it", fix)
    return listing


def _class_names(
    folder: Folder, used: dict[str, tuple[str, Path]], listing: Listing
) -> dict[str, str]:
    """Key to name, in id order: the class list's if there is one, then any others."""
    lists = folder.named(*class_lists.NAME_LISTS)
    listed = [entry.name for entry in class_lists.read_names(lists[0])] if lists else []
    names = {BACKGROUND: BACKGROUND}
    names |= {class_key(n): n for n in listed if class_key(n) not in (BACKGROUND, IGNORED)}
    unlisted = {key: place for key, place in sorted(used.items()) if key not in (*names, IGNORED)}
    if lists and unlisted:
        labels = shortlist(f"{label!r} (in {path.name})" for label, path in unlisted.values())
        fix = "Each becomes a class of its own; correct any that is a slip."
        listing.warn(lists[0], f"lacks {len(unlisted)} of the labels in use: {labels}", fix)
    names |= {key: label for key, (label, _) in unlisted.items()}
    if len(names) > MAX_CLASSES:
        raise UserError(f"{folder.root} has {len(names)} labels; the limit is {MAX_CLASSES}.")
    return names


def _images(
    named: dict[Path, PureWindowsPath], folder: Folder, listing: Listing
) -> dict[Path, Path]:
    """The picture that each file was drawn on. A copy of it inside the file has the last word."""
    by_stem = {fold(str(path.with_suffix(""))): path for path in folder.pictures}
    candidates = {}
    for path, name in named.items():
        target = Path(os.path.normpath(path.parent / name.as_posix()))
        places = [
            by_stem.get(fold(str(path.with_suffix("")))),
            target if target.is_file() else None,
        ]
        # People rename pairs of files, which leaves imagePath pointing at nothing or elsewhere.
        places = places[::-1] if name.stem == path.stem else places
        candidates[path] = list(dict.fromkeys(filter(None, places)))
    keys = {path: stamp([path, *found]) for path, found in candidates.items()}
    verdicts = remembered(
        "Matching", folder.root, keys, lambda p: _which_is_inside(p, candidates[p])
    )

    images = {}
    for path, found in candidates.items():
        if (verdict := verdicts[path]) is not None:
            images[path] = found[verdict] if verdict < len(found) else _unpacked(path)
            if found and verdict:
                what = f"was drawn on another picture than {found[0].name}"
                listing.warn(path, what, "The picture inside the JSON is used.")
        elif not found:
            listing.error(
                path, f"labels {named[path]}, which is missing", "Put the image beside it."
            )
        elif (
            len(found) > 1
            and named[path].stem != path.stem
            and found[1].with_suffix(".json") not in named
        ):
            what = f"is named after {found[0].name}, but says that it labels {found[1].name}"
            listing.error(path, what, "Rename it, or correct its imagePath.")
        else:
            images[path] = found[0]
    return images


def _which_is_inside(path: Path, candidates: list[Path]) -> int | None:
    """The candidate's place; one past the last if it is none of them; None if none is inside."""
    try:
        inside = base64.b64decode(read_json(path).get("imageData") or "")
        if not inside:
            return None
        for place, candidate in enumerate(candidates):
            if candidate.read_bytes() == inside:
                return place
        with Image.open(io.BytesIO(inside)) as image:
            image.draft(None, (DECODED_SIDE, DECODED_SIDE))
            own = thumbnail(np.array(ImageOps.exif_transpose(image).convert("RGB")))
        pictures = Pictures([own, *(thumbnail(read_rgb(c, DECODED_SIDE)) for c in candidates)])
    except (UserError, OSError, ValueError, TypeError):  # a broken file is the survey's to report
        return None
    distances = pictures.distance([0] * len(candidates), [*range(1, len(pictures))])
    return int(np.append(distances, 2 * COPY_DISTANCE).argmin())


def _unpacked(path: Path) -> Path:
    inside = read_json(path)["imageData"]
    image = cache_dir("labelme") / f"{json_hash(inside)}.image"
    if not image.exists():
        with atomic(image) as temporary:
            temporary.write_bytes(base64.b64decode(inside))
    return image
