"""Labels painted over their image, with a legend below it."""

from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from braidseg.labels import LabelSet
from braidseg.media.colours import BLACK, tints
from braidseg.media.fonts import default_font, has_matplotlib, is_latin, letters

LEGEND_GREY = 24
OPACITY = 0.45
MOST_LINES = 4  # of an overlay's legend


def paint(rgb: np.ndarray, labels: np.ndarray, label_set: LabelSet) -> np.ndarray:
    colours = tints(label_set)
    tinted = LabelSet(label_set.names, tuple(colour or BLACK for colour in colours))
    painted = blend(rgb, labels, tinted.palette)
    if None in colours:
        cv2.copyTo(rgb, (labels == colours.index(None)).view(np.uint8), painted)
    return painted


def blend(rgb: np.ndarray, labels: np.ndarray, palette: np.ndarray) -> np.ndarray:
    colours = cv2.applyColorMap(labels, palette.reshape(256, 1, 3))
    return cv2.addWeighted(rgb, 1 - OPACITY, colours, OPACITY, 0, dst=colours)


def class_pixels(labels: np.ndarray, label_set: LabelSet) -> np.ndarray:
    return cv2.calcHist([labels], [0], None, [len(label_set)], (0, len(label_set))).ravel()


def overlay(rgb: np.ndarray, labels: np.ndarray, label_set: LabelSet) -> np.ndarray:
    """The strip below names the classes in the picture, or the largest of them if not all fit.

    Its height does not depend on them, so that a video keeps one size.
    """
    width, pixels = rgb.shape[1], class_pixels(labels, label_set)
    lines = min(MOST_LINES, _lines(label_set, tuple(range(len(label_set))), width))
    shown = sorted(np.flatnonzero(pixels).tolist(), key=lambda class_id: -pixels[class_id])
    while _lines(label_set, tuple(sorted(shown)), width) > lines:
        shown.pop()
    strip = legend(label_set, tuple(sorted(shown)), width, lines)
    return np.vstack([paint(rgb, labels, label_set), strip])


@lru_cache(maxsize=32)
def legend(
    label_set: LabelSet, class_ids: tuple[int, ...], width: int, lines: int | None = None
) -> np.ndarray:
    size = _text_size(label_set, width)
    height = 2 * round(0.8 * size)  # even, as video needs
    lines = lines or _lines(label_set, class_ids, width)
    strip = Image.new("RGB", (width, lines * height), (LEGEND_GREY,) * 3)
    draw = ImageDraw.Draw(strip)
    for class_id, (x, line) in zip(class_ids, _places(label_set, class_ids, width), strict=True):
        y = line * height + (height - size) // 2
        draw.rectangle((x, y, x + size - 1, y + size - 1), tints(label_set)[class_id], "grey")
        draw_text(draw, (x + 1.25 * size, y + size / 2), label_set.names[class_id], size)
    return np.asarray(strip)


def _text_size(label_set: LabelSet, width: int) -> int:
    # Other scripts have finer strokes.
    return max(10 if is_latin("".join(label_set.names)) else 14, width // 64)


@lru_cache(maxsize=256)
def _places(label_set: LabelSet, class_ids: tuple[int, ...], width: int) -> list[tuple[int, int]]:
    """Each entry's left edge, and its line."""
    size = _text_size(label_set, width)
    x, line = size // 2, 0
    places: list[tuple[int, int]] = []
    for class_id in class_ids:
        length = _length(label_set.names[class_id], size) + 2 * size
        if x + length > width and places:
            x, line = size // 2, line + 1
        places.append((x, line))
        x += length
    return places


def _lines(label_set: LabelSet, class_ids: tuple[int, ...], width: int) -> int:
    return 1 + max((line for _, line in _places(label_set, class_ids, width)), default=0)


def draw_text(draw: ImageDraw.ImageDraw, place: tuple[float, float], text: str, size: int) -> None:
    """In white, in any script. `place` is the middle of the line's left end."""
    if _is_pillows(text):
        draw.text(place, text, "white", font(size), "lm")
    else:
        ink = Image.fromarray(letters(text, size))
        draw.bitmap((round(place[0]), round(place[1] - ink.height / 2)), ink, "white")


def _is_pillows(text: str) -> bool:
    return is_latin(text) and has_matplotlib()


@lru_cache(maxsize=1024)
def _length(text: str, size: int) -> int:
    return round(font(size).getlength(text)) if _is_pillows(text) else letters(text, size).shape[1]


@lru_cache(maxsize=4)
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(default_font(), size)  # Pillow's own has no accented letters
