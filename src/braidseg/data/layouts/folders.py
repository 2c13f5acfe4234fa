"""Photos with mask files, in any folders. Roboflow's export is one of these."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from braidseg.data.layouts import class_lists, mask_sets, other_tools, split_lists
from braidseg.data.layouts.pairing import Match, Pairing
from braidseg.data.layouts.roles import photos_and_masks
from braidseg.data.layouts.shifted import refuse_if_shifted
from braidseg.data.listing import Folder, Listing, Sample
from braidseg.data.names import PHOTO_HINT, hinted
from braidseg.data.problems import override
from braidseg.errors import UserError, shortlist

MADE_FROM_LABELS = re.compile(r"vis|viz|visuali[sz]\w+|overla\w+|previews?|blend\w*")
CHOICES_TRIED, MOST_LISTED = 6, 20


class WhichMasks(UserError):
    """Several sets of files could be the masks. Each of `choices` is a `data.masks` that works."""

    def __init__(self, message: str, choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.choices = choices


def read(folder: Folder) -> Listing | None:
    if listing := pair_files(folder):
        if listing.layout == "folders":
            class_lists.apply(folder.files, listing)
        if folder.named("_classes.csv"):
            listing.layout = "roboflow"
        split_lists.apply(folder.files, listing)
    return listing


def pair_files(folder: Folder) -> Listing | None:
    """Every photo that has one mask, and a problem for every other picture."""
    try:
        return _paired(folder)
    except mask_sets.Rivals as rivals:
        raise _question(rivals, folder) from None


def _question(rivals: mask_sets.Rivals, folder: Folder) -> WhichMasks:
    """Offers only answers that were tried, and none that reads just a part of what another does."""
    tried: dict[frozenset[Sample], str] = {}
    # With a set for each case, the few general choices come last.
    for choice in dict.fromkeys(rivals.choices[:CHOICES_TRIED] + rivals.choices[-CHOICES_TRIED:]):
        if samples := _samples_with(choice, folder):
            tried.setdefault(samples, choice)
    widest = sorted(tried, key=len, reverse=True)
    choices = [tried[own] for own in widest if not any(own < other for other in tried)]
    message = (
        f"{folder.root} has several sets of files that could hold the masks, such as "
        f"{shortlist(rivals.examples, 4)}. "
    )
    if choices:
        message += f"Choose one, as in {' or '.join(override('masks', c) for c in choices[:4])}"
    else:
        message += "Keep one set, with a mask for every photo, and move the others out"
    for meaning, counts in (("each is", range(2, MOST_LISTED)), ("together they are", [1])):
        lists = (names for names in rivals.class_lists if all(names) and len(names) in counts)
        if names := next((names for names in lists if _samples_with(names, folder)), None):
            message += f"; if {meaning} one class, add {override('masks', names)}"
    return WhichMasks(message, choices)


def _samples_with(masks: str | list[str], folder: Folder) -> frozenset[Sample]:
    """What this `data.masks` would read; nothing if it would be refused."""
    with suppress(UserError, mask_sets.Rivals, ValueError):  # ValueError: it names no class
        listing = _paired(
            replace(folder, options=folder.options.model_copy(update={"masks": masks}))
        )
        if listing and not any(problem.severity == "error" for problem in listing.problems):
            return frozenset(sample for sample in listing.samples if sample.mask)
    return frozenset()


def _paired(folder: Folder) -> Listing | None:
    photos, masks = ([*map(folder.relative, side)] for side in photos_and_masks(folder))
    if not masks or other_tools.BRUSH_MASK.match(masks[0].name):
        return None
    if not photos:
        other_tools.refuse_if_known(folder)
        raise UserError(
            f"{folder.root} holds {len(masks)} masks but no photos. Add the photos or, if they "
            "are there, name their folder with data.images."
        )
    pairing = Pairing(photos, masks)
    matches = for_one_kind_of_photo(pairing.matches(), pairing, folder)
    listing = Listing("folders")
    if not matches:
        other_tools.refuse_if_known(folder)
        raise UserError(
            f"No mask in {folder.root} has a name like its photo's: the first are {masks[0]} and "
            f"{photos[0]}. Give each pair one name, or name the folders with data.images and "
            "data.masks."
        )
    found: dict[Path, list[Match]] = defaultdict(list)
    for match in matches:
        first, *others = match.photos
        found[first].append(match)
        for other in others:
            what = f"and {folder.root / first} share the mask {folder.root / match.mask}"
            listing.error(folder.root / other, what, "Rename or remove one.")

    sources = mask_sets.one_for_each(found, folder, listing)
    refuse_if_shifted(matches, photos, masks, folder)
    used = {pairing.own_folders(photo) for photo in found}
    claimed = {photo for match in matches for photo in match.photos}
    test_has_masks = any(folder.names.split(match.mask) == "test" for match in matches)
    val_has_masks = any(folder.names.split(path) == "val" for path in (*masks, *claimed))
    for photo in photos:
        path, split = folder.root / photo, folder.names.split(photo)
        if photo in sources:
            split = split or folder.names.split(found[photo][0].mask)
            listing.add(split, Sample(folder.name_of(path), path, sources[photo]))
        elif photo in claimed:
            continue
        elif pairing.own_folders(photo) not in used:
            listing.warn(path, "lies outside the photos that have masks", "It is left out.")
        elif split == "test" and not test_has_masks:
            listing.add(split, Sample(folder.name_of(path), path, None))
        elif split == "val" and not val_has_masks:
            fix = "Such photos are left out, and val is held out from train."
            listing.warn(path, "is in a val split that has no masks", fix)
        else:
            listing.error(path, "has no mask", "Add one with the same name, or remove the photo.")
    matched = {match.mask for match in matches}
    for mask in masks:
        if mask not in matched:
            listing.warn(folder.root / mask, "belongs to no photo", "This mask is left out.")
    return listing


def for_one_kind_of_photo(matches: list[Match], pairing: Pairing, folder: Folder) -> list[Match]:
    """Beside the photos may lie pictures made from them, such as previews of the labels."""
    kept = []
    for match in matches:
        kinds = {pairing.own_folders(photo): photo for photo in match.photos}
        plain = [kind for kind in kinds if not hinted(MADE_FROM_LABELS, kind)] or list(kinds)
        best = [kind for kind in plain if hinted(PHOTO_HINT, kind)] or plain
        if len(best) > 1:
            names = [mask_sets.folders_named(kinds[kind], kind, folder) or "." for kind in best]
            raise UserError(
                f"{folder.root} has several folders that could hold the photos: "
                f"{shortlist(names)}. Choose one, as in {override('images', max(names))}"
            )
        photos = [photo for photo in match.photos if pairing.own_folders(photo) == best[0]]
        kept.append(replace(match, photos=photos))
    return kept
