"""Labelme: one JSON file of shapes beside each image."""

import base64
import io
import math
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from braidseg.data.layouts import class_lists
from braidseg.data.layouts.pairing import fold, split_of
from braidseg.data.listing import Listing, MaskClass, Sample
from braidseg.data.masks import RawMask, check_coordinates
from braidseg.errors import UserError, first_line
from braidseg.files import atomic, cache_dir, file_hash, json_hash, read_json
from braidseg.images import MAX_PIXELS, is_image
from braidseg.labels import IGNORE

BACKGROUND, IGNORED = "_background_", "__ignore__"
LINE_WIDTH, POINT_RADIUS = 10, 5


@dataclass(frozen=True)
class Shapes:
    path: Path
    names: tuple[str, ...]  # folded, in id order

    def read(self) -> RawMask:
        document = read_json(self.path)
        ids = {name: i for i, name in enumerate(self.names)} | {IGNORED: IGNORE}
        try:
            size = int(document["imageWidth"]), int(document["imageHeight"])
            if size[0] * size[1] > MAX_PIXELS:
                raise ValueError("its image is too large")
            canvas = Image.new("L", size, ids[BACKGROUND])
            for shape in document["shapes"]:
                _paint(canvas, shape, ids[_key(shape["label"])])
        except (KeyError, TypeError, ValueError, IndexError, OSError) as error:
            raise UserError(
                f"{self.path} cannot be drawn ({first_line(error)}). Save it again in Labelme."
            ) from None
        return RawMask(np.asarray(canvas))

    def fingerprint(self) -> str:
        return json_hash([file_hash(self.path), self.names])


def _paint(canvas: Image.Image, shape: dict[str, Any], value: int) -> None:
    draw = ImageDraw.Draw(canvas)
    points = [(float(x), float(y)) for x, y in shape["points"]]
    check_coordinates(points)
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle":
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


def _key(label: object) -> str:
    key = class_lists.class_key(label)
    return BACKGROUND if key == "background" else key


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read(root: Path, files: list[Path], annotations: list[Path]) -> Listing:
    listing = Listing("labelme", ignored=(IGNORE,))
    pictures = {fold(str(path)): path for path in files if is_image(path)}
    by_stem = {fold(str(path.with_suffix(""))): path for path in pictures.values()}
    used: dict[str, tuple[str, Path]] = {}  # a label's key: its spelling, and where it first is
    images = {}
    for path in annotations:
        try:
            document = read_json(path)
            if is_labelme(document):
                images[path] = _find_image(path, document, by_stem)
                for label in (shape["label"] for shape in document["shapes"]):
                    used.setdefault(_key(label), (class_lists.class_name(label), path))
        except UserError as error:
            listing.error(str(error))
        except (KeyError, TypeError, ValueError):
            listing.error(f"{path} has a broken shape, label or image. Save it again in Labelme.")

    names = _class_names(files, used, listing)
    listing.classes = [MaskClass(name, (i,)) for i, name in enumerate(names.values())]
    for path, image in images.items():
        name = path.relative_to(root).with_suffix("")
        listing.add(split_of(name), Sample(name.as_posix(), image, Shapes(path, tuple(names))))
    folders = {image.parent for image in images.values()}
    for picture in sorted(set(pictures.values()) - set(images.values())):
        if picture.parent in folders:
            listing.warn(
                f"{picture} has no JSON file, and is left out. Save one in Labelme to use it."
            )
    return listing


def _class_names(
    files: list[Path], used: dict[str, tuple[str, Path]], listing: Listing
) -> dict[str, str]:
    """Key to name, in id order: the class list's if there is one, then any others."""
    lists = class_lists.find(files, class_lists.NAME_LISTS)
    listed = [entry.name for entry in class_lists.read_names(lists[0])] if lists else []
    names = {BACKGROUND: "background"}
    names |= {_key(name): name for name in listed if _key(name) not in (BACKGROUND, IGNORED)}
    for key, (label, path) in sorted(used.items()):
        if key not in names and key != IGNORED:
            if lists:
                listing.warn(
                    f"{path} uses the label {label!r}, which {lists[0].name} lacks: it becomes a "
                    "class of its own. Correct it if it is a slip."
                )
            names[key] = label
    return names


def _find_image(path: Path, document: dict[str, Any], by_stem: dict[str, Path]) -> Path:
    # People rename pairs of files, which leaves imagePath pointing at nothing or at another image.
    named = path.parent / PureWindowsPath(str(document.get("imagePath"))).as_posix()
    if named.is_file() and named.stem == path.stem:
        return named
    if beside := by_stem.get(fold(str(path.with_suffix("")))):
        return beside
    if document.get("imageData"):
        embedded = cache_dir("labelme") / f"{json_hash(document['imageData'])}.image"
        if not embedded.exists():
            with atomic(embedded) as temporary:
                temporary.write_bytes(base64.b64decode(document["imageData"]))
        return embedded
    if named.is_file():
        return named
    raise UserError(f"{path} labels {named}, which is missing. Put the image beside it.")
