"""How alike two pictures are, from their thumbnails: copies, near views, or overlapping pieces."""

import base64
from collections.abc import Iterable

import cv2
import numpy as np
from scipy.spatial import KDTree

SIDE, COLOUR_SIDE, OUTLINE_SIDE = 48, 16, 16
DECODED_SIDE = 2 * SIDE
NEIGHBOURS, DIRECTIONS = 4, 16
ROUGHNESS = 1  # the search may settle for a neighbour twice as far as the nearest
COPY_DISTANCE = 0.2  # between outlines; no copy lies further from its original
FAINT = (0.8, 12)  # grey levels: above rounding, and below the edges that look-alikes share
LEAST_FAINT_CELLS, SAME_DETAIL = 40, 0.8
OVERLAP_CORRELATION = 0.75


def thumbnail(rgb: np.ndarray) -> str:
    small = cv2.resize(rgb, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    planes = cv2.cvtColor(small, cv2.COLOR_RGB2YCrCb)
    colour = cv2.resize(planes, (COLOUR_SIDE, COLOUR_SIDE), interpolation=cv2.INTER_AREA)[..., 1:]
    return base64.b64encode(planes[..., 0].tobytes() + colour.tobytes()).decode()


class Pictures:
    """Many thumbnails, known by their number."""

    def __init__(self, thumbnails: Iterable[str]) -> None:
        rows = np.frombuffer(b"".join(map(base64.b64decode, thumbnails)), np.uint8)
        rows = rows.reshape(-1, SIDE**2 + 2 * COLOUR_SIDE**2)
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
        tree, first = KDTree(points[:among]), among or 0
        _, nearest = tree.query(points[first:], NEIGHBOURS + 1, ROUGHNESS, 2, 3 * within)
        rows, ranks = np.nonzero(nearest < tree.n)
        pairs = np.unique(np.sort([rows + first, nearest[rows, ranks]], 0), axis=1)
        pairs = pairs[:, pairs[0] != pairs[1]]
        return [(one, other) for one, other in pairs.T[self.distance(*pairs) < within].tolist()]

    def are_copies(self, one: int, other: int, most_change: float) -> bool:
        """One picture twice, perhaps resized, recompressed or brightened.

        Photos from a fixed camera differ much in a few cells, and look-alikes a little in many.
        `most_change` is in grey levels, beyond what a slight shift explains.
        """
        first, second = self.greys[one].astype(np.float32), self.greys[other].astype(np.float32)
        gain = np.clip((first.std() + 1) / (second.std() + 1), 0.6, 1.6)
        shift = np.clip(first.mean() - gain * second.mean(), -40, 40)
        second = gain * second + shift
        colours = self.colours[[one, other]].astype(np.float32)
        if max(_change(first, second), _change(*colours)) > most_change:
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


def _change(first: np.ndarray, second: np.ndarray) -> float:
    """The largest difference, less what resampling does where both have an edge."""
    edges = (cv2.morphologyEx(p, cv2.MORPH_GRADIENT, np.ones((3, 3))) for p in (first, second))
    return float((np.abs(first - second) - 0.6 * np.minimum(*edges)).max())


def _texture(greys: np.ndarray) -> np.ndarray:
    """Without stripes and gradients, which look the same when moved."""
    blurred = np.array([cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1) for grey in greys])
    return np.diff(np.diff(blurred, axis=1), axis=2)


def _unit(pictures: np.ndarray) -> np.ndarray:
    vectors = pictures.reshape(len(pictures), np.prod(pictures.shape[1:]))
    vectors = vectors - vectors.mean(1, keepdims=True)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-3)
