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
from typing import Any

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from braidseg.depth import levels_used, lies_outside
from braidseg.errors import UserError, first_line, say, shortlist, suggest
from braidseg.inference.loading import load_segmenter
from braidseg.inference.matte import blur, soft_alpha
from braidseg.inference.outputs import COPIES, PICTURES, Input, find_inputs
from braidseg.inference.prelabels import FORMATS, PreLabels
from braidseg.inference.results import Results
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.summary import Summary
from braidseg.inference.upsample import confidence
from braidseg.media.images import read_raster
from braidseg.media.overlay import overlay
from braidseg.media.video import Frame, LostFrames, camera_frames, frame_count, read_frames
from braidseg.media.video_writer import VideoWriter, write_video
from braidseg.ownership import OutputFolder
from braidseg.scaling import size_of

OVERLAP_PIXELS = 16_000_000  # a larger photo is written before the next is read, to bound memory
PRELABEL_SECONDS = 1  # between the frames of a video that get shapes


@dataclass(frozen=True)
class Wanted:
    tile: bool = False
    smooth: bool = True
    matte: tuple[str, ...] = ()
    blur: tuple[str, ...] = ()
    labels: str | None = None

    def __post_init__(self) -> None:
        if self.tile and (self.matte or self.blur):
            raise UserError("--tile gives labels only. Leave it out to use --matte or --blur.")
        if self.labels not in (None, *FORMATS):
            raise UserError(
                f"--labels {self.labels} is no format. {suggest(str(self.labels), FORMATS)}"
            )

    @property
    def kinds(self) -> list[str]:
        kinds = [
            "masks",
            "overlays",
            *["mattes"] * bool(self.matte),
            *["blurred"] * bool(self.blur),
        ]
        return kinds + list(FORMATS[self.labels].kinds if self.labels else ())


def predict(
    model: Path, given: list[str], out: Path, wanted: Wanted, backend: str | None, trust_code: bool
) -> int:
    """Returns how many inputs failed. Each is reported as it comes."""
    with OutputFolder(out) as folder:
        inputs, results = find_inputs(given, out), Results(folder, wanted.kinds)
        results.check(inputs)
        prelabels = FORMATS[wanted.labels](results) if wanted.labels else None
        segmenter = load_segmenter(model, backend, trust_code)
        predictor = Predictor(segmenter, results, wanted, prelabels)
        folder.start()
        say(f"Running on {segmenter.backend.name} in {segmenter.backend.precision}")
        failures = predictor.run(inputs)
    say(f"Segmented {len(inputs) - failures} of {len(inputs)} into {out}")
    return failures


class Predictor:
    def __init__(
        self, segmenter: Segmenter, results: Results, wanted: Wanted, prelabels: PreLabels | None
    ) -> None:
        self.segmenter, self.results, self.wanted = segmenter, results, wanted
        self.labels, self.prelabels = segmenter.spec.labels, prelabels
        self.summary = Summary(results.folder, self.labels)
        self.matte_ids, self.blur_ids = self.labels.ids(wanted.matte), self.labels.ids(wanted.blur)
        self.failed: list[Input] = []
        self.blurred: dict[Input, set[int]] = {}  # the classes that were found to blur

    def run(self, inputs: list[Input]) -> int:
        try:
            self._photos([item for item in inputs if not item.is_video])
            for item in inputs:
                if item.is_video:
                    with self._reporting(item):
                        self._video(item)
        finally:  # Ctrl-C must not leave masks without their rows, or pictures without shapes
            self.summary.save()
            if self.prelabels:
                self.prelabels.save(self.labels)
        self.results.say_what_was_renamed()
        for class_id in self.blur_ids:
            if sharp := [
                item.name for item, found in self.blurred.items() if class_id not in found
            ]:
                name = self.labels.names[class_id]
                say(f"No {name} was found in {shortlist(sharp)}, so none is blurred there.")
        return len(self.failed)

    @contextmanager
    def _reporting(self, item: Input) -> Iterator[None]:
        """Whatever goes wrong with one input must not cost the others."""
        try:
            yield
        except Exception as error:
            self.failed.append(item)
            line = first_line(error)
            say(line if str(item) in line else f"{item} failed: {line}")

    def _segment(self, rgb: np.ndarray) -> Any:
        """Logits, or what `tiled` gives: the rest of the work is left to the writing thread."""
        return self.segmenter.tiled(rgb) if self.wanted.tile else self.segmenter.run(rgb)

    def _render(
        self, item: Input, rgb: np.ndarray, result: Any, frame: int = 0, is_prelabelled: bool = True
    ) -> dict[str, np.ndarray]:
        """Saves the mask, matte and shapes; returns the pictures, by the folder they belong in."""
        size, backend = size_of(rgb), self.segmenter.backend
        if self.wanted.tile:
            labels, sure = result
        else:
            labels, logits = backend.to_labels(result, size), backend.to_numpy(result)
            sure = confidence(logits)
        with self.results.write(item, "masks", frame) as temporary:
            self.labels.save_mask(labels, temporary)
        to_label = ""
        if self.prelabels and is_prelabelled:
            rows, columns = self.segmenter.spec.input_size.for_image(*size)
            finest = size if self.wanted.tile else (2 * rows, 2 * columns)
            self.prelabels.add(item, frame, rgb, labels, self.labels, finest)
            to_label = self.results.file(item, COPIES, frame)
        name = self.results.names[item]
        self.summary.add(name, frame if item.is_video else None, labels, sure, to_label)
        if self.matte_ids:
            alpha = cv2.convertScaleAbs(soft_alpha(rgb, logits, self.matte_ids), alpha=255)
            with self.results.write(item, "mattes", frame) as temporary:
                Image.fromarray(alpha).save(temporary, compress_level=3)
        pictures = {"overlays": overlay(rgb, labels, self.labels)}
        if self.blur_ids:
            found = [class_id for class_id in self.blur_ids if (labels == class_id).any()]
            self.blurred.setdefault(item, set()).update(found)
            mask = np.isin(np.arange(len(self.labels)), found)[labels]
            pictures["blurred"] = blur(rgb, mask, soft_alpha(rgb, logits, self.blur_ids))
        return pictures

    def _photos(self, inputs: list[Input]) -> None:
        photo_range = self.segmenter.spec.photo_range
        partly_read: list[str] = []
        outside: list[str] = []

        def decoded() -> Iterator[tuple[Input, np.ndarray]]:
            for item in tqdm(inputs, "Photos", disable=None if inputs else True):
                with self._reporting(item):
                    self.results.claim(item)
                    raster = read_raster(Path(str(item.source)))
                    if raster.unused:
                        partly_read.append(f"{item} {raster.unused}")
                    used = levels_used(raster.pixels)
                    if photo_range and used and lies_outside(used, photo_range):
                        outside.append(
                            "{} has the levels {:g} to {:g}, outside the model's {:g} to {:g}, so "
                            "it is segmented as a blank picture".format(item, *used, *photo_range)
                        )
                    rgb = raster.rgb(photo_range)
                    del raster
                    yield item, rgb

        def write(item: Input, rgb: np.ndarray, result: Any) -> None:
            with self._reporting(item):
                for kind, picture in self._render(item, rgb, result).items():
                    with self.results.write(item, kind) as temporary:
                        Image.fromarray(picture).save(temporary, quality=90)

        with _in_background() as submit:
            for item, rgb in _read_ahead(decoded()):
                with self._reporting(item):
                    job = submit(write, item, rgb, self._segment(rgb))
                    if rgb.size > 3 * OVERLAP_PIXELS:
                        job.result()
        for first, *others in filter(None, (partly_read, outside)):
            say(first + f", and {len(others)} more photos likewise" * bool(others) + ".")

    def _video(self, item: Input) -> None:
        self.results.claim(item)
        path = item.source if isinstance(item.source, Path) else None
        total = frame_count(path) if path else None
        count, began, loss = 0, time.perf_counter(), None
        last_period: int | None = None
        with ExitStack() as stack:
            frames = _read_ahead(read_frames(path)) if path else stack.enter_context(_camera(item))
            writers: dict[str, VideoWriter] = {}
            for kind in (kind for kind in self.wanted.kinds if kind in PICTURES):
                temporary = stack.enter_context(self.results.write(item, kind))
                writers[kind] = stack.enter_context(write_video(temporary, path))

            def write(index: int, frame: Frame, result: Any) -> None:
                nonlocal last_period
                period = frame.time // PRELABEL_SECONDS
                is_new, last_period = period != last_period, period
                for kind, picture in self._render(item, frame.rgb, result, index, is_new).items():
                    writers[kind].write(picture, frame)

            is_smooth = self.wanted.smooth and not self.wanted.tile
            segment = stack.enter_context(self.segmenter.video()) if is_smooth else self._segment
            submit = stack.enter_context(_in_background())
            try:
                for frame in tqdm(frames, item.name, total, unit="frame", disable=None):
                    submit(write, count, frame, segment(frame.rgb))
                    count += 1
            except LostFrames as error:
                loss = error  # raised once the results of the other frames are in place
            if not count:
                raise UserError(f"{item.name} gave no frames.")
        fps = count / (time.perf_counter() - began)
        say(f"{item.name}: {count} frames at {fps:.1f} FPS, files included")
        if writers["overlays"].drops_sound:
            say(f"{item}: its sound is in a codec that FFmpeg lacks, so the results are silent.")
        if self.blur_ids and writers["blurred"].keeps_sound:
            say(f"{item.name}: the blurred video keeps its sound, with any voices in it.")
        if loss:
            raise loss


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


def _read_ahead[T](items: Iterable[T]) -> Iterator[T]:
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
