"""A soft alpha matte of chosen classes, and hiding them under a blur."""

import math

import cv2
import numpy as np

from braidseg.scaling import resize_rgb, size_of

MAX_FIT_PIXELS = 2**19
EDGE_CONTRAST = 0.03  # weaker edges than this, of full white, do not pull the matte
BLUR_CELLS = 24  # across the shorter side: too few to read a face or a number plate
MARGINS = 64  # across the shorter side: a mask's edge is seldom exactly the object's
LEAST_PIXELS = 4  # of a cell or a margin, however small the picture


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


def blur(rgb: np.ndarray, mask: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Hides all of the boolean `mask` and a margin fully, and the rest as far as `alpha` says."""
    height, width = size_of(rgb)
    cell, margin = (max(LEAST_PIXELS, min(height, width) // n) for n in (BLUR_CELLS, MARGINS))
    cells = max(1, width // cell), max(1, height // cell)
    coarse = cv2.resize(rgb, cells, interpolation=cv2.INTER_AREA)
    blurred = cv2.resize(cv2.GaussianBlur(coarse, (0, 0), 1), (width, height))
    # Whatever is more likely in the classes than not is hidden too.
    hidden = (mask | (alpha > 0.5)).view(np.uint8)
    # Grown by the margin and by the reach of the fade, so that all the fade is outside the margin.
    fade = margin // 2
    grown = cv2.dilate(hidden, np.ones((2 * (margin + fade) + 1,) * 2, np.uint8))
    cover = cv2.boxFilter(grown, cv2.CV_32F, (2 * fade + 1,) * 2)
    np.maximum(cover, 2 * alpha, out=cover).clip(0, 1, out=cover)
    return cv2.blendLinear(blurred, rgb, cover, 1 - cover)
