"""Segments files and cameras into an output folder. Decoding, the network and encoding overlap."""

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from braidseg.errors import UserError, say
from braidseg.files import atomic
from braidseg.images import read_rgb
from braidseg.inference.matte import blur, soft_alpha
from braidseg.inference.outputs import Input, OutputFolder
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.smoothing import Smoother
from braidseg.inference.upsample import to_labels
from braidseg.inference.video import Frame, camera_frames, frame_count, read_frames, write_video
from braidseg.overlay import overlay
from braidseg.scaling import size_of

T = TypeVar("T")
OVERLAP_PIXELS = 16_000_000  # a larger photo is written before the next is read, to bound memory


@dataclass(frozen=True)
class Wanted:
    tile: bool = False
    smooth: bool = True
    matte: tuple[str, ...] = ()
    blur: tuple[str, ...] = ()


class Predictor:
    def __init__(self, segmenter: Segmenter, out: OutputFolder, wanted: Wanted) -> None:
        if wanted.tile and (wanted.matte or wanted.blur):
            raise UserError("--tile gives labels only. Leave it out to use --matte or --blur.")
        self.segmenter, self.out, self.wanted = segmenter, out, wanted
        self.labels = segmenter.spec.labels
        self.matte_ids, self.blur_ids = self.labels.ids(wanted.matte), self.labels.ids(wanted.blur)
        self.failures = 0

    def run(self, inputs: list[Input]) -> int:
        """Returns how many inputs could not be read. Each is reported as it comes."""
        self._photos([item for item in inputs if not item.is_video])
        for item in inputs:
            if item.is_video:
                try:
                    self._video(item)
                except UserError as error:
                    self._failed(error)
        return self.failures

    def _failed(self, error: UserError) -> None:
        self.failures += 1
        say(str(error))

    def _segment(self, rgb: np.ndarray, smooth: Smoother | None) -> np.ndarray:
        """Logits, or labels if tiling: the rest of the work is left to the writing thread."""
        if self.wanted.tile:
            return self.segmenter(rgb, tile=True)
        logits = self.segmenter.logits(rgb)
        return smooth(rgb, logits) if smooth else logits

    def _render(self, name: str, rgb: np.ndarray, result: np.ndarray) -> dict[str, np.ndarray]:
        """Saves the mask and the matte; returns the pictures, by the folder they belong in."""
        labels = result if self.wanted.tile else to_labels(result, size_of(rgb))
        mask_file = self.out.path / "masks" / f"{name}.png"
        self.labels.save_mask(labels, mask_file)
        self.out.record(mask_file)
        if self.matte_ids:
            alpha = soft_alpha(rgb, result, self.matte_ids)
            self._save(
                cv2.convertScaleAbs(alpha, alpha=255), f"mattes/{name}.png", compress_level=3
            )
        pictures = {"overlays": overlay(rgb, labels, self.labels)}
        if self.blur_ids:
            pictures["blurred"] = blur(rgb, soft_alpha(rgb, result, self.blur_ids))
        return pictures

    def _save(self, pixels: np.ndarray, relative: str, **options: Any) -> None:
        with atomic(self.out.path / relative) as temporary:
            Image.fromarray(pixels).save(temporary, **options)
        self.out.record(self.out.path / relative)

    def _photos(self, inputs: list[Input]) -> None:
        def decoded() -> Iterator[tuple[str, np.ndarray]]:
            for item in tqdm(inputs, "Photos", disable=None if inputs else True):
                try:
                    yield item.name, read_rgb(Path(str(item.source)))
                except UserError as error:
                    self._failed(error)

        def write(name: str, rgb: np.ndarray, result: np.ndarray) -> None:
            for kind, picture in self._render(name, rgb, result).items():
                self._save(picture, f"{kind}/{name}.jpg", quality=90)

        with _in_background() as submit:
            for name, rgb in _read_ahead(decoded()):
                job = submit(write, name, rgb, self._segment(rgb, None))
                if rgb.size > 3 * OVERLAP_PIXELS:
                    job.result()

    def _video(self, item: Input) -> None:
        path = item.source if isinstance(item.source, Path) else None
        total = frame_count(path) if path else None
        kinds = ["overlays", *["blurred"] * bool(self.blur_ids)]
        files = {kind: self.out.path / kind / f"{item.name}.mp4" for kind in kinds}
        smooth = Smoother() if self.wanted.smooth else None
        count, began = 0, time.perf_counter()
        with ExitStack() as stack:
            frames = _read_ahead(read_frames(path)) if path else stack.enter_context(_camera(item))
            writers = {k: stack.enter_context(write_video(file, path)) for k, file in files.items()}

            def write(index: int, frame: Frame, result: np.ndarray) -> None:
                for kind, picture in self._render(
                    f"{item.name}/{index:06}", frame.rgb, result
                ).items():
                    writers[kind].write(picture, frame)

            submit = stack.enter_context(_in_background())
            for frame in tqdm(frames, item.name, total, unit="frame", disable=None):
                submit(write, count, frame, self._segment(frame.rgb, smooth))
                count += 1
            if not count:
                raise UserError(f"{item.name} gave no frames.")
        for file in files.values():
            self.out.record(file)
        # An earlier, longer video of the same name would leave its last frames behind.
        for kind in ("masks", "mattes"):
            extra = count
            while (stale := self.out.path / kind / item.name / f"{extra:06}.png").exists():
                stale.unlink()
                extra += 1
        fps = count / (time.perf_counter() - began)
        say(f"{item.name}: {count} frames at {fps:.1f} FPS, files included")


@contextmanager
def _camera(item: Input) -> Iterator[Iterator[Frame]]:
    camera = cv2.VideoCapture(int(str(item.source)))
    if not camera.isOpened():
        raise UserError(f"Camera {item.source} cannot be opened. Is it connected, and free?")
    say("Recording. Ctrl-C ends it.")
    stop = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda *_: stop.set())
    try:
        with closing(camera_frames(camera, stop)) as frames:  # type: ignore[type-var]
            yield frames
    finally:
        signal.signal(signal.SIGINT, previous)


def _read_ahead(items: Iterable[T]) -> Iterator[T]:
    """Computes the next item in another thread while the caller works on this one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, iterator, None)
            yield item


@contextmanager
def _in_background() -> Iterator[Callable[..., Future[None]]]:
    """Runs jobs in order in another thread, never more than two behind."""
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as worker:

        def submit(job: Callable[..., None], *arguments: Any) -> Future[None]:
            if len(pending) > 1:
                pending.popleft().result()
            pending.append(worker.submit(job, *arguments))
            return pending[-1]

        yield submit
        for job in pending:
            job.result()
