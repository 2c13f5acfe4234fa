"""Temporal smoothing that follows motion."""

import cv2
import numpy as np

from braidseg.inference.motion import Motion, follow

MEMORY = 0.75  # the share of the past in a pixel that looks as it did


class Smoother:
    """Blends each frame's logits with the last result, moved along the optical flow.

    Where the moved picture does not match the new one (a cut, something uncovered),
    the past gets no weight, so it leaves no ghost.
    """

    def __init__(self) -> None:
        self._last = np.empty(0)

    def __call__(self, logits: np.ndarray, motion: Motion | None) -> np.ndarray:
        if motion:
            trust = cv2.resize(motion.likeness, logits.shape[1::-1], interpolation=cv2.INTER_AREA)
            logits = logits + MEMORY * trust[..., None] * (follow(self._last, motion.flow) - logits)
        self._last = logits
        return logits
