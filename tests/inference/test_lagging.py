"""The slow strand on video."""

import threading
import time

import numpy as np
import pytest
from support import TWO_STRANDS, cli, photo, train, write_clip

import braidseg
from braidseg.inference.backends import Runtime, TwoStrandBackend
from braidseg.inference.lagging import PACE
from braidseg.inference.segmenter import Segmenter
from braidseg.labels import LabelSet
from braidseg.scaling import InputSize
from braidseg.spec import ModelSpec

SIZE = (192, 256)


class Colours(Runtime):
    """A slow strand that takes the colours for logits. It notes the pictures that it saw."""

    name, precision, threads = "stand-in", "float32", 1

    def __init__(self, wait=lambda: None):
        self.seen, self.wait = [], wait

    def infer(self, rgb):
        self.wait()
        self.seen.append(rgb[0])
        cells = rgb.reshape(1, SIZE[0] // 4, 4, SIZE[1] // 4, 4, 3).mean((2, 4), np.float32)
        return cells.transpose(0, 3, 1, 2)


class Trusting(Colours):
    """A fast strand that adds nothing, so that all of the lag shows."""

    def infer(self, rgb, context):
        return context


def segmenter_on(slow):
    spec = ModelSpec("stand-in", {}, LabelSet.named("rgb"), InputSize(*SIZE))
    return Segmenter(TwoStrandBackend(slow, Trusting()), spec)


def pan(frames, speed, seed=3):
    scene = photo(seed, (SIZE[0], SIZE[1] + frames * speed))
    return [scene[:, speed * n : speed * n + SIZE[1]] for n in range(frames)]


def test_lagging_features_follow_the_picture():
    frames, segmenter = pan(4 * PACE, 1), segmenter_on(slow := Colours())
    streamed = list(segmenter.stream(frames))
    np.testing.assert_equal(slow.seen, frames[::PACE])
    exact = [segmenter(frame) for frame in frames]
    aligned = np.mean(np.equal(streamed, exact)[PACE:])
    left_behind = np.mean(np.equal(exact[:-PACE], exact[PACE:]))
    assert 1 - aligned < (1 - left_behind) / 2


def between_bars(frame):
    return frame * (abs(np.arange(SIZE[1]) - SIZE[1] / 2) < 40)[:, None]


@pytest.mark.parametrize("shown", [np.copy, between_bars, lambda frame: frame // 8])
def test_a_cut_is_seen_at_once(shown):
    frames = [shown(frame) for frame in (*pan(PACE + 2, 1), *pan(2, 1, seed=8))]
    segmenter = segmenter_on(Colours())
    np.testing.assert_equal(list(segmenter.stream(frames))[PACE + 2], segmenter(frames[PACE + 2]))


def test_quick_motion_is_not_lagged_as_far():
    frames, segmenter = pan(4 * PACE, 8), segmenter_on(slow := Colours())
    list(segmenter.stream(frames))
    assert len(slow.seen) > 4


def test_frames_go_on_while_the_slow_strand_works():
    may_go_on = threading.Event()
    slow = Colours(lambda: not slow.seen or may_go_on.wait(60))
    stream = segmenter_on(slow).stream(pan(3 * PACE, 0))
    for _ in range(2 * PACE):
        next(stream)
    assert len(slow.seen) == 1
    may_go_on.set()
    next(stream)
    assert len(slow.seen) > 1


def test_the_masks_do_not_depend_on_its_speed_or_on_a_reused_buffer():
    frames, buffer = pan(3 * PACE, 1), np.empty((*SIZE, 3), np.uint8)

    def camera():
        for frame in frames:
            buffer[:] = frame
            yield buffer

    sluggish = segmenter_on(Colours(lambda: time.sleep(0.1))).stream(camera())
    np.testing.assert_equal(list(sluggish), list(segmenter_on(Colours()).stream(frames)))


def test_its_failure_is_raised():
    with pytest.raises(ZeroDivisionError):
        list(segmenter_on(Colours(lambda: 1 / 0)).stream(pan(2, 1)))


def test_one_exported_file_runs_whole_and_in_two_parts(tmp_path):
    run = train(tmp_path / "runs", *TWO_STRANDS, "trainer.precision=32")
    cli("export", run, "--out", file := tmp_path / "model.onnx")
    write_clip(tmp_path / "clip.mp4", pan(3 * PACE, 1))
    masks = []
    for out in (tmp_path / "one", tmp_path / "two"):
        cli("predict", file, tmp_path / "clip.mp4", "--out", out)
        masks.append([path.read_bytes() for path in sorted(out.glob("masks/*/*.png"))])
    assert len(masks[0]) == 3 * PACE and masks[0] == masks[1]
    for backend in ("onnxruntime", "openvino"):
        assert isinstance(braidseg.load(file, backend=backend).backend, TwoStrandBackend)
