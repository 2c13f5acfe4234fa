"""Which pictures belong together, so that one would give the other away across a split."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from braidseg.data.copies import Link, links_by_key
from braidseg.data.likeness import Pictures
from braidseg.data.names import fold

PAIRS_TRIED = 24  # of neighbouring tiles
PICTURES_TRIED = 400
LEAST_FRAMES = 4
NEAR, NEAR_SHARE = 0.45, 0.33  # two views of a scene: their distance, and its share of the usual
ONE_SCENE = 0.25
CUT = 3  # times the change from frame to frame before and after
SEAM = 2  # the same, for frames whose names also change in an earlier number
PURITY = 0.9
LEAST_SCENES, LEAST_WORDS = 3, 5  # a few words are more often cameras or categories than scenes
HASH = re.compile(r"[0-9a-f]{8,}")
UUID = re.compile(r"([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

Name = tuple[str, ...]  # a folder, then the pieces of a stem


@dataclass(frozen=True)
class Level:
    """One reason to keep pictures together."""

    reason: str
    links: list[Link]
    sure: bool  # the contents show it, and not only the names
    series: list[list[int]] = field(default_factory=list)  # in order, if one can be cut
    are_tiles: bool = False


def levels(names: Sequence[str], pictures: Pictures, trust_names: bool) -> list[Level]:
    """From the widest reason to the narrowest. `names` are paths without their extension."""
    pieces = _parted(_without_hashes([_pieces(name) for name in names]))
    shuffled = np.random.default_rng(0).permutation(len(names)).tolist()
    usual = float(np.median(pictures.distance(shuffled[1:], shuffled[:-1])))
    # Where all show one scene, as from a fixed camera, being near says nothing.
    near = min(NEAR, NEAR_SHARE * usual) if usual > ONE_SCENE else 0
    found = [
        *(_by_name(pieces, pictures) if trust_names else ()),
        Level("likeness", pictures.near_pairs(near), sure=False),
        _tiles(pieces, pictures),
        _clips(pieces, pictures, usual, near),
    ]
    return [level for level in found if level.links]


def _pieces(name: str) -> Name:
    folder, _, stem = fold(name).partition(".rf.")[0].rpartition("/")
    return (folder, *re.split(r"[\s._()-]+", UUID.sub(r"\1", stem)))


def _without_hashes(names: list[Name]) -> list[Name]:
    """Tools give each upload a random tag, which hides the order of the names."""
    tags = {(i, piece) for name in names for i, piece in enumerate(name) if HASH.fullmatch(piece)}
    counts = Counter(place for place, piece in tags if place and not piece.isdigit())
    places = {place for place, count in counts.items() if 2 * count > len(names)}
    kept = (
        tuple(piece for i, piece in enumerate(name) if i not in places or (i, piece) not in tags)
        for name in names
    )
    return [short if len(short) > 1 else name for short, name in zip(kept, names, strict=True)]


def _parted(names: list[Name]) -> list[Name]:
    """`image3patch07` is two pieces. Random letters are not, since their form does not recur."""
    forms = {piece: re.sub(r"\d+", "#", piece) for name in names for piece in name[1:]}
    uses = Counter(forms.values())
    parts = {
        piece: re.split(r"(?<=\d)(?=\D+\d)", piece) if uses[form] >= LEAST_FRAMES else [piece]
        for piece, form in forms.items()
    }
    return [(name[0], *(part for piece in name[1:] for part in parts[piece])) for name in names]


def _numbered(name: Name) -> list[int]:
    """The places of the pieces that hold a number."""
    return [place for place, piece in enumerate(name) if place and re.search(r"\d", piece)]


def _in_order(pieces: Sequence[Name], keys: Sequence[object]) -> list[list[int]]:
    """The pictures of each key, with their numbers rising."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)

    def numbers(index: int) -> list[int]:
        return [int(n[:30]) for n in re.findall(r"\d+", " ".join(pieces[index][1:]))]

    return [sorted(group, key=numbers) for group in members.values() if len(group) > 1]


def _by_name(pieces: list[Name], pictures: Pictures) -> Iterator[Level]:
    """Folders at each depth, then what comes before a name's first, second or third number."""
    folders = [tuple(name[0].split("/")) for name in pieces]
    choices = []
    for depth in range(max(map(len, folders))):
        paths = [folder[: depth + 1] for folder in folders]
        words = {re.sub(r"\d+", "#", "/".join(path)) for path in set(paths)}
        are_numbered = len(words) < len(set(paths))
        choices.append(("folder", paths, LEAST_SCENES if are_numbered else LEAST_WORDS))
    for count in range(3):
        cuts = (_numbered(name)[count : count + 1] for name in pieces)
        starts = [name[: cut[0]] if cut else name for name, cut in zip(pieces, cuts, strict=True)]
        choices.append(("the start of their names", starts, LEAST_SCENES if count else LEAST_WORDS))
    known = 1
    for reason, keys, least in choices:
        if (groups := len(set(keys))) > known:
            known = groups
            sure = _keys_show(keys, pictures) or _are_grids(keys, pieces)
            if sure or groups >= least:
                yield Level(reason, list(links_by_key(keys)), sure)


def _keys_show(keys: Sequence[object], pictures: Pictures) -> bool:
    """Whether a picture's tones and colours nearly always point to another with its key."""
    tried = np.random.default_rng(0).permutation(len(keys))[:PICTURES_TRIED]
    planes = (pictures.greys[tried], *np.moveaxis(pictures.colours[tried], 3, 0))
    tones = np.hstack([np.percentile(plane, (10, 50, 90), (1, 2)).T for plane in planes])
    tones /= tones.std(0) + 1
    distances = np.abs(tones[:, None] - tones).sum(2)
    np.fill_diagonal(distances, np.inf)
    same = [
        keys[one] == keys[other]
        for one, other in zip(tried, tried[distances.argmin(1)], strict=True)
    ]
    by_chance = sum((keys.count(key) / len(keys)) ** 2 for key in {keys[i] for i in tried[:20]})
    return len(keys) >= 8 and np.mean(same) >= max(PURITY, (1 + by_chance) / 2)


def _are_grids(keys: Sequence[Name], pieces: Sequence[Name]) -> bool:
    """Whether what follows each key is a row and a column."""
    cells = defaultdict(set)
    for key, name in zip(keys, pieces, strict=True):
        cells[key].add(tuple(name[place] for place in _numbered(name) if place >= len(key)))
    return all(
        {len(cell) for cell in grid} == {2}
        and min(rows := len({y for y, _ in grid}), columns := len({x for _, x in grid})) > 1
        and len(grid) > 0.75 * rows * columns
        for grid in cells.values()
    )


def _without_numbers(name: Name, which: Sequence[int]) -> Name:
    """`which` counts from the end: -1 is the last piece with a number."""
    places = _numbered(name)
    blanked = {places[index] for index in which if -index <= len(places)}
    return tuple(re.sub(r"\d+(?=\D*$)", "#", p) if i in blanked else p for i, p in enumerate(name))


def _tiles(pieces: list[Name], pictures: Pictures) -> Level:
    """Pictures whose names differ only in numbers along which neighbours overlap or touch."""
    axes = []
    for axis in (-1, -2, -3):
        lines = _in_order(pieces, [_without_numbers(name, [axis]) for name in pieces])
        pairs = [pair for line in lines for pair in pairwise(line)]
        tried = [pairs[i] for i in np.random.default_rng(0).permutation(len(pairs))[:PAIRS_TRIED]]
        if len(tried) < 3:
            continue
        these, those = map(list, zip(*tried, strict=True))
        # Plain sky shows neither, so a share of the pairs is enough.
        touching = pictures.touches(these, those).sum() > max(2, 0.3 * len(tried))
        if touching or pictures.overlaps(these, those).diagonal().mean() > 0.3:
            axes.append(axis)
    series = _in_order(pieces, [_without_numbers(name, axes) for name in pieces]) if axes else []
    links = [pair for line in series for pair in pairwise(line)]
    return Level("tiles", links, True, series, are_tiles=True)


def _clips(pieces: list[Name], pictures: Pictures, usual: float, near: float) -> Level:
    """Numbered pictures that are more like the next one than like any other, up to a cut."""
    series = _in_order(pieces, [_without_numbers(name, [-1]) for name in pieces])
    if 2 * sum(len(line) for line in series if len(line) >= LEAST_FRAMES) < len(pieces):
        # Names such as times of day change in several numbers from one frame to the next.
        series = _in_order(pieces, [_form(name) for name in pieces])
    clips: list[list[int]] = []
    for line in series:
        steps = pictures.distance(line[:-1], line[1:])
        joined = steps < near
        by_chance = np.clip(1 - 1.5 / len(line) ** 0.5, 0.6, 0.8)
        if len(line) >= LEAST_FRAMES and np.median(steps) < by_chance * usual:
            around = np.pad(steps, 1)
            joined = (steps < 0.8 * usual) | (steps < CUT * np.maximum(around[:-2], around[2:]))
        clips += [clip.tolist() for clip in np.split(line, np.flatnonzero(~joined) + 1)]
    clips = _stitched(clips, pieces, pictures, usual)
    return Level("clip", [pair for clip in clips for pair in pairwise(clip)], True, clips)


def _form(name: Name) -> tuple[str, str]:
    return name[0], re.sub(r"\d+", "#", " ".join(name[1:]))


def _stitched(
    clips: list[list[int]], pieces: list[Name], pictures: Pictures, usual: float
) -> list[list[int]]:
    """A clip goes on where only its name jumps, as from one minute to the next."""
    lines = _in_order(pieces, [_form(name) for name in pieces])
    before = {later: earlier for line in lines for earlier, later in pairwise(line)}
    starting = {clip[0]: clip for clip in clips}
    ending: dict[int, list[int]] = {}
    for line in lines:
        for clip in (starting[index] for index in line if index in starting):
            if earlier := ending.get(before.get(clip[0], -1)):
                frames = [*earlier[-LEAST_FRAMES:], *clip[:LEAST_FRAMES]]
                steps = pictures.distance(frames[:-1], frames[1:]).tolist()
                seam = steps.pop(frames.index(clip[0]) - 1)
                if seam < min(0.8 * usual, SEAM * max(steps, default=0)):
                    clip = ending.pop(earlier[-1]) + clip
            ending[clip[-1]] = clip
    return list(ending.values())
