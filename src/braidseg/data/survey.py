"""Reads every image and mask once, and remembers what it saw until a file changes."""

import math
import threading
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from braidseg.data.likeness import DECODED_SIDE, thumbnail
from braidseg.data.listing import MaskFile, MaskSource, Sample
from braidseg.data.masks import count_values
from braidseg.data.memo import remembered, stamp
from braidseg.data.problems import Problem
from braidseg.data.shapes import lengths, object_box, solid_values
from braidseg.depth import PhotoRange, levels_used
from braidseg.errors import FileError, UserError
from braidseg.files import file_hash, json_hash
from braidseg.media.images import read_raster, read_size

MAX_VALUES = 4096  # in one mask; more is a photo
LARGE = 30_000_000  # pixels; such images are read one at a time, to bound memory
_one_at_a_time = threading.Lock()


@dataclass
class Facts:
    """What one sample's files hold."""

    stamp: str = ""
    errors: list[Problem] = field(default_factory=list)

    image_hash: str = ""
    size: tuple[int, int] = (0, 0)
    thumbnail: str = ""
    levels: PhotoRange | None = None  # of a photo with more than 8 bits
    unused: str = ""  # bands or pages that are not read

    mask_hash: str = ""
    values: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    solid: list[int] = field(default_factory=list)
    colours: list[int] | None = None  # in a palette file, the colour of each of `values`
    cut_out: bool = False
    box: list[float] | None = None  # around the labelled objects

    def meanings(self, by_colour: bool) -> list[int]:
        return self.colours if by_colour and self.colours else self.values

    def histogram(self, by_colour: bool) -> dict[int, int]:
        histogram: dict[int, int] = {}
        for value, count in zip(self.meanings(by_colour), self.counts, strict=True):
            histogram[value] = histogram.get(value, 0) + count
        return histogram

    def solid_values(self, by_colour: bool) -> set[int]:
        pairs = zip(self.values, self.meanings(by_colour), strict=True)
        return {meaning for value, meaning in pairs if value in self.solid}


def files_of(sample: Sample) -> tuple[Path, ...]:
    return (sample.image, *(sample.mask.paths if sample.mask else ()))


def survey(root: Path, samples: list[Sample]) -> dict[Sample, Facts]:
    stamps = {sample: stamp(files_of(sample)) for sample in samples}
    keys = {sample: json_hash([sample.name, stamps[sample], _recipe(sample)]) for sample in samples}
    # Errors are looked at again: they name paths as the user typed them, and may have passed.
    found = remembered("Checking", root, keys, _examine, lambda facts: not facts["errors"])
    return {sample: Facts(**found[sample] | {"stamp": stamps[sample]}) for sample in samples}


def _recipe(sample: Sample) -> str:
    """A drawn mask also depends on the class list, which its fields hold."""
    if sample.mask is None or isinstance(sample.mask, MaskFile):
        return ""
    return repr([v for v in vars(sample.mask).values() if not isinstance(v, Path)])


def _examine(sample: Sample) -> dict[str, Any]:
    facts = Facts()
    try:
        with _one_at_a_time if math.prod(read_size(sample.image)) > LARGE else nullcontext():
            _examine_image(sample.image, facts)
            if sample.mask:
                _examine_mask(sample.mask, sample.image, facts)
    except UserError as error:
        facts.errors.append(Problem.of(error))
    return vars(facts)


def _examine_image(path: Path, facts: Facts) -> None:
    raster = read_raster(path, DECODED_SIDE)  # still reads every byte of a JPEG
    facts.size, facts.unused, facts.image_hash = raster.size, raster.unused, file_hash(path)
    facts.levels, facts.thumbnail = levels_used(raster.pixels), thumbnail(raster.rgb())


def _examine_mask(source: MaskSource, image: Path, facts: Facts) -> None:
    mask, path = source.read(), source.paths[0]
    height, width = mask.values.shape
    if (height, width) != facts.size:
        what = f"is {width}x{height}, but its image {image} is {facts.size[1]}x{facts.size[0]}"
        raise FileError(path, what, "Make them the same size.")
    histogram = count_values(mask.values)
    if len(histogram) > MAX_VALUES:
        raise FileError(
            path,
            f"holds {len(histogram)} values: it looks like a photo, not a mask",
            "Name the right folders with data.images and data.masks.",
        )
    facts.mask_hash, facts.cut_out = source.fingerprint(), bool(mask.cut_out)
    facts.values, facts.counts = list(histogram), list(histogram.values())
    facts.lengths, facts.solid = list(lengths(mask.values).values()), solid_values(mask.values)
    facts.box = object_box(mask.values, max(histogram, key=histogram.__getitem__))
    if mask.palette is not None:
        facts.colours = mask.palette[facts.values].tolist()
