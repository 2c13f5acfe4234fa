"""Videos as cameras, phones and broken copies leave them."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support import cli, photo

from braidseg.media.video import read_frames

STORED = Path(__file__).parents[1] / "format-1"
# ITU-R BT.2087
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
SUFFIXES = ["mkv", "webm", "mp4", "avi", "ts", "flv"]


@pytest.fixture
def predict(tmp_path):
    def run(*words, status=0):
        words = [*words, "--out", tmp_path / "out", "--backend", "onnxruntime"]
        return cli("predict", STORED / "model.onnx", *words, status=status).err

    return run


def masks(tmp_path, name):
    return np.array([Image.open(p) for p in sorted((tmp_path / "out/masks" / name).iterdir())])


def record(path, ticks=range(50), sounds=(), seconds=2, options=None, title="plain"):
    """Ticks are 25ths of a second. `sounds` has a codec and a rate for each track."""
    codec = {".webm": "libvpx", ".avi": "mpeg4"}.get(path.suffix, "libx264")
    with av.open(str(path), "w", options=options or {}) as container:
        container.metadata["title"] = title
        video = container.add_stream(codec, 25, width=64, height=48, gop_size=10)
        tracks = [container.add_stream(*sound, layout="mono") for sound in sounds]
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(photo(abs(tick)), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for track in tracks:
            tone = (8000 * np.sin(np.arange(seconds * track.cctx.rate) / 10)).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
            frame.sample_rate, frame.pts = track.cctx.rate, 0
            container.mux(track.encode(frame) + track.encode())
    return path


def seconds_of_sound(path):
    with av.open(str(path)) as container:
        frames = container.decode(audio=0) if container.streams.audio else []
        return sum(frame.samples / frame.sample_rate for frame in frames)


def pq(nits):
    power = (nits / 10000) ** (2610 / 16384)
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    luminance = (nits / 1000 @ [0.2627, 0.6780, 0.0593]).clip(1e-9)[..., None]
    scene = nits / 1000 * luminance ** (1 / 1.2 - 1)
    bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize(("curve", "transfer"), [(hlg, 18), (pq, 16)])
def test_hdr_is_segmented_as_the_same_scene_in_sdr(tmp_path, predict, curve, transfer):
    expected = np.load(STORED / "expected.npz")
    signal = curve(203 * (expected["rgb"] / 255) ** 2.4 @ np.transpose(BT709_TO_BT2020))
    frame = av.VideoFrame.from_ndarray((65535 * signal).round().astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv444p10le", dst_colorspace=9, dst_color_range=1)
    with av.open(str(tmp_path / "hdr.mkv"), "w") as container:
        video = container.add_stream(
            "ffv1", 25, width=frame.width, height=frame.height, pix_fmt=frame.format.name
        )
        codec = video.codec_context
        codec.color_trc, codec.color_primaries, codec.colorspace = transfer, 9, 9
        codec.color_range = 1
        container.mux(video.encode(frame) + video.encode())
    predict(tmp_path / "hdr.mkv")
    assert (masks(tmp_path, "hdr") == expected["labels"]).mean() > 0.98
    (shown,) = read_frames(tmp_path / "hdr.mkv")
    assert np.abs(shown.rgb.astype(int) - expected["rgb"]).mean() < 4


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path, predict):
    path = record(tmp_path / "a.avi", range(3), title="cafe noir")
    path.write_bytes(path.read_bytes().replace(b"cafe noir", b"caf\xe9 noir"))
    predict(path)
    assert len(masks(tmp_path, "a")) == 3


@pytest.mark.parametrize(
    ("name", "sound"),
    [
        ("a.avi", ("mp3", 11025)),
        ("a.avi", ("mp3", 44100)),
        ("a.avi", ("pcm_u8", 8000)),
        ("a.ts", ("aac", 48000)),
        ("a.ts", ("ac3", 48000)),
        ("a.webm", ("libopus", 48000)),
    ],
)
def test_any_sound_is_kept_and_a_blurred_video_says_so(tmp_path, predict, name, sound):
    assert "keeps its sound" in predict(record(tmp_path / name, sounds=[sound]), "--blur", "car")
    assert seconds_of_sound(tmp_path / "out/blurred/a.mp4") == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("others", [[], [("aac", 48000)]])
def test_sound_without_a_decoder_is_left_out(tmp_path, predict, others):
    path = record(tmp_path / "a.mov", sounds=[("pcm_s16le", 8000), *others])
    path.write_bytes(path.read_bytes().replace(b"sowt", b"none"[::-1]))
    assert ("silent" in predict(path)) == (not others)
    assert round(seconds_of_sound(tmp_path / "out/overlays/a.mp4")) == 2 * len(others)


@pytest.mark.parametrize(
    ("suffix", "harm"),
    # A transport stream does not say how long it is.
    [(s, "zeroed") for s in SUFFIXES] + [(s, "cut") for s in SUFFIXES if s != "ts"],
)
def test_lost_frames_are_reported_and_the_others_segmented(tmp_path, predict, suffix, harm):
    path = record(tmp_path / f"a.{suffix}", range(100), options={"movflags": "faststart"})
    whole = path.read_bytes()
    half, fifth = len(whole) // 2, len(whole) // 5
    path.write_bytes(whole[:half] + (bytes(fifth) + whole[half + fifth :]) * (harm == "zeroed"))
    said, count = predict(path, status=1), len(masks(tmp_path, "a"))
    assert f"{count} frames were read" in said and "lost" in said and 25 < count < 100
    assert len(list(read_frames(tmp_path / "out/overlays/a.mp4"))) == count


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pauses_and_a_longer_sound_track_are_no_loss(tmp_path, predict, suffix):
    ticks = [0, 1, 2, 3, 30, 31, 32, 60, 90]
    sound = ("libopus" if suffix == "webm" else "mp3", 48000 if suffix == "webm" else 44100)
    predict(record(tmp_path / f"a.{suffix}", ticks, [sound], seconds=6))
    assert len(masks(tmp_path, "a")) == len(ticks)


def test_frames_that_an_edit_list_hides_are_no_loss(tmp_path, predict):
    predict(record(tmp_path / "a.mp4", range(-15, 20)))
    assert len(masks(tmp_path, "a")) == 20
