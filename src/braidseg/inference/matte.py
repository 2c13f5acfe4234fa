"""A soft alpha matte of chosen classes, and blurring through it."""

import math

import cv2
import numpy as np

from braidseg.scaling import resize_rgb, size_of

MAX_FIT_PIXELS = 2**19
EDGE_CONTRAST = 0.03  # weaker edges than this, of full white, do not pull the matte
BLUR_CELLS = 24  # across the shorter side: too few to read a face or a number plate


def soft_alpha(rgb: np.ndarray, logits: np.ndarray, class_ids: list[int]) -> np.ndarray:
    """The classes' probability, pulled onto image edges by a guided filter (He et al., 2010)."""
    likelihoods = np.exp(logits - logits.max(2, keepdims=True))
    inside = likelihoods[..., class_ids].sum(2)
    outside = np.delete(likelihoods, class_ids, axis=2).sum(2)
    # Interpolating the odds keeps the matte's edge where the label map's is.
    log_odds = np.log((inside + 1e-9) / (outside + 1e-9))

    height, width = size_of(rgb)
    shrink = min(1, math.sqrt(MAX_FIT_PIXELS / (height * width)))
    fit_size = max(1, round(height * shrink)), max(1, round(width * shrink))
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    guide = resize_rgb(grey, fit_size).astype(np.float32) / 255
    alpha = 1 / (1 + np.exp(-cv2.resize(log_odds, fit_size[::-1])))
    window = 2 * math.ceil(fit_size[0] / logits.shape[0] / 2) + 1

    def mean(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values, (window, window))

    guide_mean, alpha_mean = mean(guide), mean(alpha)
    variance = mean(guide * guide) - guide_mean**2
    slope = (mean(guide * alpha) - guide_mean * alpha_mean) / (variance + EDGE_CONTRAST**2)
    result = cv2.resize(mean(slope) / 255, (width, height))
    result *= grey
    result += cv2.resize(mean(alpha_mean - slope * guide_mean), (width, height))
    return result.clip(0, 1, out=result)


def blur(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    height, width = size_of(rgb)
    cell = max(1, min(height, width) // BLUR_CELLS)
    coarse = cv2.resize(rgb, (width // cell, height // cell), interpolation=cv2.INTER_AREA)
    blurred = cv2.resize(cv2.GaussianBlur(coarse, (0, 0), 1), (width, height))
    # Whatever is more likely in the classes than not is hidden fully.
    cover = np.minimum(2 * alpha, 1)
    return cv2.blendLinear(blurred, rgb, cover, 1 - cover)
