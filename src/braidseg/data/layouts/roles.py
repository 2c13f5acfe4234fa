"""Tells masks from photos by what they hold. Names only settle what the contents leave open."""

import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from braidseg.data.listing import Folder
from braidseg.data.memo import remembered, stamp
from braidseg.data.names import MASK_HINT, PHOTO_HINT, fold, hinted
from braidseg.errors import UserError
from braidseg.files import bytes_hash
from braidseg.media.images import read_raster

SAMPLED = 8  # files in each series of like names
SAMPLED_ROWS = 128
FEW_VALUES = 64
FLAT, BUSY = 0.85, 0.6  # the share of pixels that equal their neighbour
JPEG_NOISE = 4

MASK, PHOTO, BLANK = "mask", "photo", "blank"
LIKE_A_MASK, LIKE_A_PHOTO = "like a mask", "like a photo"  # as soft mattes and night skies are


def photos_and_masks(folder: Folder) -> tuple[list[Path], list[Path]]:
    """Pictures that `data.images` or `data.masks` rule out are in neither."""
    options = folder.options
    chosen_photos = set(chosen_files(folder, "images", options.images))
    wanted = options.masks if isinstance(options.masks, list) else [options.masks]
    chosen_masks = {path for name in wanted for path in chosen_files(folder, "masks", name)}
    if chosen_photos < chosen_masks:  # the one folder lies inside the other
        chosen_masks -= chosen_photos
    elif chosen_masks < chosen_photos:
        chosen_photos -= chosen_masks
    elif both := chosen_photos & chosen_masks:
        return _by_contents(folder, [path for path in folder.pictures if path in both])

    rest = [p for p in folder.pictures if p not in chosen_photos and p not in chosen_masks]
    needs_both = not folder.is_chosen
    photos, masks = (
        _by_contents(folder, rest, needs_both) if not (chosen_photos and chosen_masks) else ([], [])
    )
    if chosen_photos:
        masks, photos = masks or rest, [p for p in folder.pictures if p in chosen_photos]
    if chosen_masks:
        photos, masks = photos or rest, [p for p in folder.pictures if p in chosen_masks]
    return photos, masks


def masks_among(folder: Folder) -> list[Path]:
    """For a folder that should hold only masks, but may also have overlays."""
    masks = _by_contents(folder, folder.pictures, needs_both=False)[1]
    lossless = (p for p in folder.pictures if p.suffix.lower() not in (".jpg", ".jpeg"))
    return masks or list(lossless)  # an untrained network's are as busy as a photo


def chosen_files(folder: Folder, key: str, choice: str | None) -> list[Path]:
    """Those in a folder of that name, in any split; or with `*`, the files of such names."""
    if choice is None:
        return []
    if "*" in choice:
        found = [path for path in folder.pictures if fnmatchcase(fold(path.name), fold(choice))]
    else:
        parts = Path(choice).parts
        endings = (_in_folders(folder, parts[start:]) for start in range(len(parts)))
        found = next(filter(None, endings), [])
    if not found:
        raise UserError(
            f"data.{key}={choice}: {folder.root} has no such folder with pictures in it."
        )
    return found


def _in_folders(folder: Folder, parts: tuple[str, ...]) -> list[Path]:
    wanted = [folder.names.kind(part) for part in parts]
    verdicts: dict[tuple[str, ...], bool] = {}
    for parent in {path.parts[:-1] for path in folder.pictures}:
        kinds = [folder.names.kind(part) for part in parent[len(folder.root.parts) :]]
        verdicts[parent] = any(kinds[i : i + len(wanted)] == wanted for i in range(len(kinds)))
    return [path for path in folder.pictures if verdicts[path.parts[:-1]]]


def _by_contents(
    folder: Folder, pictures: list[Path], needs_both: bool = True
) -> tuple[list[Path], list[Path]]:
    looks = _looks(folder, pictures)

    def named(path: Path) -> str | None:
        """By the innermost folder that hints at a role, or else by the file's own name."""
        for name in (*reversed(folder.relative(path).parts[:-1]), path.stem):
            if hinted(MASK_HINT, [name]):
                return MASK
            if hinted(PHOTO_HINT, [name]):
                return PHOTO
        return None

    def leaning(path: Path) -> bool:
        if looks[path] in (MASK, PHOTO):
            return looks[path] == MASK
        hint = MASK if hinted(MASK_HINT, [path.stem]) else named(path)
        return hint == MASK if hint else looks[path] != LIKE_A_PHOTO

    attempts = (
        leaning,
        lambda path: looks[path] == MASK,
        lambda path: named(path) == MASK,
        lambda path: hinted(MASK_HINT, [path.stem]),
    )
    divisions = (set(filter(is_mask, pictures)) for is_mask in attempts)
    masks = first = next(divisions)
    if needs_both and len(first) in (0, len(pictures)):
        masks = next((found for found in divisions if 0 < len(found) < len(pictures)), first)
    return [p for p in pictures if p not in masks], [p for p in pictures if p in masks]


def _looks(folder: Folder, pictures: list[Path]) -> dict[Path, str]:
    """A few files speak for their series, so that one dark frame is still a photo."""
    series = _series(pictures)
    samples = [
        sorted(files, key=lambda p: bytes_hash(p.name.encode(errors="replace")))[:SAMPLED]
        for files in series
    ]
    seen = _look_at(folder, "Sorting", [path for sample in samples for path in sample])
    looks: dict[Path, str] = {}
    mixed = []
    for files, sample in zip(series, samples, strict=True):
        votes = Counter(seen[path] for path in sample if seen[path] != BLANK)
        if min(votes[MASK], votes[PHOTO]) >= len(sample) / 4:
            mixed += files
        looks |= dict.fromkeys(files, max(votes, key=votes.__getitem__, default=BLANK))
    return looks | _look_at(folder, "Sorting each", mixed)


def _series(pictures: list[Path]) -> list[list[Path]]:
    """Files of one folder and extension, with the same recurring words in their names."""
    words = {
        path: {piece.strip("0123456789") for piece in re.split(r"[\s._()-]+", path.stem)}
        for path in pictures
    }
    uses = Counter((path.parts[:-1], word) for path in pictures for word in words[path])
    series = defaultdict(list)
    for path in pictures:
        parent = path.parts[:-1]
        recurring = frozenset(word for word in words[path] if uses[parent, word] > 2)
        series[parent, path.suffix.lower(), recurring].append(path)
    return list(series.values())


def _look_at(folder: Folder, topic: str, paths: list[Path]) -> dict[Path, str]:
    return remembered(topic, folder.root, {path: stamp([path]) for path in paths}, _look)


def _look(path: Path) -> str:
    try:
        raster = read_raster(path, 4 * SAMPLED_ROWS)
    except UserError:  # the survey reports it, if it has a partner
        return BLANK
    rows = raster.pixels[:: 1 + len(raster.pixels) // SAMPLED_ROWS]
    rows = np.nan_to_num(np.atleast_3d(rows).astype(np.float64))
    values = rows @ 257.0 ** np.arange(rows.shape[2])
    if (count := len(np.unique(values))) == 1:
        return BLANK
    flatness = np.mean(values[:, 1:] == values[:, :-1])
    if count <= FEW_VALUES and flatness > BUSY:
        return MASK
    if raster.kind == "JPEG" and np.ptp(rows) > 127:
        ends = (rows < rows.min() + 4 * JPEG_NOISE) | (rows > rows.max() - 4 * JPEG_NOISE)
        flatness = max(flatness, ends.all(2).mean())
    is_cut_out = raster.alpha and np.mean(rows[..., -1] == 0) > 0.02
    if flatness > FLAT or is_cut_out:
        return LIKE_A_MASK
    return LIKE_A_PHOTO if flatness > BUSY else PHOTO
