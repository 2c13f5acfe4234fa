"""When photos have masks of several kinds: a folder for each class, or a question to the user."""

import glob
from collections import defaultdict
from os.path import commonprefix
from pathlib import Path

import numpy as np

from braidseg.data.classes import BACKGROUND, class_key, class_name, in_id_order
from braidseg.data.drawing import Layers, read_shape
from braidseg.data.layouts.pairing import Match
from braidseg.data.layouts.roles import chosen_files
from braidseg.data.listing import Folder, Listing, MaskFile, MaskSource
from braidseg.data.masks import count_values, read_mask
from braidseg.data.problems import override
from braidseg.data.shapes import solid_values
from braidseg.errors import UserError, shortlist

PHOTOS_TRIED = 8
MOST_OVERLAP = 0.5  # of the smaller shape; a second labeller, or a field of view, has more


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
    _ask_if_rivals(found, folder)
    for photo, own in found.items():
        if len(own) > 1:
            what = f"has several masks: {shortlist(folder.root / match.mask for match in own)}"
            listing.error(folder.root / photo, what, "Merge them, or keep one.")
    return {p: MaskFile(folder.root / own[0].mask) for p, own in found.items() if len(own) == 1}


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
    names = [
        (by_folder and folders_named(masks[source][0], source[0], folder))
        or _pattern(masks[source])
        for source in rivals
    ]
    names = list(dict.fromkeys(names))
    choices = " or ".join(override("masks", name) for name in names[:3])
    message = (
        f"{folder.root} has several {'folders' if by_folder else 'sets of files'} that could hold "
        f"the masks: {shortlist(names, 8)}. Choose one, as in {choices}"
    )
    if _are_one_class_each([masks[source][0] for source in rivals], folder):
        message += f"; if each is one class, add {override('masks', names)}"
    raise UserError(message)


def _pattern(files: list[Path]) -> str:
    """What the names end with or, if only their extension is common to them, begin with."""
    names = [file.name for file in files]
    ending = commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071 (by letter)
    if ending != files[0].suffix:
        return f"*{glob.escape(ending)}"
    numbered = "[0-9]" * all(file.stem[-1].isdigit() for file in files)
    return f"{glob.escape(commonprefix(names))}*{numbered}{ending}"  # noqa: RUF071
