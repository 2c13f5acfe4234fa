import pkgutil
import shutil
import threading
import time
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from stand_in import save_colour_model
from support import blocks, cli, make_folders, photo, python, real_data, save, write_clip

import braidseg
from braidseg.inference.onnx_file import OnnxFile
from braidseg.media.video import camera_frames

STRIPES = [(200, 20, 20), (20, 200, 20)]
PEAK_MEMORY = """
import re, sys
from braidseg.cli.main import main
try:
    main()
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.fixture
def predict(tmp_path):
    def run(*words, status=0):
        model = save_colour_model(tmp_path)
        return cli(
            "predict", model, *words, "--out", tmp_path / "out", "--trust-code", status=status
        )

    return run


def masks(tmp_path):
    folder = tmp_path / "out/masks"
    return {
        p.relative_to(folder).as_posix(): np.array(Image.open(p))
        for p in sorted(folder.rglob("*.png"))
    }


def test_masks_overlays_mattes_and_blur(tmp_path, predict):
    rgb = blocks(STRIPES, (300, 400)) + photo(0, (300, 400))[:, ::-1] // 8
    rgb[::2] += 20
    predict(save(rgb, tmp_path / "a.png"), "--matte", "green", "--blur", "green")
    out = tmp_path / "out"
    assert Image.open(out / "masks/a.png").mode == "P"
    assert (masks(tmp_path)["a.png"] == blocks(size=(300, 400))).mean() > 0.99
    assert Image.open(out / "overlays/a.jpg").size == (400, 316)  # with a line of legend
    assert np.array(Image.open(out / "mattes/a.png"))[150, [50, 350]].tolist() == pytest.approx(
        [0, 255], abs=2
    )
    texture = np.abs(np.diff(np.array(Image.open(out / "blurred/a.jpg"), int), axis=0))
    assert texture[:, :150].mean() > 15 and texture[:, 250:].mean() < 2


def test_names_that_would_collide_differ(tmp_path, predict):
    predict(
        *(save(photo(0), tmp_path / name) for name in ("a/1.jpg", "b/1.jpg", "a/1.png", "b/2.jpg"))
    )
    assert list(masks(tmp_path)) == ["1.jpg.png", "1.png", "1.png.png", "2.png"]
    shutil.rmtree(tmp_path / "out")
    (tmp_path / "a/1.png").unlink()
    predict(tmp_path / "a", tmp_path / "b")
    assert list(masks(tmp_path)) == ["2.png", "a/1.png", "b/1.png"]


def test_nothing_of_the_users_is_overwritten(tmp_path, predict):
    root = make_folders(tmp_path / "out", [blocks()] * 2)
    before = (root / "masks/000.png").read_bytes()
    assert "another --out" in predict(root / "images", status=1).err
    assert (root / "masks/000.png").read_bytes() == before
    shutil.rmtree(root / "masks")
    predict(root)
    predict(root)  # its own results are neither inputs nor in the way
    assert list(masks(tmp_path)) == ["images/000.png", "images/001.png"]
    save(blocks(), root / "masks/images/000.png")
    assert "changed since" in predict(root, status=1).err


def test_unreadable_files_are_reported_and_the_rest_done(tmp_path, predict):
    save(photo(0), tmp_path / "in/good.png")
    save(Image.new("1", (12000, 11000)), tmp_path / "in/huge.png")
    for name in ("bad.jpg", "bad.mp4", "phone.heic"):
        (tmp_path / "in" / name).write_bytes(b"nothing")
    said = predict(tmp_path / "in", tmp_path / "absent.png", status=1).err
    assert all(
        text in said
        for text in ("bad.jpg", "bad.mp4", "120 megapixels", "phone.heic", "absent.png")
    )
    assert list(masks(tmp_path)) == ["good.png"] and "Traceback" not in said


@pytest.mark.parametrize(
    "step", ["predict.read_raster", "segmenter.Segmenter.scale", "predict.overlay"]
)
def test_any_failure_costs_one_input_and_one_line(tmp_path, predict, monkeypatch, step):
    target = f"braidseg.inference.{step}"
    real = pkgutil.resolve_name(target)

    def fails_on_narrow_pictures(*arguments):
        result = real(*arguments)
        values = (getattr(result, "pixels", result), *arguments)
        if any(getattr(value, "shape", None) == (48, 40, 3) for value in values):
            raise RuntimeError("out of luck\nand more")
        return result

    monkeypatch.setattr(target, fails_on_narrow_pictures)
    for name, width in (("a", 64), ("b", 40), ("c", 64)):
        save(photo(0, (48, width)), tmp_path / f"in/{name}.png")
        write_clip(tmp_path / f"in/{name}-clip.mp4", [photo(0, (48, width))] * 4)
    (tmp_path / "empty").mkdir()
    said = predict(tmp_path / "empty", tmp_path / "in", "x" * 300, status=1).err
    assert said.count("b.png failed: out of luck") == 1 and "and more" not in said
    assert "empty holds no images" in said
    done = {path.name for path in (tmp_path / "out/overlays").iterdir()} - {"b-clip.mp4"}
    assert done == {"a.jpg", "c.jpg", "a-clip.mp4", "c-clip.mp4"}


def test_blur_hides_all_of_a_thin_class_and_a_margin(tmp_path, predict):
    """The line barely wins, and its brightness is its surroundings', so its matte is faint."""
    rgb = np.full((96, 128, 3), (130, 120, 120), np.uint8)
    rgb[:, 64:68] = 120, 126, 120
    rgb[::2] += 60
    said = predict(save(rgb, tmp_path / "a.png"), "--blur", "green", "--blur", "blue").err
    columns = np.flatnonzero((masks(tmp_path)["a.png"] == 1).all(0))
    stripes = np.abs(np.diff(np.array(Image.open(tmp_path / "out/blurred/a.jpg"), int), axis=0))
    assert stripes[:, columns[0] - 3 : columns[-1] + 4].max() < 10
    assert "No blue was found in a," in said and "No green" not in said


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """For each network that OpenVINO compiles, from an empty cache: does it take any size?"""
    openvino = pytest.importorskip("openvino")
    compile_model, compiled = openvino.Core.compile_model, []

    def counted(core, model, *arguments):
        compiled.append(model.is_dynamic())
        return compile_model(core, model, *arguments)

    monkeypatch.setattr(openvino.Core, "compile_model", counted)
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "cache"))
    return compiled


def logits_at_two_shapes(model):
    segmenter = braidseg.load(model, backend="openvino")
    return [segmenter.logits(photo(0, size)) for size in ((60, 80), (40, 200))]


@pytest.mark.parametrize("kind", ["toy_run", "toy_export"])
def test_a_network_is_compiled_once_and_gives_the_same_after(kind, request, tmp_path):
    model, compiled = request.getfixturevalue(kind), request.getfixturevalue("compiled")
    first = logits_at_two_shapes(model)
    np.testing.assert_equal(logits_at_two_shapes(model), first)
    assert compiled == [False, True]
    for path in (tmp_path / "cache/openvino").iterdir():
        contents = bytearray(path.read_bytes())
        contents[len(contents) // 2] ^= 64
        path.write_bytes(contents)
    np.testing.assert_equal(logits_at_two_shapes(model), first)
    assert compiled == [False, True] * 2


def test_a_replaced_export_is_compiled_again(toy_export, compiled, tmp_path):
    path = shutil.copy(toy_export, tmp_path / "model.onnx")
    logits_at_two_shapes(path)
    file = OnnxFile.read(path)
    path.write_bytes(replace(file, params=1).to_bytes(fixed=False))
    logits_at_two_shapes(path)
    assert compiled == [False, True] * 2


@pytest.mark.parametrize("kind", ["toy_run", "toy_export"])
def test_a_model_runs_where_no_cache_can_be_written(kind, request, tmp_path, monkeypatch):
    expected = logits_at_two_shapes(model := request.getfixturevalue(kind))
    (tmp_path / "file").touch()
    monkeypatch.setenv("BRAIDSEG_CACHE", str(tmp_path / "file/cache"))
    np.testing.assert_equal(logits_at_two_shapes(model), expected)


def test_photos_of_many_shapes_share_one_compiled_network(tmp_path, toy_export, compiled):
    photos = [save(photo(n, (60, 40 + 20 * n)), tmp_path / f"in/{n}.png") for n in range(7)]
    clip = write_clip(tmp_path / "clip.mp4", [photo(0, (200, 40))] * 40)
    cli("predict", toy_export, tmp_path / "in", clip, "--out", tmp_path / "out")
    assert compiled == [False, True, False]  # the first shape, any shape, the video's
    for path in photos[1::2]:
        segmenter = braidseg.load(toy_export)
        least = 0.999 if segmenter.backend.precision == "float32" else 0.995  # bf16 moves near ties
        assert (masks(tmp_path)[path.name] == segmenter(np.array(Image.open(path)))).mean() > least


def make_video(path, times, size=(48, 64), sound=None, rate=30):
    with av.open(str(path), "w") as container:
        video = container.add_stream(
            "libx264", rate, width=size[1], height=size[0], pix_fmt="yuv444p"
        )
        video.time_base = video.codec_context.time_base = Fraction(1, 30000)
        audio = sound and container.add_stream(sound, 48000, layout="mono")
        for tick in times:
            frame = av.VideoFrame.from_ndarray(blocks(STRIPES, size), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 30000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            tone = (8000 * np.sin(np.arange(96000) / 10)).astype(np.int16)[None]
            frame = av.AudioFrame.from_ndarray(tone, "s16", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            container.mux(audio.encode(frame) + audio.encode())
    return path


def timing(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        duration = float(stream.duration * stream.time_base)
        times = [frame.time for frame in container.decode(stream)]
    with av.open(str(path)) as container:
        frames = container.decode(audio=0) if container.streams.audio else []
        return times, duration, sum(frame.samples / frame.sample_rate for frame in frames)


def assert_same_timing(one, other):
    for mine, theirs, tolerance in zip(timing(one), timing(other), (1e-3, 0.04, 0.06), strict=True):
        assert mine == pytest.approx(theirs, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "ntsc.mp4",
            {"times": range(0, 60060, 1001), "rate": Fraction(30000, 1001), "sound": "aac"},
        ),
        ("variable.mp4", {"times": [0, 1000, 1500, 9000, 9100, 20000, 21000, 22000]}),
        ("odd.mov", {"times": range(0, 60000, 1000), "size": (47, 63), "sound": "pcm_s16le"}),
    ],
)
def test_a_video_keeps_its_frames_duration_and_sound(tmp_path, predict, name, options):
    source = make_video(tmp_path / name, **options)
    predict(source)
    assert_same_timing(tmp_path / "out/overlays" / f"{source.stem}.mp4", source)
    results = list(masks(tmp_path).values())
    assert len(results) == len(options["times"])
    assert (results[-1] == blocks(size=options.get("size", (48, 64)))).mean() > 0.97


def test_a_video_keeps_the_shape_of_its_pixels(tmp_path, predict):
    with av.open(str(tmp_path / "tape.ts"), "w") as container:
        video = container.add_stream("libx264", 25, width=64, height=48)
        video.codec_context.sample_aspect_ratio = Fraction(4, 3)
        frames = [av.VideoFrame.from_ndarray(photo(n), "rgb24") for n in range(5)]
        container.mux([packet for frame in (*frames, None) for packet in video.encode(frame)])
    predict(tmp_path / "tape.ts")
    with av.open(str(tmp_path / "out/overlays/tape.mp4")) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def test_a_second_run_is_not_taken_for_an_input(tmp_path, predict):
    save(photo(0), tmp_path / "run/samples/a.jpg")
    (tmp_path / "run/run.json").write_text("{}")
    assert "is a run" in predict(tmp_path / "run", status=1).err


def test_a_phone_video_is_turned_upright_once(tmp_path, predict):
    import cv2

    source = real_data("video/phone-rotated.mov")
    predict(source, "--no-smooth")
    result = tmp_path / "out/overlays/phone-rotated.mp4"
    assert_same_timing(result, source)
    theirs, ours = (
        cv2.VideoCapture(str(path)).read()[1] for path in (source, result)
    )  # OpenCV obeys the flag
    ours = ours[: len(theirs)]  # without the legend
    assert ours.shape == theirs.shape
    assert np.corrcoef(ours.sum(2).ravel(), theirs.sum(2).ravel())[0, 1] > 0.5


def test_every_real_image_gives_a_mask_of_its_upright_size(tmp_path, predict):
    predict(real_data("images"))
    results = masks(tmp_path)
    assert len(results) == 26
    for turned in (3, 6, 8):
        assert (results[f"Portrait_{turned}.png"] == results["Portrait_1.png"]).mean() > 0.9


class FakeCamera:
    """Gives numbered frames, each when it is let."""

    def __init__(self, frames):
        self.frames, self.count, self.let = frames, 0, threading.Semaphore(0)

    def read(self):
        self.let.acquire()
        self.count += 1
        return self.count <= self.frames, np.full((48, 64, 3), self.count, np.uint8)

    def isOpened(self):
        return True

    def release(self):
        pass


def test_a_live_source_drops_frames_rather_than_lag():
    camera = FakeCamera(20)
    frames = camera_frames(camera, threading.Event())
    camera.let.release()
    assert next(frames).rgb[0, 0, 0] == 1
    camera.let.release(20)
    while camera.count <= 20:
        time.sleep(0.01)
    assert [frame.rgb[0, 0, 0] for frame in frames] == [20]


def test_a_camera_is_recorded(tmp_path, predict, monkeypatch):
    camera = FakeCamera(5)
    camera.let.release(6)
    monkeypatch.setattr("cv2.VideoCapture", lambda number: camera)
    predict("camera:1")
    assert len(timing(tmp_path / "out/overlays/camera1.mp4")[0]) == len(masks(tmp_path)) > 0


def peak_megabytes(*words):
    if not Path("/proc/self/status").exists():
        pytest.skip("reads Linux's count of peak memory")
    return int(python("-c", PEAK_MEMORY, "predict", *words).out) / 1024


@pytest.mark.slow
def test_a_48_megapixel_photo_fits_in_memory(tmp_path):
    source = save(photo(0, (6000, 8000)), tmp_path / "big.jpg")
    model = save_colour_model(tmp_path, classes=19)
    assert peak_megabytes(model, source, "--out", tmp_path / "out", "--trust-code") < 1500
    assert Image.open(tmp_path / "out/masks/big.png").size == (8000, 6000)


@pytest.mark.slow
def test_a_video_ten_times_as_long_takes_the_same_memory(tmp_path, toy_export):
    videos = [
        make_video(tmp_path / f"{n}.mp4", range(0, n * 1000, 1000), (240, 320)) for n in (60, 600)
    ]
    short, long = (peak_megabytes(toy_export, video, "--out", tmp_path / "out") for video in videos)
    assert long < short + 20
