"""Telling images from masks, and which belongs to which, from their paths alone."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from braidseg.data.listing import SPLIT_NAMES, UNSPLIT, Listing, MaskFile, Sample
from braidseg.data.options import DataOptions
from braidseg.errors import UserError, shortlist

IMAGE_WORDS = {
    "image", "images", "img", "imgs", "jpegimages", "photo", "photos", "picture", "pictures",
    "frames", "rgb", "input", "inputs", "original", "originals", "sat",
}  # fmt: skip
MASK_WORDS = {
    "mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "gt",
    "groundtruth", "truth", "seg", "segmentation", "segmentations", "segmentationclass",
    "target", "targets", "trimaps",
}  # fmt: skip
SPLIT_WORDS = {"set", "data", "dataset", "split", "folder", "dir", "files", "samples"}
_MASK_TAG = "|".join(sorted(MASK_WORDS))
_MASK_STEM = re.compile(
    rf"(.+)[-_. ](?:{_MASK_TAG})|(?:{_MASK_TAG})[-_. ]?([\d_-].*)|(?:{_MASK_TAG})[-_. ](.+)"
)
_IMAGE_TAG = "|".join(sorted(IMAGE_WORDS, key=len, reverse=True))


def fold(text: str) -> str:
    """Makes names equal that differ in case, or in how macOS stores accents."""
    return unicodedata.normalize("NFC", text).casefold()


def without_mask_tag(stem: str) -> str | None:
    """`a` for `a_mask` or `mask_a`; None if the stem has no such tag."""
    match = _MASK_STEM.fullmatch(fold(stem))
    return match[match.lastindex or 0].lstrip("_-") if match else None


def _bare_stems(stem: str) -> list[str]:
    """An image's stem, then without a tag at its end, then without one at its start."""
    tags = (rf"[-_. ](?:{_IMAGE_TAG})$", rf"^(?:{_IMAGE_TAG})[-_. ]?")
    return [stem, *(re.sub(tag, "", stem) for tag in tags)]


def _words(folder: str) -> list[str]:
    spaced = re.sub(
        r"^(train|val|test)(?=[a-z]*(annot|image|mask|label))(ing|idation|id)?",
        r"\1 ",
        fold(folder),
    )
    return re.findall(r"[^\W\d_]+", spaced)


def split_of(relative: Path) -> str:
    """The split that a file's folders name, the innermost first."""
    for folder in reversed(relative.parent.parts):
        words = [word for word in _words(folder) if word not in IMAGE_WORDS | MASK_WORDS]
        if words and words[0] in SPLIT_NAMES and set(words[1:]) <= SPLIT_WORDS:
            return SPLIT_NAMES[words[0]]
    return UNSPLIT


@dataclass(frozen=True)
class _File:
    path: Path
    split: str
    role: str  # "image" or "mask"
    source: str  # the folder or tag that gave it this role
    folders: tuple[str, ...]  # those that name neither a role nor a split
    stem: str


def _describe(path: Path, root: Path, options: DataOptions) -> _File:
    relative = path.relative_to(root)
    role, source, folders = "image", "", []
    for folder in relative.parent.parts:
        words = set(_words(folder))
        if _is_folder(folder, options.masks) or (
            words & MASK_WORDS and not _is_folder(folder, options.images)
        ):
            role, source = "mask", folder
        elif _is_folder(folder, options.images) or words & IMAGE_WORDS:
            role, source = "image", folder
        elif not split_of(Path(folder, "_")):
            folders.append(fold(folder))
    return _File(path, split_of(relative), role, source, tuple(folders), fold(path.stem))


def _is_folder(folder: str, chosen: str | None) -> bool:
    return chosen is not None and _kind(folder) == _kind(Path(chosen).name)


def _kind(folder: str) -> str:
    """`train_masks` and `val_masks` are one kind of folder; `masks` and `masks_v2` are two."""
    return re.sub(
        r"^(train|val|test)(ing|idation|id)?[-_ ]?|[-_ ](train|val|test)(ing|idation|id)?$",
        "",
        fold(folder),
    )


def _one_source(files: list[_File], key: str, chosen: str | None, root: Path) -> list[_File]:
    """Keeps the files of the one kind of folder that holds the images, or the masks."""
    if chosen is not None:
        kept = [file for file in files if _is_folder(file.source, chosen)]
        if not kept:
            raise UserError(f"data.{key}={chosen}: {root} has no such folder with pictures in it.")
        return kept
    sources = {_kind(file.source): file.source for file in files if file.source}
    if len(sources) > 1:
        names = sorted(sources.values())
        raise UserError(
            f"{root} has several folders that could hold the {key}: {shortlist(names)}. "
            f"Choose one, as in data.{key}={names[0]}"
        )
    return files


def pair(pictures: list[Path], root: Path, options: DataOptions, listing: Listing) -> None:
    """Adds every image that has one mask to `listing`, and a problem for every other picture."""
    files = [_describe(path, root, options) for path in pictures]
    images, masks = _by_folder(files)
    images = _one_source(images, "images", options.images, root)
    masks = _one_source(masks, "masks", options.masks, root)
    if masks and not images:
        raise UserError(
            f"{root} holds {len(masks)} masks but no images. Add them in a folder named images."
        )
    if not masks:
        return

    by_stem = defaultdict(list)
    for mask in masks:
        for stem in {
            mask.stem,
            without_mask_tag(mask.stem),
            re.sub("_[lp]$", "", mask.stem),
            Path(mask.stem).stem if Path(mask.stem).suffix in (".jpg", ".jpeg", ".png") else None,
        }:
            by_stem[mask.split, mask.folders, stem].append(mask.path)
    owners: dict[Path, Path] = {}
    in_image_folder = any(image.source for image in images)
    for image in images:
        stems = _bare_stems(image.stem)
        found = next(
            filter(None, (by_stem.get((image.split, image.folders, s)) for s in stems)), []
        )
        if len(found) == 1 and found[0] not in owners:
            owners[found[0]] = image.path
            name = image.path.relative_to(root).with_suffix("").as_posix()
            listing.add(image.split, Sample(name, image.path, MaskFile(found[0])))
        elif len(found) == 1:
            listing.error(
                f"{owners[found[0]]} and {image.path} share the mask {found[0]}. Rename one."
            )
        elif found:
            listing.error(f"{image.path} has several masks: {shortlist(found)}. Keep one.")
        elif in_image_folder and not image.source:
            listing.warn(f"{image.path} lies outside the image folder, and is left out.")
        elif image.split == "test" and not any(mask.split == "test" for mask in masks):
            listing.add(
                "test",
                Sample(image.path.relative_to(root).with_suffix("").as_posix(), image.path, None),
            )
        else:
            listing.error(f"{image.path} has no mask. Add one with the same name, or remove it.")
    for mask in masks:
        if mask.path not in owners:
            listing.warn(f"{mask.path} belongs to no image, and is left out.")


def _by_folder(files: list[_File]) -> tuple[list[_File], list[_File]]:
    """Images and masks: by their folders if those tell, else by a tag, else PNG beside JPEG."""
    images = [file for file in files if file.role == "image"]
    masks = [file for file in files if file.role == "mask"]
    if images and masks:
        return images, masks
    masks = [file for file in files if without_mask_tag(file.stem)]
    if not masks:
        jpegs = (f for f in files if f.path.suffix.lower() in (".jpg", ".jpeg"))
        photos = {(f.path.parent, f.stem) for f in jpegs}
        pngs = (f for f in files if f.path.suffix.lower() == ".png")
        masks = [f for f in pngs if (f.path.parent, f.stem) in photos]
    if not masks:
        return images, [file for file in files if file.role == "mask"]
    taken = set(masks)
    return [file for file in files if file not in taken], masks
