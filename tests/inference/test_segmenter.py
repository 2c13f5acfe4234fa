import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stand_in import colour_segmenter
from support import photo
from torch.nn import functional as F

from braidseg import UserError
from braidseg.inference.benchmark import Contender, time_side_by_side
from braidseg.inference.upsample import to_labels
from braidseg.scaling import InputSize, resize_rgb

SIDES = st.integers(1, 90)
RED, GREEN = (200, 20, 20), (20, 200, 20)


@given(st.integers(1, 12), st.integers(1, 12), SIDES, SIDES, st.integers(0, 99))
def test_labels_equal_upsampling_every_logit(rows, columns, height, width, seed):
    logits = np.random.default_rng(seed).normal(size=(rows, columns, 4)).astype(np.float32)
    logits[..., 0] += seed % 4  # so that some patches agree
    full = F.interpolate(
        torch.tensor(logits).permute(2, 0, 1)[None], (height, width), mode="bilinear"
    )[0]
    chosen = full.gather(0, torch.tensor(to_labels(logits, (height, width))).long()[None])[0]
    torch.testing.assert_close(chosen, full.amax(0), atol=1e-4, rtol=0)


@pytest.mark.parametrize("classes", [2, 19, 255])
def test_ties_go_to_the_first_class_as_in_pytorch(classes):
    # Whole numbers, enlarged four times, interpolate without rounding.
    logits = np.random.default_rng(0).integers(0, 50, (30, 40, classes)).astype(np.float32)
    full = F.interpolate(torch.tensor(logits).permute(2, 0, 1)[None], (120, 160), mode="bilinear")
    np.testing.assert_equal(to_labels(logits, (120, 160)), full[0].argmax(0).numpy())


@given(st.integers(50, 5000), st.floats(0.3, 3))
def test_scaling_keeps_the_shape_and_meets_the_area(height, aspect):
    width = round(height * aspect)
    rows, columns = InputSize(360, 480).for_image(height, width)
    assert rows * columns == pytest.approx(360 * 480, rel=0.04)
    assert columns / rows == pytest.approx(width / height, rel=0.04)


def test_shrinking_does_not_alias():
    stripes = np.tile(np.uint8([0, 0, 255])[None, :, None], (240, 80, 3))
    assert np.ptp(resize_rgb(stripes, (40, 40))) < 60


def square(left, size=(96, 128), side=32):
    rgb = np.full((*size, 3), RED, np.uint8)
    rgb[32 : 32 + side, left : left + side] = GREEN
    return rgb


def test_tiles_join_up():
    rgb = square(100, (203, 301), 150)
    assert (colour_segmenter()(rgb, tile=True) == rgb.argmax(2)).mean() > 0.99
    assert colour_segmenter()(rgb[:9, :5], tile=True).shape == (9, 5)


def test_a_matte_is_soft_only_at_the_edge():
    rgb = square(42)
    alpha = colour_segmenter().matte(rgb, ["green"])
    assert alpha.shape == (96, 128) and 0 <= alpha.min() < 0.01 and 0.99 < alpha.max() <= 1
    assert np.abs(alpha - rgb.argmax(2)).mean() < 0.02 and ((alpha > 0.05) & (alpha < 0.95)).any()
    with pytest.raises(UserError, match="Did you mean green"):
        colour_segmenter().matte(rgb, ["gren"])


def test_smoothing_cuts_flicker_and_leaves_no_ghost():
    rng, segmenter = np.random.default_rng(0), colour_segmenter()
    still = np.dstack([photo(0, (96, 128))[..., 0] // 2 + 60] * 3)  # every class is as likely
    frames = [(still + rng.normal(0, 4, still.shape)).astype(np.uint8) for _ in range(12)]
    raw, smooth = [*map(segmenter, frames)], [*segmenter.stream([*frames, square(40)])]
    flicker = [
        np.mean(np.array(labels[4:11]) != np.array(labels[5:12])) for labels in (raw, smooth)
    ]
    assert flicker[1] < 0.6 * flicker[0]
    np.testing.assert_equal(smooth[-1], segmenter(square(40)))


def test_smoothing_keeps_up_with_motion():
    scene, segmenter = photo(3, (192, 400)), colour_segmenter()
    frames = [scene[:, 6 * n : 6 * n + 256] for n in range(10)]
    assert ([*segmenter.stream(frames)][-1] == segmenter(frames[-1])).mean() > 0.97


def test_wrong_arrays_are_refused():
    with pytest.raises(UserError, match="uint8 RGB"):
        colour_segmenter()(np.zeros((8, 8, 3)))


def test_the_benchmark_leaves_out_a_slow_first_call(monkeypatch):
    segmenter, clock = colour_segmenter(), [0.0]
    run = segmenter.backend.run

    def slow_at_first(rgb):
        clock[0] += 0.02 if clock[0] else 1
        return run(rgb)

    monkeypatch.setattr(segmenter.backend, "run", slow_at_first)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    (result,) = time_side_by_side([Contender("stand-in", segmenter, square(0), 0, 0)], 0.2)
    assert result["fps"] == pytest.approx(50) and result["p95_ms"] == pytest.approx(20)
    assert not result["holds_60_fps"]
