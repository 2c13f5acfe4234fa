"""Frames from a video file or a camera, and back into a file with their timing and sound."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from braidseg.errors import UserError, first_line, require
from braidseg.files import atomic

VIDEO_SUFFIXES = {
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv"),
    *(".mts", ".m2ts", ".ts", ".3gp", ".flv", ".ogv", ".mxf"),
}
TICK = Fraction(1, 90000)
MP4_SOUND = ("aac", "mp3", "mp3float", "ac3", "eac3", "alac")


@dataclass(frozen=True)
class Frame:
    rgb: np.ndarray
    time: Fraction  # seconds
    duration: Fraction
    pixel_shape: Fraction = Fraction(1)  # width over height; camcorders do not use squares


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _open(path: Path) -> Any:
    require("av", "video")
    import av

    # A playlist under a video's name must not make FFmpeg fetch anything.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"})


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    require("av", "video")
    import av

    try:
        yield
    except (av.FFmpegError, IndexError) as error:
        raise UserError(f"{path} cannot be read as a video: {first_line(error)}") from None


def frame_count(path: Path) -> int | None:
    with _reporting(path), _open(path) as container:
        return container.streams.video[0].frames or None


def read_frames(path: Path) -> Iterator[Frame]:
    with _reporting(path), _open(path) as container:
        stream = container.streams.video[0]
        usual, end, packets = 1 / Fraction(stream.guessed_rate or 25), None, 0
        for packet in container.demux(stream):
            packets += packet.size > 0
            for frame in packet.decode():
                start = None if frame.pts is None else frame.pts * stream.time_base
                if start is None or (end is not None and start <= end[0]):
                    start = sum(end) if end else Fraction(0)
                end = start, (frame.duration or 0) * stream.time_base or usual
                turns, shape = round(frame.rotation / 90), Fraction(stream.sample_aspect_ratio or 1)
                upright = np.rot90(frame.to_ndarray(format="rgb24"), turns)
                yield Frame(np.ascontiguousarray(upright), *end, 1 / shape if turns % 2 else shape)
        indexed = "mp4" in container.format.name
        if end is None or (indexed and packets < len(stream.index_entries)):
            raise UserError(f"{path} is cut off after {packets} frames. Copy it again.")


def camera_frames(camera: Any, stop: threading.Event) -> Iterator[Frame]:
    """Always the newest frame of an open `cv2.VideoCapture`: older ones are dropped, not queued."""
    arrived = threading.Condition()
    newest: list[tuple[np.ndarray, float]] = []
    began, ended = time.monotonic(), threading.Event()

    def capture() -> None:
        while not ended.is_set():
            delivered, bgr = camera.read()
            with arrived:
                if delivered:
                    newest[:] = [(bgr, time.monotonic() - began)]
                else:
                    ended.set()
                arrived.notify()

    thread = threading.Thread(target=capture, daemon=True)
    thread.start()
    try:
        while not stop.is_set():
            with arrived:
                arrived.wait_for(lambda: newest or ended.is_set(), timeout=0.2)
                latest = newest.pop() if newest else None
            if latest:
                rgb = cv2.cvtColor(latest[0], cv2.COLOR_BGR2RGB)
                yield Frame(rgb, Fraction(latest[1]), Fraction(1, 30))
            elif ended.is_set():
                return
    finally:
        ended.set()
        thread.join(2)
        camera.release()


class VideoWriter:
    """H.264 in MP4. Each frame keeps its own time, so variable rates stay with the sound."""

    def __init__(self, container: Any, sound_source: Any) -> None:
        self.container = container
        self.video = container.add_stream("libx264", options={"preset": "ultrafast", "crf": "21"})
        self.video.time_base = self.video.codec_context.time_base = TICK
        self.durations: dict[int, int] = {}
        self.started = False
        self.sound = self._sound_packets(sound_source) if sound_source else iter(())

    def write(self, rgb: np.ndarray, timing: Frame) -> None:
        import av

        # The common H.264 profiles need even sides.
        even: np.ndarray = cv2.copyMakeBorder(
            rgb, 0, rgb.shape[0] % 2, 0, rgb.shape[1] % 2, cv2.BORDER_REPLICATE
        )
        if not self.started:
            self.video.height, self.video.width = even.shape[:2]
            codec = self.video.codec_context
            codec.framerate, codec.sample_aspect_ratio = 1 / timing.duration, timing.pixel_shape
            # Untagged, players would take HD video for BT.709, and shift its colours.
            codec.colorspace, codec.color_range = 6, 1
            self.started = True
        frame = av.VideoFrame.from_ndarray(even, "rgb24")
        frame.pts, frame.time_base = round(timing.time / TICK), TICK
        self.durations[frame.pts] = round(timing.duration / TICK)
        self._mux(self.video.encode(frame))
        for packet in self.sound:
            self.container.mux(packet)
            if packet.pts is not None and packet.pts * packet.time_base > timing.time:
                break

    def finish(self) -> None:
        self._mux(self.video.encode())
        self.container.mux(list(self.sound))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self.durations.pop(packet.pts)
            self.container.mux(packet)

    def _sound_packets(self, source: Any) -> Iterator[Any]:
        if not source.streams.audio:
            return iter(())
        track = source.streams.audio[0]
        if track.codec_context.name in MP4_SOUND:
            return _copied(source, track, self.container.add_stream_from_template(track))
        return _encoded(source, track, self.container.add_stream("aac", 48000))


def _copied(source: Any, track: Any, copy: Any) -> Iterator[Any]:
    for packet in source.demux(track):
        if packet.size:
            packet.stream = copy
            yield packet


def _encoded(source: Any, track: Any, aac: Any) -> Iterator[Any]:
    for frame in source.decode(track):
        yield from aac.encode(frame)
    yield from aac.encode()


@contextmanager
def write_video(path: Path, sound_from: Path | None) -> Iterator[VideoWriter]:
    require("av", "video")
    import av

    source = _open(sound_from) if sound_from else None
    try:
        with atomic(path) as temporary, av.open(str(temporary.absolute()), "w", "mp4") as container:
            writer = VideoWriter(container, source)
            yield writer
            writer.finish()
    finally:
        if source:
            source.close()
