"""Which mask belongs to which photo: the two share the part of their paths that varies."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from braidseg.data.names import FolderNames, fold, split_named, tokens

Tokens = tuple[str, ...]
Tag = tuple[Tokens, Tokens]  # what a mask's name has before and after its photo's

CONSTANT = 0.8  # a word in this share of a folder's names does not tell its photos apart
LEAST_VOTES = 3


@dataclass(frozen=True)
class Match:
    mask: Path
    photos: list[Path]  # several, if they fit equally well
    source: tuple[Tokens, Tag]  # the same for all masks of one kind: own folders, and a tag


class _Option(NamedTuple):
    tag: Tag
    is_whole: bool  # the photo's whole name is in the mask's
    length: int
    photos: list[Path]


class Pairing:
    """For relative paths. A folder that both sides have, such as a scene's, is a place."""

    def __init__(self, photos: list[Path], masks: list[Path]) -> None:
        self.masks = masks
        self.names = FolderNames([*photos, *masks])
        self.folders = {
            parts: (self.names.split(path), *self.names.kinds(path))
            for parts, path in {path.parts[:-1]: path for path in (*photos, *masks)}.items()
        }
        self.shared = set.intersection(
            *(
                {f for path in side for f in self.folders[path.parts[:-1]]}
                for side in (photos, masks)
            )
        ) - {""}
        self.by_whole = self._index({photo: tokens(photo.stem) for photo in photos})
        sources = defaultdict(list)
        for photo in photos:
            sources[self.own_folders(photo)].append(photo)
        self.by_core = self._index({p: c for files in sources.values() for p, c in _cores(files)})
        self.core_words = {token for core in self.by_core for token in core}
        self.lengths = {len(name) for name in self.by_whole}, {len(core) for core in self.by_core}

    def own_folders(self, path: Path) -> Tokens:
        """Those that tell its kind, such as `images` or `expert`."""
        return tuple(f for f in self.folders[path.parts[:-1]][1:] if f not in self.shared)

    def matches(self) -> list[Match]:
        sources = defaultdict(list)
        for mask in self.masks:
            sources[self.own_folders(mask)].append(mask)
        by_name = [match for masks in sources.values() for match in self._match_all(masks)]
        return by_name or list(self._by_place())

    def _by_place(self) -> Iterator[Match]:
        """Where each photo has a folder to itself, its masks there may have any names."""
        photos: dict[Tokens, list[Path]] = defaultdict(list)
        for places in self.by_whole.values():
            for place, found in places.items():
                photos[place] += found
        if len(photos) > 1 and all(len(found) == 1 for found in photos.values()):
            for mask in self.masks:
                if own := photos.get(self._place(mask)):
                    yield Match(mask, own, (self.own_folders(mask), ((), ())))

    def _match_all(self, masks: list[Path]) -> Iterator[Match]:
        """A name may fit in several ways. The way that fits the most masks is the true one."""
        options = {mask: list(self._holding_whole(mask)) for mask in masks}
        if 2 * sum(map(bool, options.values())) < len(masks):
            options = {mask: [*options[mask], *self._holding_core(mask)] for mask in masks}
        votes = Counter(tag for found in options.values() for tag in {o.tag for o in found})
        for mask, found in options.items():
            if not found:
                continue
            best = max(
                found, key=lambda option: (votes[option.tag], option.is_whole, option.length)
            )
            # `a_mask_1` is a further mask of `a`, unless photos too have names that long.
            is_further = best.is_whole and best.length + 1 not in self.lengths[0]
            tag = unnumbered(best.tag) if is_further and votes[unnumbered(best.tag)] else best.tag
            is_plain = best.is_whole and not any(map(str.isdigit, sum(tag, ())))
            if is_plain or votes[best.tag] >= min(LEAST_VOTES, len(masks) * 0.6):
                yield Match(mask, _closest(mask, best.photos), (self.own_folders(mask), best.tag))

    def _holding_whole(self, mask: Path) -> Iterator[_Option]:
        name = tokens(mask.stem)
        if photos := self._find(self.by_whole, name, mask):
            yield _Option(((), ()), True, len(name), photos)
            return
        for start, end in _runs(len(name), self.lengths[0]):
            if photos := self._find(self.by_whole, name[start:end], mask):
                yield _Option((name[:start], name[end:]), True, end - start, photos)

    def _holding_core(self, mask: Path) -> Iterator[_Option]:
        name = tuple(map(_unpadded, tokens(mask.stem)))
        places = [i for i, t in enumerate(name) if t.isdigit() or t in self.core_words]
        for start, end in _runs(len(places), self.lengths[1]):
            kept = places[start:end]
            if photos := self._find(self.by_core, tuple(name[i] for i in kept), mask):
                first = kept[0] if kept else 0
                after = tuple(t for i, t in enumerate(name) if i >= first and i not in kept)
                yield _Option((name[:first], after), False, end - start, photos)

    def _place(self, path: Path) -> Tokens:
        return tuple(dict.fromkeys(f for f in self.folders[path.parts[:-1]] if f in self.shared))

    def _index(self, keys: dict[Path, Tokens]) -> dict[Tokens, dict[Tokens, list[Path]]]:
        index: dict[Tokens, dict[Tokens, list[Path]]] = {}
        for photo, key in keys.items():
            index.setdefault(key, {}).setdefault(self._place(photo), []).append(photo)
        return index

    def _find(
        self, index: dict[Tokens, dict[Tokens, list[Path]]], key: Tokens, mask: Path
    ) -> list[Path]:
        """The photos in the mask's own place, or else in one that does not contradict it."""
        if not (places := index.get(key)):
            return []
        place = self._place(mask)
        return places.get(place) or [
            photo
            for other, photos in places.items()
            if set(other) <= set(place) or set(place) <= set(other)
            for photo in photos
        ]


def unnumbered(tag: Tag) -> Tag:
    before, after = tag
    return before, after[:-1] if after and after[-1].isdigit() else after


def _cores(photos: list[Path]) -> Iterator[tuple[Path, Tokens]]:
    """Each name without the words that all have, and the numbers that all begin or end with."""
    names = [tuple(map(_unpadded, tokens(photo.stem))) for photo in photos]
    uses = Counter(token for name in names for token in set(name) if not token.isdigit())
    constant = {word for word, n in uses.items() if n > CONSTANT * len(names) or split_named(word)}
    cores = [tuple(token for token in name if token not in constant) for name in names]
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        while all(len(core) > 1 and core[end] == cores[0][end] for core in cores):
            cores = [core[rest] for core in cores]
    return zip(photos, cores, strict=True)


def _unpadded(token: str) -> str:
    return token.lstrip("0") or "0" if token.isdigit() else token


def _runs(count: int, lengths: set[int]) -> Iterator[tuple[int, int]]:
    return ((start, start + n) for n in sorted(lengths) for start in range(count - n + 1))


def _closest(mask: Path, photos: list[Path]) -> list[Path]:
    """Of photos that fit by name, those whose paths have the most in common with the mask's."""
    if len(photos) == 1:
        return photos

    def parts(path: Path) -> Counter[str]:
        return Counter([fold(path.stem), *tokens(" ".join(path.with_suffix("").parts))])

    own = parts(mask)
    shared = [(own & parts(photo)).total() for photo in photos]
    return [photo for photo, count in zip(photos, shared, strict=True) if count == max(shared)]
