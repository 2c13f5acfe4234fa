"""Finds the fonts that a name in any script needs, among those installed on the machine.

Matplotlib sets such names, also in overlays: unlike Pillow it falls back from font to font
within a line, and joins Arabic or Indic letters without a library of the system's.
"""

import importlib.util
import unicodedata
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from braidseg.errors import say

END_OF_LATIN = "\u0250"


class Font(NamedTuple):
    path: str
    family: str


def is_latin(text: str) -> bool:
    """Whether the default font will do, so that no other need be looked for."""
    return max(text, default="") < END_OF_LATIN


@cache
def has_matplotlib() -> bool:
    """braidseg-runtime does without it, and has only OpenCV's fonts."""
    return importlib.util.find_spec("matplotlib") is not None


def default_font() -> str:
    from matplotlib import get_data_path

    return f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"


def families_for(text: str) -> list[str]:
    """Names that Matplotlib knows, in the order to try them."""
    return [_registered(font) for font in _fonts_for(text)]


@lru_cache(maxsize=256)
def letters(text: str, size: int) -> np.ndarray:
    """uint8 (H, W): the ink of one line of text, `size` pixels to the em."""
    if not has_matplotlib():
        sans = cv2.FontFace("sans")
        _, _, width, height = cv2.getTextSize((0, 0), text, (0, size), sans, size)
        ink = np.zeros((height, width + 1), np.uint8)
        cv2.putText(ink, text, (0, size), (255,), sans, size)
        return ink

    from matplotlib.font_manager import get_font
    from matplotlib.ft2font import LoadFlags

    face = get_font([font.path for font in _fonts_for(text)])
    face.set_size(size, 72)
    face.set_text(text, flags=LoadFlags.DEFAULT)
    face.draw_glyphs_to_bitmap()
    return np.array(face.get_image())


@lru_cache(maxsize=1024)
def _fonts_for(text: str) -> list[Font]:
    """The default font, then as few others as have the rest of the letters."""
    fonts = [Font(default_font(), "DejaVu Sans")]
    printed = {letter for letter in text if not unicodedata.category(letter).startswith("C")}
    missing = _lacking(fonts[0], printed)
    while missing:
        best = min(_installed(), key=lambda font: len(_lacking(font, missing)), default=fonts[0])
        if (left := _lacking(best, missing)) == missing:
            _ask_for_fonts()
            break
        fonts.append(best)
        missing = left
    return fonts


def _lacking(font: Font, wanted: set[str]) -> set[str]:
    from matplotlib.ft2font import FT2Font

    face = FT2Font(font.path)
    return {letter for letter in wanted if not face.get_char_index(ord(letter))}


@cache
def _installed() -> list[Font]:
    """Plain sans-serif ones first. Matplotlib's own list misses what was installed after it."""
    from matplotlib.font_manager import findSystemFonts, ttfFontProperty
    from matplotlib.ft2font import FT2Font

    ranked = []
    for path in findSystemFonts():
        with suppress(OSError, RuntimeError):  # a broken file, or one of bitmaps only
            entry = ttfFontProperty(FT2Font(path))
            plainness = entry.style != "normal", abs(int(entry.weight) - 400)
            if "lastresort" not in entry.name.replace(" ", "").lower():  # it has only boxes
                ranked.append((plainness, "Sans" not in entry.name, entry.name, path))
    return [Font(path, family) for *_, family, path in sorted(ranked)]


@cache
def _registered(font: Font) -> str:
    from matplotlib.font_manager import fontManager

    fontManager.addfont(font.path)
    return font.family


@cache
def _ask_for_fonts() -> None:
    warnings.filterwarnings("ignore", "Glyph .* missing")  # Matplotlib's, one for each letter
    say(
        "Some names are drawn as boxes, since no installed font has their letters. Install Noto "
        "Sans: on Debian or Ubuntu, fonts-noto-cjk for Chinese, Japanese and Korean, and "
        "fonts-noto-core for other scripts (or fonts-symbola for emoji)."
    )
