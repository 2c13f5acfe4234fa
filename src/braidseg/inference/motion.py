"""How a video's picture moves from one frame to the next."""

from typing import NamedTuple

import cv2
import numpy as np

from braidseg.scaling import resize_rgb, size_of

FLOW_SIZE = (128, 224)
TOLERANCE = 12  # grey levels of change at which a pixel's likeness has fallen to 1/e
CUT = 0.5  # with less than this share of the picture explained by motion, the past is dropped
# Black bars and darkness hide a cut from that test, so detail is compared too. Driving at 15 FPS
# leaves up to 0.16 of it unexplained, and a cut between two house fronts 0.19 or more.
NEW_DETAIL = 0.18
COARSE = (64, 32)  # columns and rows
CHANNELS_PER_WARP = 4


class Motion(NamedTuple):
    flow: np.ndarray  # (h, w, 2): from this frame back to the last, as shares of width and height
    likeness: np.ndarray  # (h, w): 1 where a pixel looks as it did, 0 where it was uncovered


class _Seen(NamedTuple):
    shape: tuple[int, ...]
    small: np.ndarray
    grey: np.ndarray
    detail: np.ndarray


class Tracker:
    """Gives each frame's `Motion`, or None at the start and after a cut."""

    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._last: _Seen | None = None

    def __call__(self, rgb: np.ndarray) -> Motion | None:
        small = resize_rgb(rgb, FLOW_SIZE)
        grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
        now = _Seen(rgb.shape, small.copy(), grey, _detail(grey))
        last, self._last = self._last, now
        if not last or last.shape != rgb.shape:
            return None
        flow = self._flow.calc(grey, last.grey, None)  # type: ignore[call-overload]
        flow = cv2.multiply(flow, (1 / FLOW_SIZE[1], 1 / FLOW_SIZE[0], 0, 0))  # type: ignore[call-overload]
        likeness = _likeness(small, follow(last.small, flow))
        new_detail = _unexplained(now.detail, follow(last.detail, flow))
        return Motion(flow, likeness) if likeness.mean() > CUT and new_detail < NEW_DETAIL else None


def follow(
    values: np.ndarray, flow: np.ndarray, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Moves an earlier frame's `values` along a flow, as `Motion` has it."""
    height, width = size_of(values)
    flow = cv2.resize(flow, (width, height))
    columns = flow[..., 0] * width + np.arange(width, dtype=np.float32)
    rows = flow[..., 1] * height + np.arange(height, dtype=np.float32)[:, None]

    def moved(planes: np.ndarray) -> np.ndarray:
        return cv2.remap(planes, columns, rows, interpolation, borderMode=cv2.BORDER_REPLICATE)

    if values.ndim == 2:
        return moved(values)
    starts = range(0, values.shape[2], CHANNELS_PER_WARP)
    return np.dstack([moved(values[..., start : start + CHANNELS_PER_WARP]) for start in starts])


def _detail(grey: np.ndarray) -> np.ndarray:
    small = cv2.resize(grey, COARSE, interpolation=cv2.INTER_AREA).astype(np.float32)
    return small - cv2.blur(small, (5, 5))


def _unexplained(now: np.ndarray, moved: np.ndarray) -> float:
    """Of the cells with detail beyond noise, the share in which it has changed."""
    strength = np.abs(now) + np.abs(moved)
    return (np.abs(now - moved) > strength / 2 + 1).sum() / max(1, (strength > 2).sum())


def _likeness(now: np.ndarray, moved: np.ndarray) -> np.ndarray:
    # Blurring first lets sensor noise cancel, which is what smoothing is there to beat.
    change = cv2.absdiff(cv2.blur(now, (3, 3)), cv2.blur(moved, (3, 3)))
    largest = np.maximum(np.maximum(change[..., 0], change[..., 1]), change[..., 2])
    return np.exp(-np.square(largest.astype(np.float32) / TOLERANCE))
