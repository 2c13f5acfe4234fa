"""Labels painted over their image, with a legend."""

from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from braidseg.labels import LabelSet
from braidseg.media.fonts import default_font, is_latin, letters

LEGEND_GREY = 24


def paint(rgb: np.ndarray, labels: np.ndarray, label_set: LabelSet) -> np.ndarray:
    colours = cv2.applyColorMap(labels, label_set.palette[:, None])
    return cv2.addWeighted(rgb, 0.55, colours, 0.45, 0, dst=colours)


def overlay(rgb: np.ndarray, labels: np.ndarray, label_set: LabelSet) -> np.ndarray:
    """The size of the image; the classes in it are named along its bottom edge."""
    painted = paint(rgb, labels, label_set)
    counts = cv2.calcHist([labels], [0], None, [len(label_set)], (0, len(label_set)))
    strip = legend(label_set, tuple(np.flatnonzero(counts).tolist()), rgb.shape[1])
    if 2 * len(strip) <= len(painted):
        painted[-len(strip) :] = strip
    return painted


@lru_cache(maxsize=32)
def legend(label_set: LabelSet, class_ids: tuple[int, ...], width: int) -> np.ndarray:
    # Other scripts have finer strokes.
    size = max(10 if is_latin("".join(label_set.names)) else 14, width // 64)
    line, x, y = round(1.5 * size), size // 2, 0
    places: list[tuple[int, int, int]] = []
    for class_id in class_ids:
        length = _length(label_set.names[class_id], size) + 2 * size
        if x + length > width and places:
            x, y = size // 2, y + line
        places.append((class_id, x, y + size // 4))
        x += length
    strip = Image.new("RGB", (width, y + line), (LEGEND_GREY,) * 3)
    draw = ImageDraw.Draw(strip)
    for class_id, x, y in places:
        draw.rectangle((x, y, x + size - 1, y + size - 1), label_set.colours[class_id], "grey")
        draw_text(draw, (x + 1.25 * size, y + size / 2), label_set.names[class_id], size)
    return np.asarray(strip)


def draw_text(draw: ImageDraw.ImageDraw, place: tuple[float, float], text: str, size: int) -> None:
    """In white, in any script. `place` is the middle of the line's left end."""
    if is_latin(text):
        draw.text(place, text, "white", font(size), "lm")
    else:
        ink = Image.fromarray(letters(text, size))
        draw.bitmap((round(place[0]), round(place[1] - ink.height / 2)), ink, "white")


def _length(text: str, size: int) -> int:
    return round(font(size).getlength(text)) if is_latin(text) else letters(text, size).shape[1]


@lru_cache(maxsize=4)
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(default_font(), size)  # Pillow's own has no accented letters
