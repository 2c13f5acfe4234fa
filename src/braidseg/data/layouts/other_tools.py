"""Exports that are not read: which tool made one, and what to ask that tool for instead."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from braidseg.data.listing import JSON_FILES_TRIED, Folder
from braidseg.errors import UserError

BRUSH_MASK = re.compile(r"task-\d+-annotation-\d+-by-")


@dataclass(frozen=True)
class Export:
    name: str
    advice: str
    file_name: str = ".*"  # a regular expression
    starts_with: bytes = b""  # one for its first bytes
    document: Callable[[Any], bool] | None = None  # a test of its JSON


def _has(document: Any, *keys: str) -> bool:
    return isinstance(document, dict) and set(keys) <= document.keys()


def _first(document: Any) -> Any:
    entries = document.values() if isinstance(document, dict) else document
    return next(iter(entries), None) if isinstance(document, dict | list) else None


def _is_task(task: Any) -> bool:
    return _has(task, "data", "annotations") or _has(task, "annotator", "annotation_id")


EXPORTS = (
    Export(
        "Label Studio's brush masks, whose names do not say which image they belong to",
        'In Label Studio, export as "Brush labels to COCO", and put the images beside it.',
        rf"{BRUSH_MASK.pattern}.*",
    ),
    Export(
        "Label Studio's own JSON",
        'In Label Studio, export polygons as "COCO", or brush strokes as "Brush labels to COCO".',
        document=lambda document: _is_task(document) or _is_task(_first(document)),
    ),
    Export(
        "Supervisely's own JSON",
        'In Supervisely, run "Export to COCO".',
        document=lambda document: _has(document, "size", "objects"),
    ),
    Export(
        "a project of VIA, the VGG Image Annotator",
        'In VIA, choose Annotation, then "Export Annotations (COCO format)".',
        document=lambda d: _has(d, "_via_img_metadata") or _has(_first(d), "filename", "regions"),
    ),
    Export(
        "a table of VIA, the VGG Image Annotator",
        'In VIA, choose Annotation, then "Export Annotations (COCO format)".',
        r".*\.csv",
        rb".*region_shape_attributes",
    ),
    Export(
        "Datumaro's JSON",
        'In CVAT, export as "Segmentation mask 1.1" or "COCO 1.0", with "Save images" on.',
        document=lambda document: _has(document, "categories", "items"),
    ),
    Export(
        "CVAT's own XML",
        'In CVAT, export as "Segmentation mask 1.1" or "COCO 1.0", with "Save images" on.',
        r".*\.xml",
        rb".*<annotations>\s*<version>",
    ),
    Export(
        "PASCAL VOC's XML, which holds only boxes",
        "Export polygons or masks, as COCO JSON or PNG.",
        r".*\.xml",
        rb".*<bndbox>",
    ),
    Export(
        "an array or a volume, not a picture",
        "Save each mask, or each slice and its mask, as PNG.",
        r".*\.(npy|npz|mat|nii|nii\.gz|nrrd|mha|dcm|h5)",
    ),
    Export("an archive", "Unpack it.", r".*\.(zip|tar|tgz|tar\.gz|7z|rar)"),
)


def refuse_if_known(folder: Folder) -> None:
    for export in EXPORTS:
        if path := _find(export, folder):
            raise UserError(f"{path} is {export.name}. That is not read. {export.advice}")


def _find(export: Export, folder: Folder) -> Path | None:
    if export.document:
        return next((p for p, doc in folder.documents.items() if export.document(doc)), None)
    named = [path for path in folder.files if re.fullmatch(export.file_name, path.name.lower())]
    for path in named[:JSON_FILES_TRIED]:
        with path.open("rb") as file:
            if re.match(export.starts_with, file.read(4096), re.DOTALL):
                return path
    return None
