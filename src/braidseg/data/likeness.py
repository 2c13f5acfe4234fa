"""How alike two pictures are, from their thumbnails: copies, near views, or overlapping pieces."""

import base64
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.fft import dctn
from scipy.spatial import KDTree

SIDE, COLOUR_SIDE, OUTLINE_SIDE = 48, 16, 16
DECODED_SIDE = 2 * SIDE
NEIGHBOURS, DIRECTIONS = 4, 16
ROUGHNESS = 1  # the search may settle for a neighbour twice as far as the nearest
COPY_DISTANCE = 0.2  # between outlines; no copy lies further from its original
# The grey levels that a copy may differ by. Among many pictures of one scene, less is needed.
CHANGE_ALONE, CHANGE_IN_A_CROWD = 30, 11
FAINT = (0.8, 12)  # grey levels: above rounding, and below the edges that look-alikes share
LEAST_FAINT_CELLS, SAME_DETAIL = 40, 0.8
OVERLAP_CORRELATION = 0.75
WAVES = 6  # along each side: the coarsest of an outline, by which turned copies are looked up
GREY = 2  # levels of colour; a picture with less has none


class Turn(NamedTuple):
    """One of the eight ways to mirror a picture or turn it by quarters."""

    across: bool = False
    down: bool = False
    transposed: bool = False

    def of(self, picture: np.ndarray) -> np.ndarray:
        flipped = picture[:: -1 if self.down else 1, :: -1 if self.across else 1]
        return flipped.swapaxes(0, 1) if self.transposed else flipped

    def of_box(self, box: list[float]) -> list[float]:
        left, right = (1 - box[2], 1 - box[0]) if self.across else box[::2]
        top, bottom = (1 - box[3], 1 - box[1]) if self.down else box[1::2]
        return [top, left, bottom, right] if self.transposed else [left, top, right, bottom]


UPRIGHT, *TURNS = (Turn(*choice) for choice in product((False, True), repeat=3))


def thumbnail(rgb: np.ndarray) -> str:
    small = cv2.resize(rgb, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    planes = cv2.cvtColor(small, cv2.COLOR_RGB2YCrCb)
    colour = cv2.resize(planes, (COLOUR_SIDE, COLOUR_SIDE), interpolation=cv2.INTER_AREA)[..., 1:]
    return base64.b64encode(planes[..., 0].tobytes() + colour.tobytes()).decode()


class Pictures:
    """Many thumbnails, known by their number."""

    def __init__(self, thumbnails: Iterable[str]) -> None:
        values = np.frombuffer(b"".join(map(base64.b64decode, thumbnails)), np.uint8)
        rows = values.reshape(-1, SIDE**2 + 2 * COLOUR_SIDE**2)
        self.greys = rows[:, : SIDE**2].reshape(-1, SIDE, SIDE)
        self.colours = rows[:, SIDE**2 :].reshape(-1, COLOUR_SIDE, COLOUR_SIDE, 2)
        cells = self.greys.reshape(-1, *(OUTLINE_SIDE, SIDE // OUTLINE_SIDE) * 2)
        self.outlines = _unit(cells.mean((2, 4), dtype=np.float32))

    def __len__(self) -> int:
        return len(self.greys)

    def distance(self, these: list[int], those: list[int]) -> np.ndarray:
        """For each pair: 0 for the same view, about 1.4 for unrelated ones."""
        return np.linalg.norm(self.outlines[these] - self.outlines[those], axis=1)

    def near_pairs(self, within: float, among: int | None = None) -> list[tuple[int, int]]:
        """Each picture with its nearest few, of the first `among`, without comparing every pair."""
        directions = np.random.default_rng(0).standard_normal((OUTLINE_SIDE**2, DIRECTIONS))
        points = self.outlines @ (directions / DIRECTIONS**0.5).astype(np.float32)
        pairs = _neighbours(points, 3 * within, among)
        return [(one, other) for one, other in pairs.T[self.distance(*pairs) < within].tolist()]

    def turned_pairs(self, within: float, among: int | None) -> list[tuple[int, int, Turn]]:
        """As `near_pairs`, for those that are much nearer once the second is turned."""
        outlines = self.outlines.reshape(-1, OUTLINE_SIDE, OUTLINE_SIDE)
        # A turn changes only the signs of the waves, and swaps those across for those down.
        waves = np.abs(dctn(outlines, axes=(1, 2), norm="ortho")[:, :WAVES, :WAVES])
        points = (waves + waves.mT)[:, *np.triu_indices(WAVES)] / 2
        pairs = _neighbours(points, within / 3, among)  # coarse waves differ far less
        first, second = (np.moveaxis(outlines[side], 0, 2) for side in pairs)
        apart = np.array([np.linalg.norm(first - turn.of(second), axis=(0, 1)) for turn in TURNS])
        near = np.flatnonzero(apart.min(0) < np.minimum(within, self.distance(*pairs) / 2))
        return [(int(pairs[0, i]), int(pairs[1, i]), TURNS[apart[:, i].argmin()]) for i in near]

    def are_copies(self, one: int, other: int, in_crowd: bool, turn: Turn) -> bool:
        """One picture twice, perhaps resized, recompressed, brightened or made grey.

        Photos from a fixed camera differ much in a few cells, and look-alikes a little in many.
        """
        first, second = np.array([self.greys[one], turn.of(self.greys[other])], np.float32)
        gain = np.clip((first.std() + 1) / (second.std() + 1), 0.6, 1.6)
        shift = np.clip(first.mean() - gain * second.mean(), -40, 40)
        second = gain * second + shift
        colours = np.array([self.colours[one], turn.of(self.colours[other])], np.float32)
        have_colour = np.abs(colours - 128).max((1, 2, 3)).min() > GREY
        speckle = np.percentile(np.abs(first - second), 90)  # as resizing without a filter leaves
        most_change = CHANGE_IN_A_CROWD if in_crowd else CHANGE_ALONE + speckle
        if max(_change(first, second), have_colour * _change(*colours)) > most_change:
            return False
        details = np.array([grey - cv2.blur(grey, (3, 3)) for grey in (first, second)])
        faint = ((np.abs(details) > FAINT[0]) & (np.abs(details) < FAINT[1])).all(0)
        same_sign = (details[0] * details[1] > 0)[faint]
        return same_sign.size < LEAST_FAINT_CELLS or same_sign.mean() > SAME_DETAIL

    def overlaps(self, these: list[int], those: list[int]) -> np.ndarray:
        """For each of these and each of those: is one the other, moved sideways or up or down?"""
        first, second = (_texture(self.greys[chosen]) for chosen in (these, those))
        best = np.zeros((len(these), len(those)), np.float32)
        for one, other in ((first, second), (first.mT, second.mT)):
            for shift in range(SIDE // 8, SIDE * 7 // 8 + 1):
                head, tail = np.s_[:, :-shift], np.s_[:, shift:]
                for here, there in ((head, tail), (tail, head)):
                    best = np.maximum(best, _unit(one[here]) @ _unit(other[there]).T)
        return best > OVERLAP_CORRELATION

    def touches(self, these: list[int], those: list[int]) -> np.ndarray:
        """For each pair: does the second go on where the first ends, to its right or below?"""
        first, second = (self.greys[chosen].astype(np.float32) for chosen in (these, those))
        found = np.zeros(len(these), bool)
        for one, other in ((first, second), (first.mT, second.mT)):
            rows = np.stack([one[:, -2], one[:, -1], other[:, 0], other[:, 1]])
            before, seam, after = np.abs(np.diff(rows, axis=0)).mean(2)
            far_sides = np.abs(one[:, 0] - other[:, -1]).mean(1)
            goes_on = (_unit(rows[1]) * _unit(rows[2])).sum(1) > 0.5
            found |= goes_on & (seam < 0.75 * (before + after)) & (seam < far_sides / 2)
        return found


def _neighbours(points: np.ndarray, within: float, among: int | None) -> np.ndarray:
    """(2, pairs), the lower number first."""
    tree, first = KDTree(points[:among]), among or 0
    _, nearest = tree.query(points[first:], NEIGHBOURS + 1, ROUGHNESS, 2, within)
    rows, ranks = np.nonzero(nearest < tree.n)
    pairs = np.unique(np.sort([rows + first, nearest[rows, ranks]], 0), axis=1)
    return pairs[:, pairs[0] != pairs[1]]


def _change(first: np.ndarray, second: np.ndarray) -> float:
    """The largest difference, less what resampling does where both have an edge."""
    edges = (cv2.morphologyEx(p, cv2.MORPH_GRADIENT, np.ones((3, 3))) for p in (first, second))
    return float((np.abs(first - second) - 0.6 * np.minimum(*edges)).max())


def _texture(greys: np.ndarray) -> np.ndarray:
    """Without stripes and gradients, which look the same when moved."""
    blurred = np.array([cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1) for grey in greys])
    return np.diff(np.diff(blurred, axis=1), axis=2)


def _unit(pictures: np.ndarray) -> np.ndarray:
    vectors = pictures.reshape(len(pictures), int(np.prod(pictures.shape[1:])))
    vectors = vectors - vectors.mean(1, keepdims=True)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-3)
