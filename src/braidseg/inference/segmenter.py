"""What `braidseg.load` returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from braidseg.depth import to_bytes
from braidseg.errors import UserError
from braidseg.inference.backends import Backend, TwoStrandBackend
from braidseg.inference.lagging import Lagging
from braidseg.inference.matte import soft_alpha
from braidseg.inference.motion import Tracker
from braidseg.inference.smoothing import Smoother
from braidseg.inference.upsample import confidence, to_probabilities
from braidseg.scaling import resize_rgb, size_of
from braidseg.spec import ModelSpec

MAX_TILE = 1024


class Segmenter:
    """Takes uint8 or uint16 RGB (H, W, 3) of any size. Use one from one thread at a time."""

    def __init__(self, backend: Backend, spec: ModelSpec) -> None:
        self.backend = backend
        self.spec = spec

    @property
    def classes(self) -> list[str]:
        return list(self.spec.labels.names)

    def __call__(self, rgb: np.ndarray, *, tile: bool = False) -> np.ndarray:
        """Class ids, uint8 (H, W). With `tile`, the image is not scaled but cut into pieces."""
        if tile:
            return self.tiled(rgb)[0]
        rgb = self._checked(rgb)
        return self.backend.to_labels(self.run(rgb), size_of(rgb))

    def scale(self, rgb: np.ndarray) -> np.ndarray:
        """The image at the scale that the model was trained for."""
        rgb = self._checked(rgb)
        return resize_rgb(rgb, self.spec.input_size.for_image(*size_of(rgb)))

    def run(self, rgb: np.ndarray) -> Any:
        """`logits`, left where the backend computed them."""
        return self.backend.run(self.scale(rgb))

    def logits(self, rgb: np.ndarray) -> np.ndarray:
        """float32 (h, w, classes), at the network's own low resolution."""
        return self.backend.to_numpy(self.run(rgb))

    def probabilities(self, rgb: np.ndarray) -> np.ndarray:
        """float32 (H, W, classes), which sum to 1 at each pixel."""
        rgb = self._checked(rgb)
        return to_probabilities(self.logits(rgb), size_of(rgb))

    def matte(self, rgb: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """float32 (H, W) from 0 to 1: how much of each pixel belongs to the classes."""
        ids = self.spec.labels.ids([classes] if isinstance(classes, str) else classes)
        return soft_alpha(self._checked(rgb), self.logits(rgb), ids)

    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Class ids for each frame of a video, smoothed over time."""
        with self.video() as logits_of:
            for frame in map(self._checked, frames):
                yield self.backend.to_labels(logits_of(frame), size_of(frame))

    @contextmanager
    def video(self) -> Iterator[Callable[[np.ndarray], Any]]:
        """Gives the backend's logits for one video's frames: smoothed, and quicker if it can."""
        track, smooth, backend = Tracker(), Smoother(self.backend), self.backend
        with ThreadPoolExecutor(1) as worker:
            lagging = Lagging(backend, worker) if isinstance(backend, TwoStrandBackend) else None

            def logits_of(frame: np.ndarray) -> Any:
                scaled = self.scale(frame)
                if lagging:
                    return smooth(lagging(scaled, motion := track(scaled)), motion)
                return smooth(backend.run(scaled), track(scaled))  # a GPU works meanwhile

            yield logits_of

    def _checked(self, rgb: np.ndarray) -> np.ndarray:
        rgb = np.ascontiguousarray(rgb)
        if rgb.dtype == np.uint16 and rgb.ndim == 3 and rgb.size:
            rgb = to_bytes(rgb, self.spec.photo_range)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise UserError(
                f"An image must be uint8 RGB of shape (H, W, 3), not {rgb.dtype} {rgb.shape}."
            )
        return rgb

    def tiled(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        """Class ids, from pieces at the image's own scale, and the pieces' mean `confidence`."""
        rgb, input_size, confidences = self._checked(rgb), self.spec.input_size, []
        height, width = (s if input_size.exact else min(s, MAX_TILE) for s in input_size.size)
        labels = np.empty(size_of(rgb), np.uint8)
        for top, first_row in _tiles(rgb.shape[0], height):
            for left, first_column in _tiles(rgb.shape[1], width):
                piece = rgb[top : top + height, left : left + width]
                rows, columns = size_of(piece)
                padding = ((0, height - rows), (0, width - columns), (0, 0))
                logits = self.backend.run(np.pad(piece, padding, "reflect"))
                result = self.backend.to_labels(logits, (height, width))
                confidences.append(confidence(self.backend.to_numpy(logits)))
                kept = result[first_row:rows, first_column:columns]
                labels[top + first_row : top + rows, left + first_column : left + columns] = kept
        return labels, float(np.mean(confidences))


def _tiles(length: int, tile: int) -> list[tuple[int, int]]:
    """Each tile's start, and where in it it takes over: tiles overlap, as edges lack context."""
    starts = [*range(0, length - tile, tile * 3 // 4), max(0, length - tile)]
    overlaps = [0] + [before + tile - start for before, start in pairwise(starts)]
    return [(start, overlap // 2) for start, overlap in zip(starts, overlaps, strict=True)]
