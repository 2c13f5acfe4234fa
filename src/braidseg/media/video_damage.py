"""Tells frames that a damaged file has lost from pauses that a variable frame rate leaves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def missing_frames(open_container: Callable[[], Any]) -> int:
    """About how many frames should be in a file, and are not. Nothing is decoded.

    Times alone prove nothing: a picture may pause, or end before its sound. So they count only
    once the container is known to be broken.
    """
    import av

    with _ffmpeg_errors() as errors, open_container() as container:
        stream, kind = container.streams.video[0], container.format.name
        packets, times, is_broken = 0, [], False
        try:
            for packet in container.demux():
                is_broken |= packet.is_corrupt
                if packet.stream is stream and packet.size:
                    packets += 1
                    if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                        times.append(time)
        except av.FFmpegError:
            is_broken = True
        except IndexError:  # PyAV's answer to a stream that turns up midway
            pass
        is_broken |= any(source == kind for _, source, _ in errors)

        # These two list every frame, and an MP4's list already follows its edits.
        listed = len(stream.index_entries) if "mp4" in kind or kind == "avi" else 0
        if listed > packets:
            return listed - packets
        if kind == "avi":
            # The list is at the end. FFmpeg shortens the duration of a file that is cut off.
            end = stream.frames if stream.frames > (stream.duration or 0) or is_broken else 0
            return _steps_after(times, end)
        if not is_broken:
            return 0
        seconds = (container.duration or 0) / av.time_base
        end = (stream.start_time or 0) + (stream.duration or seconds / stream.time_base)
        return _steps_skipped(times) + _steps_after(times, end)


def _usual_step(times: list[int]) -> float:
    steps = np.diff(np.unique(times))
    return float(np.median(steps)) if len(steps) else np.inf


def _steps_skipped(times: list[int]) -> int:
    return int((np.diff(sorted(times)) / _usual_step(times) - 1).round().clip(0).sum())


def _steps_after(times: list[int], end: float) -> int:
    return max(0, round((end - max(times, default=end)) / _usual_step(times)) - 1)


@contextmanager
def _ffmpeg_errors() -> Iterator[list[tuple[int, str, str]]]:
    """A demuxer skips over damage, and says so only in its log."""
    from av import logging

    level, skips_repeats = logging.get_level(), logging.get_skip_repeated()
    logging.set_level(logging.ERROR)
    logging.set_skip_repeated(False)
    try:
        with logging.Capture(local=False) as errors:
            yield errors
    finally:
        logging.set_level(level)
        logging.set_skip_repeated(skips_repeats)
