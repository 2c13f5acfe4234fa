"""Frames from a video file or a camera, upright and with their timing."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from braidseg.errors import UserError, first_line, require
from braidseg.media.hdr import ToRgb
from braidseg.media.video_damage import missing_frames

VIDEO_SUFFIXES = {
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv"),
    *(".mts", ".m2ts", ".ts", ".3gp", ".flv", ".ogv", ".mxf"),
}


class LostFrames(UserError):
    """Raised after the last frame of a damaged video: those that came are good to use."""


@dataclass(frozen=True)
class Frame:
    rgb: np.ndarray
    time: Fraction  # seconds
    duration: Fraction
    pixel_shape: Fraction = Fraction(1)  # width over height; camcorders do not use squares


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def open_video(path: Path) -> Any:
    require("av", "video")
    import av

    # A playlist under a video's name must not make FFmpeg fetch anything.
    options = {"protocol_whitelist": "file"}
    return av.open(str(path.absolute()), options=options)


def packets_of(stream: Any) -> Iterator[Any]:
    """As far as the file can be read. `missing_frames` tells what that leaves out."""
    import av

    with suppress(av.FFmpegError, IndexError):
        yield from (packet for packet in stream.container.demux(stream) if packet.size)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    require("av", "video")
    import av

    try:
        yield
    except (av.FFmpegError, IndexError) as error:
        raise UserError(f"{path} cannot be read as a video: {first_line(error)}") from None


def frame_count(path: Path) -> int | None:
    with _reporting(path), open_video(path) as container:
        return container.streams.video[0].frames or None


def read_frames(path: Path) -> Iterator[Frame]:
    """Every frame that can be decoded. If some cannot, `LostFrames` follows the last."""
    with _reporting(path), open_video(path) as container:
        import av

        lost, damaged, count = missing_frames(lambda: open_video(path)), 0, 0
        stream, to_rgb = container.streams.video[0], ToRgb()
        if not stream.codec_context:
            raise UserError(f"{path} is in a codec that FFmpeg lacks. Convert it to H.264.")
        usual, end = 1 / Fraction(stream.guessed_rate or 25), None
        for packet in chain(packets_of(stream), [None]):  # None flushes the decoder
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                lost += 1
                continue
            for frame in frames:
                count, damaged = count + 1, damaged + frame.is_corrupt
                start = None if frame.pts is None else frame.pts * stream.time_base
                if start is None or (end is not None and start <= end[0]):
                    start = sum(end) if end else Fraction(0)
                end = start, (frame.duration or 0) * stream.time_base or usual
                turns, shape = round(frame.rotation / 90), Fraction(stream.sample_aspect_ratio or 1)
                upright = np.rot90(to_rgb(frame), turns)
                yield Frame(np.ascontiguousarray(upright), *end, 1 / shape if turns % 2 else shape)
    if not count:
        raise UserError(f"{path} holds no frame that can be decoded. Copy it again.")
    if lost or damaged:
        harm = f"about {lost} more are lost" if lost else f"{damaged} of them only in part"
        raise LostFrames(
            f"{path} is damaged or cut off: {count} frames were read, and {harm}. Copy it again."
        )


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
