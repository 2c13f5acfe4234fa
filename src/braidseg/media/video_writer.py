"""Writes frames to an MP4 file, with their timing and the sound of the video they came from."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from braidseg.errors import require
from braidseg.media.video import Frame, open_video, packets_of

TICK = Fraction(1, 90000)
MP4_SOUND = ("aac", "mp3", "mp3float", "ac3", "eac3", "alac")  # those that players expect there


class VideoWriter:
    """H.264 in MP4. Each frame keeps its own time, so variable rates stay with the sound."""

    def __init__(self, container: Any, sound_source: Any) -> None:
        self.container = container
        self.video = container.add_stream("libx264", options={"preset": "ultrafast", "crf": "21"})
        self.video.time_base = self.video.codec_context.time_base = TICK
        self.durations: dict[int, int] = {}
        self.started = False
        tracks = sound_source.streams.audio if sound_source else []
        # An iPhone records spatial sound, which FFmpeg cannot decode, beside an ordinary track.
        track = next((track for track in tracks if track.codec_context), None)
        self.keeps_sound, self.drops_sound = track is not None, bool(tracks) and track is None
        self.sound = _in_order(_sound(track, container)) if track else iter(())

    def write(self, rgb: np.ndarray, timing: Frame) -> None:
        import av

        # The common H.264 profiles need even sides.
        even: np.ndarray = cv2.copyMakeBorder(
            rgb, 0, rgb.shape[0] % 2, 0, rgb.shape[1] % 2, cv2.BORDER_REPLICATE
        )
        if not self.started:
            codec = self.video.codec_context
            codec.height, codec.width = even.shape[:2]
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


def _sound(track: Any, container: Any) -> Iterator[Any]:
    if _can_be_copied(track):
        return _copied(track, container.add_stream_from_template(track))
    return _encoded(track, container.add_stream("aac", 48000))


def _can_be_copied(track: Any) -> bool:
    """MP4 takes some codecs only at some rates, and FFmpeg says so only as it starts a file."""
    import av

    with suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(), "w", "mp4") as trial:
        trial.add_stream_from_template(track)
        trial.start_encoding()
        return track.codec_context.name in MP4_SOUND
    return False


def _copied(track: Any, copy: Any) -> Iterator[Any]:
    for packet in packets_of(track):
        packet.stream = copy
        yield packet


def _encoded(track: Any, aac: Any) -> Iterator[Any]:
    import av

    for packet in packets_of(track):
        with suppress(av.FFmpegError, ValueError):  # a damaged stretch is left silent
            for frame in packet.decode():
                yield from aac.encode(frame)
    yield from aac.encode()


def _in_order(packets: Iterator[Any]) -> Iterator[Any]:
    """MP4 refuses a packet whose time goes back, as in a damaged or joined file."""
    latest = None
    for packet in packets:
        if packet.dts is None or latest is None or packet.dts > latest:
            latest = latest if packet.dts is None else packet.dts
            yield packet


@contextmanager
def write_video(path: Path, sound_from: Path | None) -> Iterator[VideoWriter]:
    require("av", "video")
    import av

    with ExitStack() as stack:
        source = stack.enter_context(open_video(sound_from)) if sound_from else None
        writer = VideoWriter(stack.enter_context(av.open(str(path.absolute()), "w", "mp4")), source)
        yield writer
        writer.finish()
