"""Photos numbered from 1 beside masks numbered from 0, which pair by name but wrongly."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from braidseg.data.layouts.pairing import Match
from braidseg.data.listing import Folder
from braidseg.data.masks import read_mask
from braidseg.data.names import tokens
from braidseg.errors import UserError
from braidseg.media.images import read_rgb

PAIRS_TRIED, LEAST_PAIRS = 16, 6
FOLDERS_TRIED = 3
SIDE = 192
MARGIN = 1.05
CLEAR = 0.8  # the share of the pairs that settles it


def refuse_if_shifted(
    matches: list[Match], photos: list[Path], masks: list[Path], folder: Folder
) -> None:
    """Where the first or last file is left over, the order may give the true pairs."""
    named = {match.photos[0]: match.mask for match in matches}
    paired = {*named, *(match.mask for match in matches)}
    if paired.issuperset([*photos, *masks]):
        return
    photos_in, masks_in = _in_order(photos), _in_order(masks)
    doubts = []
    for here, there in sorted({(photo.parent, mask.parent) for photo, mask in named.items()}):
        for step in (1, -1):
            pairs = list(zip(photos_in[here][::step], masks_in[there][::step], strict=False))
            if not paired.issuperset(pairs[0]) and all(named.get(p) != m for p, m in pairs):
                doubts.append((pairs, len(photos_in[here]) == len(masks_in[there])))
    for pairs, are_as_many in doubts[:FOLDERS_TRIED]:
        pairs = [pair for pair in pairs if pair[0] in named]
        votes = []
        for photo, mask in pairs[:: 1 + len(pairs) // PAIRS_TRIED]:
            with suppress(UserError):  # the survey reports it
                by_name, by_order = _fits(folder.root, photo, (named[photo], mask))
                votes.append((by_order > MARGIN * by_name, by_name > MARGIN * by_order))
        if len(votes) < LEAST_PAIRS:
            continue
        for_order, for_names = np.mean(votes, 0)
        if for_order >= CLEAR or (are_as_many and for_order > for_names):
            photo, mask = pairs[0]
            raise UserError(
                f"The photos and masks in {folder.root} seem to be numbered from different starts: "
                f"{photo} has the name of {named[photo]}, but fits {mask} better, and so on. "
                "Renumber the masks, so that each has its photo's number."
            )


def _in_order(paths: list[Path]) -> dict[Path, list[Path]]:
    by_folder = defaultdict(list)
    for path in sorted(paths, key=lambda path: [token.zfill(20) for token in tokens(path.stem)]):
        by_folder[path.parent].append(path)
    return by_folder


def _fits(root: Path, photo: Path, masks: tuple[Path, ...]) -> list[float]:
    """How strong the photo's edges are along each mask's outlines."""
    rgb = cv2.resize(read_rgb(root / photo, SIDE), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    edges = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, np.ones((3, 3))).max(2)
    fits = []
    for mask in masks:
        values = read_mask(root / mask).values
        small = values[np.ix_(*((2 * np.arange(SIDE) + 1) * n // (2 * SIDE) for n in values.shape))]
        outline = (small[1:, 1:] != small[:-1, 1:]) | (small[1:, 1:] != small[1:, :-1])
        fits.append(float(edges[1:, 1:][outline].mean()) if outline.any() else np.nan)
    return fits
