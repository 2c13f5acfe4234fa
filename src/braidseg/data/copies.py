"""One picture twice: identical, re-encoded, resized, turned, or augmented by Roboflow."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from braidseg.data.likeness import COPY_DISTANCE, UPRIGHT, Pictures
from braidseg.data.listing import Sample
from braidseg.data.survey import Facts

Link = tuple[int, int]


class Look(NamedTuple):
    """What a picture is known by."""

    origin: str  # the photo that Roboflow made it from, or else its hash
    image_hash: str
    thumbnail: str
    box: list[float] | None

    @classmethod
    def of(cls, sample: Sample, facts: Facts) -> "Look":
        original, is_roboflow, _ = sample.image.name.partition(".rf.")
        origin = original if is_roboflow else facts.image_hash
        return cls(origin, facts.image_hash, facts.thumbnail, facts.box)


def links_by_key(keys: Sequence[object]) -> Iterator[Link]:
    """Joins the places of equal keys. None joins nothing."""
    first_with: dict[object, int] = {}
    for index, key in enumerate(keys):
        if key is not None and (first := first_with.setdefault(key, index)) != index:
            yield first, index


def copy_links(looks: Sequence[Look], pictures: Pictures) -> list[Link]:
    return [
        *links_by_key([look.origin for look in looks]),
        *links_by_key([look.image_hash for look in looks]),
        *_look_alike(looks, pictures, None),
    ]


def copies_among(candidates: Sequence[Look], originals: Sequence[Look]) -> dict[int, int]:
    """For each candidate that is a copy of one of the originals, which one."""
    if not candidates or not originals:
        return {}
    looks, count = [*originals, *candidates], len(originals)
    pictures = Pictures(look.thumbnail for look in looks)
    found = {copy - count: first for first, copy in _look_alike(looks, pictures, count)}
    known = {key: i for i, look in enumerate(originals) for key in (look.origin, look.image_hash)}
    for index, look in enumerate(candidates):
        if (original := known.get(look.image_hash, known.get(look.origin))) is not None:
            found[index] = original
    return found


def _look_alike(looks: Sequence[Look], pictures: Pictures, among: int | None) -> Iterator[Link]:
    pairs = [(*pair, UPRIGHT) for pair in pictures.near_pairs(COPY_DISTANCE, among)]
    neighbours = Counter(index for pair in pairs for index in pair[:2])
    for one, other, turn in pairs + pictures.turned_pairs(COPY_DISTANCE, among):
        if (box := looks[other].box) and _lie_apart(looks[one].box, turn.of_box(box)):
            continue
        in_crowd = max(neighbours[one], neighbours[other]) > 2
        if pictures.are_copies(one, other, in_crowd, turn):
            yield one, other


def _lie_apart(one: list[float] | None, other: list[float]) -> bool:
    """A fixed camera's objects may be too small for a thumbnail, but their labels show them."""
    if not one:
        return False
    return any(one[i] > other[i + 2] or other[i] > one[i + 2] for i in (0, 1))
