"""Takes over the results that version 0.1 wrote.

Its ledger has each file's size and time, and not which input it came from.
"""

import ast
import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from braidseg.depth import FULL_RANGE
from braidseg.errors import UserError
from braidseg.files import PARTIAL
from braidseg.inference.outputs import MAPS, PICTURES, Input
from braidseg.media.images import read_raster, read_rgb
from braidseg.media.overlay import LEGEND_GREY, blend
from braidseg.media.video import read_frames
from braidseg.ownership import OLD_PREDICT_LEDGER, OutputFolder

UNKNOWN_INPUT = "unknown"
BLOCK = 16  # pixels that JPEG and H.264 compress together
ROUNDING_ERROR, VIDEO_ERROR = 2, 8  # grey levels: of a pixel, and of a block's mean


def adopt_old_results(folder: OutputFolder) -> None:
    ledger = folder.path / OLD_PREDICT_LEDGER
    if not ledger.exists():
        return
    written = {}
    for line in ledger.read_text("ascii", "replace").splitlines():
        with suppress(SyntaxError, TypeError, ValueError):  # a line that a kill cut short
            name, size, time = ast.literal_eval(line)
            if (folder.path / name).is_file():
                written[name] = size, time
    now = {name: (folder.path / name).stat() for name in written}
    # If no file has its time, the folder was copied, and only sizes can tell.
    is_copy = all(now[name].st_mtime_ns != time for name, (_, time) in written.items())
    untouched = {
        name: now[name].st_size == size and (is_copy or now[name].st_mtime_ns == time)
        for name, (size, time) in written.items()
    }
    folder.adopt(untouched, UNKNOWN_INPUT)
    for kind in (*MAPS, *PICTURES):
        for partial in (folder.path / kind).rglob(f"{PARTIAL}*"):
            if partial.name.removeprefix(PARTIAL).partition("-")[0].isdigit():
                partial.unlink(missing_ok=True)
    ledger.unlink(missing_ok=True)


def came_from(item: Input, out: Path) -> bool:
    """Whether the masks of this name, painted over the input, give the overlay of this name."""
    if not isinstance(item.source, Path):
        return False
    pairs = zip(
        _pictures(item, item.source),
        _pictures(item, out / item.file("overlays", item.name)),
        strict=True,
    )
    try:
        return all(
            _is_overlay(stored, rgb, out / item.file("masks", item.name, frame), item.is_video)
            for frame, (rgb, stored) in enumerate(pairs)
        )
    except (UserError, ValueError):
        return False


def _pictures(item: Input, path: Path) -> Iterator[np.ndarray]:
    if item.is_video:
        yield from (frame.rgb for frame in read_frames(path))
    else:
        yield read_rgb(path, photo_range=FULL_RANGE)


def _is_overlay(stored: np.ndarray, rgb: np.ndarray, mask: Path, is_video: bool) -> bool:
    raster = read_raster(mask)
    labels, palette = raster.pixels, raster.palette
    if palette is None:
        return False
    height, width = rgb.shape[:2]
    if labels.shape != (height, width) or len(stored) < height or stored.shape[1] < width:
        return False
    painted = blend(rgb, labels, palette)
    if not is_video:  # compressed alike, they match so closely that near twins can be told apart
        Image.fromarray(painted).save(buffer := io.BytesIO(), "JPEG", quality=90)
        painted = np.array(Image.open(buffer))
    expected, found = (
        cv2.cvtColor(picture[:height, :width], cv2.COLOR_RGB2GRAY).astype(np.float32)
        for picture in (painted, stored)
    )
    # The legend covers up to half of the picture, and leaves its own left edge blank.
    is_blank = np.abs(found[:, :3].mean(1) - LEGEND_GREY) < 2 * VIDEO_ERROR
    legend = min(height // 2, int(np.cumprod(is_blank[::-1]).sum()))
    error = (expected - found)[: max(1, height - legend - (BLOCK + 4) * bool(legend))]
    if is_video:
        return bool(np.abs(cv2.blur(error, (BLOCK, BLOCK))).max() <= VIDEO_ERROR)
    return bool(np.abs(error).max() <= ROUNDING_ERROR)
