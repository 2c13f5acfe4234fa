"""Predictions as a dataset of pictures and shapes, to correct in a labelling tool."""

import json
import shutil
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np
from PIL import Image

from braidseg.errors import UserError
from braidseg.inference.outputs import COPIES, SHAPES, Input
from braidseg.inference.results import Results
from braidseg.inference.summary import CLASSES, SHARED, class_list
from braidseg.labels import LabelSet
from braidseg.media.images import read_raster
from braidseg.media.polygons import Polygon, to_polygons
from braidseg.scaling import Size, size_of

COCO_FILE, LABELME_CLASSES = f"{COPIES}/annotations.json", f"{COPIES}/{CLASSES}"
ORIGIN = "Model-labelled by braidseg"


class PreLabels(ABC):
    """Make it before the work: it refuses at once if corrections are in the way."""

    kinds: tuple[str, ...]  # of each input's files
    index: str  # the file that is about all of them
    on_corners: bool

    def __init__(self, results: Results) -> None:
        self.results, folder = results, results.folder
        folder.check([self.index], SHARED)
        for other in {COCO_FILE, LABELME_CLASSES} - {self.index}:
            if (entry := folder.entry(other)) and entry.source == SHARED:
                raise UserError(
                    f"{folder.path / COPIES} holds labels of the other format. Give another --out."
                )

    def add(
        self,
        item: Input,
        frame: int,
        rgb: np.ndarray,
        mask: np.ndarray,
        labels: LabelSet,
        finest: Size,
    ) -> None:
        with self.results.write(item, COPIES, frame) as temporary:
            if isinstance(item.source, Path) and not item.is_video and _is_plain(item.source):
                shutil.copyfile(item.source, temporary)
            else:
                Image.fromarray(rgb).save(temporary, quality=95)
        polygons = to_polygons(mask, labels.background, self.on_corners, finest)
        self._add_shapes(item, frame, size_of(mask), polygons, labels)

    def save(self, labels: LabelSet) -> None:
        if self.results.folder.has_written_in(COPIES):
            self.results.folder.revise(self.index, SHARED, lambda text: self._index(text, labels))

    @abstractmethod
    def _add_shapes(
        self, item: Input, frame: int, size: Size, polygons: list[Polygon], labels: LabelSet
    ) -> None: ...

    @abstractmethod
    def _index(self, earlier: str, labels: LabelSet) -> str: ...


class Labelme(PreLabels):
    kinds, index, on_corners = (COPIES, SHAPES), LABELME_CLASSES, False

    def _add_shapes(
        self, item: Input, frame: int, size: Size, polygons: list[Polygon], labels: LabelSet
    ) -> None:
        shapes: list[dict[str, Any]] = [
            {"label": labels.names[class_id], "points": points.tolist(), "shape_type": "polygon"}
            | {"group_id": None, "description": "", "flags": {}}
            for class_id, points in polygons
        ]
        document: dict[str, Any] = {
            "version": "5.0.0",
            "description": ORIGIN,
            "flags": {},
            "shapes": shapes,
            "imagePath": PurePosixPath(self.results.file(item, COPIES, frame)).name,
            "imageData": None,
            "imageHeight": size[0],
            "imageWidth": size[1],
        }
        with self.results.write(item, SHAPES, frame) as temporary:
            temporary.write_text(json.dumps(document), "ascii")

    def _index(self, earlier: str, labels: LabelSet) -> str:
        return "".join(dict.fromkeys((earlier + class_list(labels)).splitlines(keepends=True)))


class Coco(PreLabels):
    kinds, index, on_corners = (COPIES,), COCO_FILE, True

    def __init__(self, results: Results) -> None:
        super().__init__(results)
        self.pictures: dict[str, tuple[Size, list[tuple[str, np.ndarray]]]] = {}

    def _add_shapes(
        self, item: Input, frame: int, size: Size, polygons: list[Polygon], labels: LabelSet
    ) -> None:
        name = self.results.file(item, COPIES, frame).removeprefix(f"{COPIES}/")
        self.pictures[name] = size, [(labels.names[i], points) for i, points in polygons]

    def _index(self, earlier: str, labels: LabelSet) -> str:
        empty: dict[str, Any] = {"images": [], "annotations": [], "categories": []}
        document = json.loads(earlier) if earlier else {"info": {"description": ORIGIN}, **empty}
        folder = self.results.folder.path / COPIES
        images = [
            image
            for image in document["images"]
            if image["file_name"] not in self.pictures and (folder / image["file_name"]).exists()
        ]
        kept = {image["id"] for image in images}
        objects = [entry for entry in document["annotations"] if entry["image_id"] in kept]
        names = [category["name"] for category in document["categories"]]
        names += [
            n for i, n in enumerate(labels.names) if i != labels.background and n not in names
        ]
        for number, (name, (size, shapes)) in enumerate(self.pictures.items(), 1 + max(kept | {0})):
            images.append({"id": number, "file_name": name, "height": size[0], "width": size[1]})
            objects += [
                {"image_id": number, "category_id": 1 + names.index(label), **_geometry(points)}
                for label, points in shapes
            ]
        document["images"] = images
        document["annotations"] = [entry | {"id": n} for n, entry in enumerate(objects, 1)]
        document["categories"] = [{"id": n, "name": name} for n, name in enumerate(names, 1)]
        return json.dumps(document)


def _is_plain(photo: Path) -> bool:
    """Labelling tools refuse CMYK, and show deeper photos black or not at all."""
    with suppress(Image.UnidentifiedImageError), Image.open(photo) as image:
        return image.mode != "CMYK" and read_raster(photo, 1).pixels.dtype == np.uint8
    return False


def _geometry(points: np.ndarray) -> dict[str, Any]:
    return {
        "segmentation": [points.ravel().tolist()],
        "bbox": [*points.min(0).tolist(), *np.ptp(points, 0).tolist()],
        "area": cv2.contourArea(points.astype(np.float32)),
        "iscrowd": 0,
    }


FORMATS: dict[str, type[PreLabels]] = {"labelme": Labelme, "coco": Coco}
