"""Reads every image and mask once, and remembers what it saw until a file changes."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from braidseg.data.duplicates import thumbnail
from braidseg.data.listing import MaskFile, Sample
from braidseg.data.masks import count_values, solid_values
from braidseg.errors import UserError
from braidseg.files import cache_dir, file_hash, json_hash, write_text
from braidseg.images import open_image, to_rgb, upright_size

MAX_VALUES = 4096  # in one mask; more is a photo
CACHE_VERSION = 2  # raise it when the same files would give other facts


@dataclass
class Facts:
    """What one sample's files hold."""

    errors: list[str] = field(default_factory=list)
    image_hash: str = ""
    mask_hash: str = ""
    size: tuple[int, int] = (0, 0)
    thumbnail: str = ""
    values: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    solid: list[int] = field(default_factory=list)
    colours: list[int] | None = None  # in a palette file, the colour of each of `values`
    dim: bool = False  # a 16-bit photo that uses at most 12 of its bits

    def histogram(self, by_colour: bool) -> dict[int, int]:
        histogram: dict[int, int] = {}
        for value, count in zip(self._meanings(by_colour), self.counts, strict=True):
            histogram[value] = histogram.get(value, 0) + count
        return histogram

    def solid_values(self, by_colour: bool) -> set[int]:
        pairs = zip(self.values, self._meanings(by_colour), strict=True)
        return {meaning for value, meaning in pairs if value in self.solid}

    def _meanings(self, by_colour: bool) -> list[int]:
        return self.colours if by_colour and self.colours else self.values


def survey(root: Path, samples: list[Sample]) -> dict[Sample, Facts]:
    cache = cache_dir("surveys") / f"{json_hash([CACHE_VERSION, str(root.resolve())])}.json"
    known: dict[str, Facts] = {}
    with suppress(OSError, ValueError, TypeError):
        known = {key: Facts(**facts) for key, facts in json.loads(cache.read_bytes()).items()}
    keys = {sample: _stamp(sample) for sample in samples}
    # Errors are looked at again: they name paths as the user typed them, and may have passed.
    new = [sample for sample, key in keys.items() if key not in known or known[key].errors]
    if new:
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            results = pool.map(_examine, new)
            progress = tqdm(results, "Checking", len(new), leave=False, disable=None, delay=1)
            known |= {keys[sample]: facts for sample, facts in zip(new, progress, strict=True)}
        write_text(cache, json.dumps({key: vars(known[key]) for key in keys.values()}))
    return {sample: known[key] for sample, key in keys.items()}


def _stamp(sample: Sample) -> str:
    """Changes whenever the sample's files do."""
    parts: list[object] = [sample.name]
    for path in (sample.image, *([sample.mask.path] if sample.mask else [])):
        with suppress(OSError):  # `_examine` reports it
            stat = path.stat()
            parts.append([path.name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    if sample.mask and not isinstance(sample.mask, MaskFile):
        parts.append(sample.mask.fingerprint())  # drawn masks also depend on the class list
    return json_hash(parts)


def _examine(sample: Sample) -> Facts:
    facts = Facts()
    try:
        with open_image(sample.image) as image:
            size = upright_size(image)
            image.draft(None, (64, 64))  # still reads every byte of a JPEG
            rgb = to_rgb(image)
            facts.thumbnail = thumbnail(rgb)
            facts.dim = image.mode.startswith("I") and bool(rgb.max() < 16)
        facts.size, facts.image_hash = size, file_hash(sample.image)
    except UserError as error:
        facts.errors.append(str(error))
    if sample.mask is None:
        return facts
    try:
        mask = sample.mask.read()
    except UserError as error:
        facts.errors.append(str(error))
        return facts

    height, width = mask.values.shape
    if not facts.errors and (height, width) != facts.size:
        facts.errors.append(
            f"{sample.mask.path} is {width}x{height}, but its image {sample.image} is "
            f"{facts.size[1]}x{facts.size[0]}. Make them the same size."
        )
    histogram = count_values(mask.values)
    if len(histogram) > MAX_VALUES:
        facts.errors.append(
            f"{sample.mask.path} holds {len(histogram)} values: it looks like a photo, not a mask. "
            "Name the right folders with data.images and data.masks."
        )
        return facts
    facts.mask_hash = sample.mask.fingerprint()
    facts.values, facts.counts = list(histogram), list(histogram.values())
    facts.solid = solid_values(mask.values)
    if mask.palette is not None:
        facts.colours = mask.palette[facts.values].tolist()
    return facts
