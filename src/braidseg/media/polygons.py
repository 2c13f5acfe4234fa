"""From a label map to polygons with few enough points to edit by hand.

They are painted in order, largest first. Each reaches a little way under the later ones that it
touches, so that simplifying leaves no gaps, and moving an edge uncovers its neighbour.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from braidseg.labels import IGNORE
from braidseg.scaling import Size, resize_labels, size_of

MOST_TOLERANCE = 1 / 200  # of the diagonal: how far an edge may stray, if the limits below allow it
LEAST_TOLERANCE = 0.5  # pixels
LEAST_AGREEMENT = 0.985
# A thin class could vanish within that agreement, so each that is not tiny must also keep its IoU.
LEAST_IOU, TINY_SHARE = 0.7, 0.001
SPECK = 3  # times as wide as an edge may stray: a smaller region joins its surroundings
NOTHING = -1


class Polygon(NamedTuple):
    class_id: int
    points: np.ndarray  # whole numbers (n, 2), as x and y


def to_polygons(
    labels: np.ndarray, background: int | None, on_corners: bool, finest: Size
) -> list[Polygon]:
    """The simplest that are still true to the labels. The background gets none.

    Points are the outermost pixels themselves, as Labelme paints them, or with `on_corners`
    those pixels' outer corners, as COCO does. Labels that are larger than `finest` have no more
    detail than that, and are traced at that size.
    """
    if labels.size > math.prod(finest):
        scale = np.divide(labels.shape, finest)[::-1]
        small = to_polygons(resize_labels(labels, finest), background, True, finest)
        return [
            Polygon(class_id, np.rint(points * scale).astype(int)) for class_id, points in small
        ]
    tolerance = MOST_TOLERANCE * math.hypot(*labels.shape)
    while True:
        polygons = _traced(labels, background, tolerance, on_corners)
        painted = _painted(polygons, size_of(labels), background, on_corners)
        if tolerance <= LEAST_TOLERANCE or _agree(labels, painted):
            return polygons
        tolerance /= 1.5


def _painted(
    polygons: list[Polygon], size: Size, background: int | None, on_corners: bool
) -> np.ndarray:
    scale = 2 if on_corners else 1  # at twice the size, a pixel's centre is a whole number too
    canvas = np.full(
        np.multiply(size, scale), IGNORE if background is None else background, np.uint8
    )
    for class_id, points in polygons:
        cv2.fillPoly(canvas, [scale * points], class_id)
    return np.ascontiguousarray(canvas[scale - 1 :: scale, scale - 1 :: scale])


def _agree(labels: np.ndarray, painted: np.ndarray) -> bool:
    counts = cv2.calcHist([labels, painted], [0, 1], None, [256, 256], [0, 256, 0, 256])
    right, true = counts.diagonal(), counts.sum(1)
    is_kept = right >= LEAST_IOU * (true + counts.sum(0) - right)
    is_tiny = true < TINY_SHARE * labels.size
    return bool(right.sum() >= LEAST_AGREEMENT * labels.size and (is_kept | is_tiny).all())


def _traced(
    labels: np.ndarray, background: int | None, tolerance: float, on_corners: bool
) -> list[Polygon]:
    reach = math.ceil(tolerance) + 1
    # The margin keeps simplifying away from the picture's own edges.
    whole = np.pad(_without_specks(labels, (SPECK * tolerance) ** 2), reach, "edge")
    ranks, regions = _regions(whole, background)
    limits = np.array(labels.shape[::-1]) - (not on_corners)
    polygons = []
    for rank, (class_id, (x, y, width, height)) in enumerate(regions):
        left, top = max(0, x - reach), max(0, y - reach)
        near = ranks[top : y + height + reach, left : x + width + reach]
        shape = _with_what_is_covered(near == rank, near > rank, reach)
        if on_corners:
            shape = cv2.dilate(shape, np.ones((2, 2), np.uint8))
        for ring in _rings(shape, tolerance):
            points = (ring + np.array([left, top]) - reach).clip(0, limits).astype(np.int32)
            points = points[(points != np.roll(points, 1, 0)).any(1)]
            if len(points) > 2:
                polygons.append(Polygon(class_id, points))
    return polygons


def _masks(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    counts = cv2.calcHist([labels], [0], None, [256], (0, 256))
    return ((int(i), (labels == i).view(np.uint8)) for i in np.flatnonzero(counts))


def _without_specks(labels: np.ndarray, least_area: float) -> np.ndarray:
    specks = np.zeros(labels.shape, bool)
    for _, mask in _masks(labels):
        numbers: Any
        _, numbers, facts, _ = cv2.connectedComponentsWithStats(mask)
        if (is_small := np.append(False, facts[1:, cv2.CC_STAT_AREA] < least_area)).any():
            specks |= is_small.take(numbers)
    if specks.all() or not specks.any():
        return labels
    nearest: Any
    _, nearest = cv2.distanceTransformWithLabels(
        specks.view(np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return labels[~specks].take(nearest - 1)


def _regions(
    labels: np.ndarray, background: int | None
) -> tuple[np.ndarray, list[tuple[int, list[int]]]]:
    """Each pixel's region; and their classes and boxes, largest first."""
    numbered = np.zeros(size_of(labels), np.int32)
    found: list[tuple[int, list[int]]] = []
    for class_id, mask in _masks(labels):
        if class_id != background:
            _, numbers, facts, _ = cv2.connectedComponentsWithStats(mask)
            np.add(numbers, len(found), out=numbered, where=mask.view(bool))
            found += [(class_id, row) for row in facts[1:].tolist()]
    order = sorted(range(len(found)), key=lambda n: -found[n][1][cv2.CC_STAT_AREA])
    ranks = np.append(NOTHING, np.argsort(order)).astype(np.int32)
    return ranks[numbered], [(found[n][0], found[n][1][:4]) for n in order]


def _with_what_is_covered(own: np.ndarray, later: np.ndarray, reach: int) -> np.ndarray:
    """Adds the strip under later regions, and the holes that hold nothing but later regions."""
    grown = cv2.dilate(own.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)).view(bool)
    gaps: Any
    count, gaps = cv2.connectedComponents(
        np.pad(~own, 1, constant_values=True).view(np.uint8), connectivity=4
    )
    is_covered = np.ones(count, bool)
    is_covered[gaps[0, 0]] = False
    gaps = gaps[1:-1, 1:-1]
    is_covered[gaps[~own & ~later]] = False
    shape = (is_covered[gaps] | (grown & later)).view(np.uint8)
    _, pieces = cv2.connectedComponents(shape)  # the strip may leap over a thin gap
    return (pieces == pieces.flat[own.argmax()]).view(np.uint8)


def _rings(shape: np.ndarray, tolerance: float) -> list[np.ndarray]:
    """Neither format has holes, so each is joined to its outline by a slit of no width."""
    contours, family = cv2.findContours(shape, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    simple = [cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0] for contour in contours]
    parents = family[0, :, 3].tolist()
    rings = {index: simple[index] for index, parent in enumerate(parents) if parent < 0}
    for hole, parent in zip(simple, parents, strict=True):
        if parent >= 0 and len(hole) > 2:
            ring = rings[parent]
            distances = np.square(ring[:, None] - hole).sum(2)
            outer, inner = np.unravel_index(distances.argmin(), distances.shape)
            around = [hole[inner:], hole[: inner + 1]]
            rings[parent] = np.concatenate([ring[: outer + 1], *around, ring[outer:]])
    return list(rings.values())
