"""Photos with mask files, in any folders. Roboflow's export is one of these."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from braidseg.data.layouts import class_lists, mask_sets, other_tools, split_lists
from braidseg.data.layouts.pairing import Match, Pairing
from braidseg.data.layouts.roles import photos_and_masks
from braidseg.data.listing import Folder, Listing, Sample
from braidseg.data.names import PHOTO_HINT, hinted
from braidseg.data.problems import override
from braidseg.errors import UserError, shortlist

MADE_FROM_LABELS = re.compile(r"vis|viz|visuali[sz]\w+|overla\w+|previews?|blend\w*")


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
    used = {pairing.own_folders(photo) for photo in found}
    claimed = {photo for match in matches for photo in match.photos}
    test_has_masks = any(folder.names.split(match.mask) == "test" for match in matches)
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
