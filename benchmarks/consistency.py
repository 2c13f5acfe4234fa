"""Temporal consistency, after Varghese et al. (2020)."""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np

from braidseg.evaluation.scores import Confusion, miou
from braidseg.inference.motion import follow


def temporal_consistency(video: Iterable[tuple[np.ndarray, np.ndarray]], num_classes: int) -> float:
    """The mIoU between each frame's labels and the previous frame's, moved by optical flow.

    `video` gives (rgb, labels). A constant output scores 1, so read it beside accuracy.
    """
    confusion = Confusion(num_classes)
    greys = ((cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), labels) for rgb, labels in video)
    for (last_grey, last_labels), (grey, labels) in pairwise(greys):
        # Not the smoother's own flow, whose mistakes would count in its favour.
        flow = cv2.calcOpticalFlowFarneback(grey, last_grey, None, 0.5, 4, 21, 3, 5, 1.1, 0)
        flow /= grey.shape[::-1]
        confusion.add(follow(last_labels, flow, cv2.INTER_NEAREST), labels)
    return miou(confusion.counts)
