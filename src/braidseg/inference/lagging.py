"""Lets a slow strand lag behind a video, in a thread beside the fast one."""

from concurrent.futures import Executor, Future
from dataclasses import dataclass

import cv2
import numpy as np

from braidseg.inference.backends import TwoStrandBackend
from braidseg.inference.motion import COARSE, Motion, follow

PACE = 8  # frames that the slow strand gets for one picture
MOST_DRIFT = 0.04  # the mean motion, as a share of the picture, that its result is carried across


@dataclass
class _Look:
    """What the slow strand saw, or is still seeing, in an earlier frame."""

    context: Future[np.ndarray]
    flow: np.ndarray  # from the newest frame back to that one
    age: int = 0


class Lagging:
    """Gives each frame's logits, with the slow strand's last result moved along the optical flow.

    Which result a frame gets depends on the frames alone, never on a clock, so that a file gives
    the same masks on every run.
    """

    def __init__(self, backend: TwoStrandBackend, worker: Executor, pace: int = PACE) -> None:
        self.backend, self.worker, self.pace = backend, worker, pace
        self._looks: list[_Look] = []  # the one in use, and then the coming one

    def __call__(self, scaled: np.ndarray, motion: Motion | None) -> np.ndarray:
        if motion:
            flow = cv2.resize(motion.flow, COARSE, interpolation=cv2.INTER_AREA)
            for look in self._looks:
                look.flow, look.age = flow + follow(look.flow, flow), look.age + 1
        else:
            self._looks = []
        self._looks = [look for look in self._looks if _drift(look.flow) <= MOST_DRIFT]
        if len(self._looks) == 2 and self._looks[1].age >= self.pace:
            del self._looks[0]
        if not self._looks or (len(self._looks) == 1 and self._looks[0].age >= self.pace):
            seeing = self.worker.submit(self.backend.context, scaled.copy())  # cameras reuse frames
            self._looks.append(_Look(seeing, np.zeros((*COARSE[::-1], 2), np.float32)))
        look = self._looks[0]
        context = look.context.result()
        return self.backend.logits(scaled, follow(context, look.flow) if look.age else context)


def _drift(flow: np.ndarray) -> float:
    return float(np.hypot(flow[..., 0], flow[..., 1]).mean())
