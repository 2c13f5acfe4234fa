"""Temporal smoothing that follows motion."""

import cv2
import numpy as np

from braidseg.scaling import Size, resize_rgb, size_of

FLOW_SIZE = (128, 224)
MEMORY = 0.75  # the share of the past in a pixel that looks as it did
TOLERANCE = 12  # grey levels of change at which that share has fallen to 1/e
CUT = 0.5  # with less than this share of the picture explained by motion, the past is dropped
CHANNELS_PER_WARP = 4


def follow(
    values: np.ndarray, flow: np.ndarray, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Moves the previous frame's `values` along `flow`, which points from this frame back to it."""
    height, width = size_of(values)
    scale = np.array([width / flow.shape[1], height / flow.shape[0]], np.float32)
    source = cv2.resize(flow, (width, height)) * scale
    source[..., 0] += np.arange(width, dtype=np.float32)
    source[..., 1] += np.arange(height, dtype=np.float32)[:, None]

    def moved(planes: np.ndarray) -> np.ndarray:
        return cv2.remap(planes, source, None, interpolation, borderMode=cv2.BORDER_REPLICATE)

    if values.ndim == 2:
        return moved(values)
    starts = range(0, values.shape[2], CHANNELS_PER_WARP)
    return np.dstack([moved(values[..., start : start + CHANNELS_PER_WARP]) for start in starts])


class Smoother:
    """Blends each frame's logits with the last result, moved along the optical flow.

    Where the moved picture does not match the new one (a cut, something uncovered),
    the past gets no weight, so it leaves no ghost.
    """

    def __init__(self) -> None:
        self.flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self.flow.setFinestScale(1)
        self.past: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def __call__(self, rgb: np.ndarray, logits: np.ndarray) -> np.ndarray:
        small = resize_rgb(rgb, FLOW_SIZE)
        grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
        if self.past and self.past[2].shape == logits.shape:
            last_small, last_grey, last_logits = self.past
            flow = self.flow.calc(grey, last_grey, None)  # type: ignore[call-overload]
            trust = _likeness(small, follow(last_small, flow), size_of(logits))
            if trust.mean() > CUT:
                logits = logits + MEMORY * trust[..., None] * (follow(last_logits, flow) - logits)
        self.past = small, grey, logits
        return logits


def _likeness(now: np.ndarray, moved: np.ndarray, size: Size) -> np.ndarray:
    # Blurring first lets sensor noise cancel, which is what smoothing is there to beat.
    change = cv2.absdiff(cv2.blur(now, (3, 3)), cv2.blur(moved, (3, 3)))
    largest = np.maximum(np.maximum(change[..., 0], change[..., 1]), change[..., 2])
    resized = cv2.resize(largest.astype(np.float32), size[::-1], interpolation=cv2.INTER_AREA)
    return np.exp(-np.square(resized / TOLERANCE))
