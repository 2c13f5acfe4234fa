"""Class names in any script, with and without the fonts for them."""

import io
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from support import photo, python, save

from braidseg.analysis.charts import confusion_chart
from braidseg.labels import LabelSet
from braidseg.media import fonts
from braidseg.media.overlay import legend

STORED = Path(__file__).parent / "format-1"
NAMES = ["道路", "ถนน", "सड़क", "طريق"]


def forget_fonts():
    for cached in (fonts._installed, fonts._fonts_for, fonts._ask_for_fonts, fonts.letters, legend):
        cached.cache_clear()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The machine has one font, which draws 道 and 路 as solid squares, and a broken one."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 900), (900, 900), (900, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, NAMES[0]), "square"))
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": tmp_path.name, "styleName": "Regular", "psName": "Sq"})
    builder.setupOS2(usWeightClass=400)
    builder.setupPost()
    builder.save(tmp_path / "squares.ttf")
    (tmp_path / "broken.ttf").write_text("nothing")
    paths = [str(path) for path in tmp_path.glob("*.ttf")]
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: paths)
    forget_fonts()
    yield
    forget_fonts()


def test_an_installed_font_is_found_for_overlays_and_charts(installed, capsys):
    strip = legend(LabelSet.named([f"{NAMES[0]} é"]), (0,), 1280)
    assert (strip == 255).all(2).sum() > 2 * 17**2
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each letter that it lacks
        for kind in ("png", "pdf"):
            confusion_chart(np.eye(2), [NAMES[0], NAMES[3]]).savefig(io.BytesIO(), format=kind)
    assert not capsys.readouterr().err


def test_arabic_letters_are_joined():
    ink = fonts.letters("سلم", 40)
    assert np.count_nonzero(np.diff(ink.any(0))) <= 2


def test_latin_names_look_for_no_font(monkeypatch):
    monkeypatch.setattr(fonts, "_fonts_for", None)
    legend(LabelSet.named(["straße", "łąka"]), (0, 1), 640)
    confusion_chart(np.eye(2), ["straße", "łąka"])


def test_without_fonts_one_line_says_which_to_install(tmp_path):
    import onnx

    run, model = shutil.copytree(STORED / "run", tmp_path / "run"), onnx.load(STORED / "model.onnx")

    def renamed(text):
        for old, new in zip(("sky", "building", "road", "car"), NAMES, strict=True):
            text = text.replace(f'"{old}"', f'"{new}"')
        return text

    for path in (run / "run.json", run / "metrics.json"):
        path.write_text(renamed(path.read_text()), "utf-8")
    for entry in model.metadata_props:
        entry.value = renamed(entry.value)
    onnx.save(model, tmp_path / "model.onnx")
    bare = os.environ | {"MPL_IGNORE_SYSTEM_FONTS": "1", "MPLCONFIGDIR": str(tmp_path / "mpl")}
    picture = save(photo(0, (300, 400)), tmp_path / "a.png")
    for words in (["report", run], ["predict", tmp_path / "model.onnx", picture]):
        said = python("-m", "braidseg", *words, "--out", tmp_path / "out", env=bare).err
        assert said.count("fonts-noto-cjk") == 1 and "Warning" not in said
