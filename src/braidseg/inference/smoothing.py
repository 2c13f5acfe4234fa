"""Temporal smoothing that follows motion."""

from typing import Any

import cv2

from braidseg.inference.backends import Backend
from braidseg.inference.motion import Motion

MEMORY = 0.75  # the share of the past in a pixel that looks as it did


class Smoother:
    """Blends each frame's logits with the last result, moved along the optical flow.

    Where the moved picture does not match the new one (a cut, something uncovered),
    the past gets no weight, so it leaves no ghost.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._last: Any = None

    def __call__(self, logits: Any, motion: Motion | None) -> Any:
        """Logits stay where the backend has them."""
        if motion:
            size = logits.shape[1], logits.shape[0]
            trust = cv2.resize(motion.likeness, size, interpolation=cv2.INTER_AREA)
            moved = self.backend.follow(self._last, motion.flow)
            logits = logits + self.backend.put(MEMORY * trust[..., None]) * (moved - logits)
        self._last = logits
        return logits
