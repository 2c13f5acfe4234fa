"""When photos have masks of several kinds: a folder for each class, or a question to the user."""

import glob
from collections import defaultdict
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path

import numpy as np

from braidseg.data.classes import BACKGROUND, class_key, class_name, in_id_order
from braidseg.data.drawing import Layers, Parts, read_shape
from braidseg.data.layouts.pairing import Match, Tag, unnumbered
from braidseg.data.layouts.roles import chosen_files
from braidseg.data.listing import Folder, Listing, MaskFile, MaskSource
from braidseg.data.masks import count_values, read_mask
from braidseg.data.names import fold
from braidseg.data.shapes import solid_values
from braidseg.errors import shortlist

PHOTOS_TRIED = 8
MOST_OVERLAP = 0.5  # of the smaller shape; a second labeller, or a field of view, has more


@dataclass
class Rivals(Exception):
    """Several sets of masks, and untried values of `data.masks` that may choose among them."""

    examples: list[Path]
    choices: list[str]
    class_lists: list[list[str]]


def one_for_each(
    found: dict[Path, list[Match]], folder: Folder, listing: Listing
) -> dict[Path, MaskSource]:
    """The labels of each photo, from its masks. Paths in `found` are relative."""
    matches = [match for own in found.values() for match in own]
    if classes := _classes_of(matches, found, folder):
        names = {BACKGROUND: BACKGROUND} | {class_key(n): n for n in classes.values()}
        ids = {key: i for i, key in enumerate(names)}
        listing.layout, listing.classes = "class-folders", in_id_order([*names.values()])
        return {
            photo: Layers(
                tuple(folder.root / match.mask for match in own),
                tuple(ids[class_key(classes[match.mask])] for match in own),
            )
            for photo, own in found.items()
        }
    if folder.options.masks:
        found = {photo: _outermost(own) for photo, own in found.items()}
    if _are_parts(found, folder):
        files = {p: tuple(folder.root / match.mask for match in own) for p, own in found.items()}
        return {p: Parts(own) if len(own) > 1 else MaskFile(own[0]) for p, own in files.items()}
    _ask_if_rivals(found, folder)
    for photo, own in found.items():
        if len(own) > 1:
            what = f"has several masks: {shortlist(folder.root / match.mask for match in own)}"
            listing.error(folder.root / photo, what, "Merge them, or keep one.")
    return {p: MaskFile(folder.root / own[0].mask) for p, own in found.items() if len(own) == 1}


def _outermost(own: list[Match]) -> list[Match]:
    """To choose `masks` is not to choose what `masks/car` has for the same photo."""
    parents = {match.mask.parent for match in own}
    return [match for match in own if parents.isdisjoint(match.mask.parent.parents)]


def _are_parts(found: dict[Path, list[Match]], folder: Folder) -> bool:
    """`a_mask` and `a_mask_1`, which mark different objects.

    Without the first, or if every photo has the same numbers, a number may be a class.
    """
    first, *others = {frozenset(match.source[1] for match in own) for own in found.values()}
    if len(first) > 1 and not others:
        return False
    several = [own for own in found.values() if len(own) > 1]
    for own in several:
        tags = {match.source[1] for match in own}
        plain = min(tags, key=lambda tag: len(tag[1]))
        if len({match.mask.parent for match in own}) > 1 or any(
            plain not in (tag, unnumbered(tag)) for tag in tags
        ):
            return False
        if len({fold(match.mask.stem) for match in own}) < len(own):
            return False
    return bool(several) and not _overlap(several, folder)


def folders_named(path: Path, kinds: tuple[str, ...], folder: Folder) -> str:
    """Those of a file's folders that are of these kinds, as they are spelt."""
    return "/".join(part for part in path.parts[:-1] if folder.names.kind(part) in kinds)


def _classes_of(
    matches: list[Match], found: dict[Path, list[Match]], folder: Folder
) -> dict[Path, str]:
    """Each mask's class, if the user says or the contents show that it has one."""
    if isinstance(folder.options.masks, list):
        return {
            folder.relative(path): _class_in(choice)
            for choice in folder.options.masks
            for path in chosen_files(folder, "masks", choice)
        }
    kinds = {match.source[0]: match for match in matches}
    is_one_parent = len({kind[:-1] for kind in kinds}) == 1 and all(len(k) > 1 for k in kinds)
    if len(kinds) < 2 or not is_one_parent:
        return {}
    if len({kind[-1].strip("0123456789 ") for kind in kinds}) == 1 and all(
        len(own) == 1 for own in found.values()
    ):
        return {}  # batch 1, batch 2
    if not _are_one_class_each([match.mask for match in kinds.values()], folder):
        return {}
    if _overlap([own for own in found.values() if len(own) > 1], folder):
        return {}
    names = {k: class_name(folders_named(m.mask, k[-1:], folder)) for k, m in sorted(kinds.items())}
    in_order = sorted(matches, key=lambda match: match.source[0])
    return {match.mask: names[match.source[0]] for match in in_order}


def _class_in(choice: str) -> str:
    return class_name(Path(choice).stem.strip("*_- .") if "*" in choice else Path(choice).name)


def _are_one_class_each(masks: list[Path], folder: Folder) -> bool:
    values = (read_mask(folder.root / mask).values for mask in masks)
    return all(len(count_values(v)) <= 2 or len(solid_values(v)) <= 2 for v in values)


def _overlap(several: list[list[Match]], folder: Folder) -> bool:
    shared = total = 0
    for own in several[:: 1 + len(several) // PHOTOS_TRIED]:
        shapes = [read_shape(folder.root / match.mask) for match in own]
        if len({shape.shape for shape in shapes}) == 1:
            areas = [int(np.count_nonzero(shape)) for shape in shapes]
            shared += sum(areas) - int(np.count_nonzero(np.logical_or.reduce(shapes)))
            total += sum(areas) - max(areas)
    return shared > MOST_OVERLAP * total


def _ask_if_rivals(found: dict[Path, list[Match]], folder: Folder) -> None:
    """A few doubled masks are slips. Two whole sets are a choice that only the user can make."""
    masks, doubled = defaultdict(list), set()
    for own in found.values():
        for match in own:
            masks[match.source].append(match.mask)
            if len(own) > 1:
                doubled.add(match.source)
    rivals = sorted(doubled)
    by_folder = len({kinds for kinds, _ in rivals}) > 1
    if not by_folder:
        rivals = [source for source in rivals if 4 * len(masks[source]) >= len(found)]
    if len(rivals) < 2:
        return
    in_folders = [folders_named(masks[source][0], source[0], folder) for source in rivals]
    by_tag: dict[Tag, list[Path]] = defaultdict(list)
    for source in rivals:
        by_tag[source[1]] += masks[source]
    choices = [
        *(in_folders if by_folder else ()),
        *(name.rpartition("/")[2] for name in in_folders if by_folder),
        *map(_pattern, by_tag.values()),
        *("*" + "*".join(map(glob.escape, (*before, *after))) + "*" for before, after in by_tag),
    ]
    examples = [masks[source][0] for source in rivals]
    lists = [
        list(dict.fromkeys(in_folders)),
        [_pattern(masks[source]) for source in rivals],
        [_pattern(files) for files in by_tag.values()] * (len(by_tag) > 1),
    ]
    raise Rivals(
        examples,
        [choice for choice in dict.fromkeys(choices) if choice.strip("*")],
        sorted(lists, key=len) if _are_one_class_each(examples[:PHOTOS_TRIED], folder) else [],
    )


def _pattern(files: list[Path]) -> str:
    """What the names end with or, if only their extension is common to them, begin with."""
    names = [file.name for file in files]
    ending = commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071 (by letter)
    if ending != files[0].suffix:
        return f"*{glob.escape(ending)}"
    numbered = "[0-9]" * all(file.stem[-1].isdigit() for file in files)
    return f"{glob.escape(commonprefix(names))}*{numbered}{ending}"  # noqa: RUF071
