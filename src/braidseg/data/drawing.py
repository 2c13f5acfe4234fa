"""Masks that are drawn from shapes, or put together from several files."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from braidseg.data.listing import MaskSource
from braidseg.data.masks import TRANSPARENT, RawMask, count_values, look_up, read_mask, runs
from braidseg.errors import FileError
from braidseg.files import atomic, cache_dir, file_hash, json_hash
from braidseg.media.images import read_size
from braidseg.scaling import Size

MAX_COORDINATE = 10**6
BOXES_LEFT_OUT = "The pixels in those boxes are neither trained on nor scored."
DRAWING_VERSION = 1  # raise it when the same shapes would give other pixels


def check_coordinates(numbers: list[Any]) -> None:
    """pycocotools walks along each edge, so it never returns from one that ends at NaN."""
    if not (np.abs(np.array(numbers, float)) < MAX_COORDINATE).all():
        raise ValueError("a point is not a number, or lies far outside its image")


def box_polygon(x: float, y: float, width: float, height: float) -> list[float]:
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def draw_objects(objects: Iterable[tuple[int, Any]], size: Size) -> np.ndarray:
    """Paints (value, COCO segmentation) pairs, as pycocotools rasterises them.

    Each object costs only the columns that it spans, where decoding it would cost the image.
    """
    encoded = [(value, _run_lengths(shape, size)) for value, shape in objects]
    columns = np.zeros(size[::-1], np.uint8)
    # Neither COCO nor YOLO gives an order, and a small object is lost under a large one.
    for value, lengths in sorted(encoded, key=lambda pair: -int(pair[1][1::2].sum())):
        if lengths.min() < 0 or lengths.sum() > columns.size:
            raise ValueError("run lengths that do not fit their image")
        inner = lengths[1 : len(lengths) // 2 * 2]
        inside = np.repeat(np.arange(len(inner)) % 2 == 0, inner)
        np.copyto(columns.ravel()[lengths[0] : lengths[0] + len(inside)], value, where=inside)
    return cv2.transpose(columns)


def _run_lengths(shape: Any, size: Size) -> np.ndarray:
    """Down each column in turn: outside the object, inside it, outside..."""
    if isinstance(shape, list):
        check_coordinates([number for polygon in shape for number in polygon])
        parts = coco_mask.frPyObjects(shape, *size)
        shape = coco_mask.merge(parts) if len(parts) > 1 else parts[0]
    if tuple(shape["size"]) != size:
        raise ValueError(f"run lengths for {shape['size']} on an image of {list(size)}")
    counts = shape["counts"]
    if isinstance(counts, list):
        return np.array(counts, np.int64)
    return _unpacked(counts.encode() if isinstance(counts, str) else counts)


def _unpacked(text: bytes) -> np.ndarray:
    """COCO's compressed counts: signed numbers in 5-bit digits, the sixth bit meaning "more"."""
    digits = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(digits & 32 == 0)
    starts = np.append(0, ends[:-1] + 1)
    digits[ends] -= (digits[ends] & 16) * 2
    digits[digits > 31] -= 32
    places = np.arange(len(digits)) - np.repeat(starts, ends - starts + 1)
    lengths = np.add.reduceat(digits << 5 * places, starts)
    for first in (1, 2):  # from the fourth on, each is stored as the change from the last but one
        lengths[first::2] = lengths[first::2].cumsum()
    return lengths


@dataclass(frozen=True)
class Blank:
    """For an image in which the labeller found nothing."""

    image: Path
    value: int

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.image,)

    def read(self) -> RawMask:
        return RawMask(np.full(read_size(self.image), self.value, np.min_scalar_type(self.value)))

    def fingerprint(self) -> str:
        return json_hash([read_size(self.image), self.value])


@dataclass(frozen=True)
class Layers:
    """One black and white mask for each class. Small shapes cover large ones."""

    paths: tuple[Path, ...]
    values: tuple[int, ...]

    def read(self) -> RawMask:
        shapes = [read_shape(path) for path in self.paths]
        canvas = np.zeros(shapes[0].shape, np.uint8)
        layers = zip(self.paths, self.values, shapes, strict=True)
        for path, value, shape in sorted(layers, key=lambda layer: -np.count_nonzero(layer[2])):
            _check_size(path, shape, self.paths[0], canvas)
            canvas[shape] = value
        return RawMask(canvas)

    def fingerprint(self) -> str:
        return json_hash([*map(file_hash, self.paths), self.values])


@dataclass(frozen=True)
class Parts:
    """One mask in several files, such as one for each object. They keep their values."""

    paths: tuple[Path, ...]

    def read(self) -> RawMask:
        whole = read_mask(self.paths[0])
        for path in self.paths[1:]:
            part = read_mask(path)
            _check_size(path, part.values, self.paths[0], whole.values)
            if not np.array_equal(part.palette, whole.palette):  # type: ignore[arg-type]
                whole, part = RawMask(whole.colours), RawMask(part.colours)
            whole = replace(whole, values=np.where(read_shape(path), part.values, whole.values))
        return whole

    def fingerprint(self) -> str:
        return json_hash([*map(file_hash, self.paths)])


def _check_size(path: Path, values: np.ndarray, first: Path, firsts_values: np.ndarray) -> None:
    if values.shape != firsts_values.shape:
        raise FileError(path, f"has another size than {first}", "Make them the same size.")


def read_shape(path: Path) -> np.ndarray:
    """Where a one-class mask is set: all but black or clear, and the darker half of soft edges."""
    values = read_mask(path).values
    found = count_values(values)
    least = 128 if len(found) > 10 and max(found) == 255 else 1
    if found.keys() == {0, TRANSPARENT}:  # black on a clear canvas
        least = 0
    table = {value: int(least <= value < TRANSPARENT) for value in found}
    return look_up(values, table, 0).view(bool)


def drawn_once(source: MaskSource, fingerprint: str) -> RawMask:
    """Training reads a mask for every crop, so a drawn one is kept in the cache, as its runs."""
    path = cache_dir("drawn") / f"{fingerprint}-{DRAWING_VERSION}.npz"
    with suppress(OSError, EOFError, ValueError, BadZipFile), np.load(path) as kept:
        return RawMask(np.repeat(kept["values"], kept["lengths"]).reshape(kept["shape"]))
    mask = source.read()
    if source.fingerprint() == fingerprint:  # else it has changed, which the caller reports
        values, lengths = runs(mask.values)
        with atomic(path) as temporary:
            np.savez(
                temporary, values=values, lengths=lengths.astype(np.int32), shape=mask.values.shape
            )
    return mask
