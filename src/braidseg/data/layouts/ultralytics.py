"""Ultralytics' datasets: YOLO polygons or PNG masks, with a YAML file of classes and splits."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from braidseg.data.classes import BACKGROUND, class_key, class_name, in_id_order
from braidseg.data.drawing import BOXES_LEFT_OUT, Blank, box_polygon, draw_objects
from braidseg.data.layouts import class_lists, folders, split_lists
from braidseg.data.layouts.pairing import Pairing
from braidseg.data.layouts.roles import chosen_files
from braidseg.data.listing import JSON_FILES_TRIED, Folder, Listing, MaskClass, MaskSource, Sample
from braidseg.data.masks import RawMask
from braidseg.data.names import SPLITS, UNSPLIT
from braidseg.errors import FileError, UserError, first_line, shortlist
from braidseg.files import file_hash, json_hash, read_text
from braidseg.labels import IGNORE, MAX_CLASSES
from braidseg.media.images import read_size

POLYGON = re.compile(rb"\W*\d+(\.0*)?([ \t]+[-+.\deE]+){4,}")
BOX_NUMBERS = 4


@dataclass(frozen=True)
class Polygons:
    """One line for each object: its class, then x and y of each point, from 0 to 1."""

    path: Path
    image: Path
    values: tuple[tuple[int, int], ...]  # YOLO's class numbers, with ours

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self) -> RawMask:
        size, values, objects = read_size(self.image), dict(self.values), []
        for number, numbers in _objects(self.path):
            if number not in values:
                what = f"uses class {number}, which has no name"
                raise FileError(self.path, what, "Add it to the list of names.")
            if is_box := len(numbers) == BOX_NUMBERS:  # those pixels may or may not be background
                numbers = np.array(box_polygon(*numbers[:2] - numbers[2:] / 2, *numbers[2:]))
            points = (numbers.reshape(-1, 2) * size[::-1]).ravel().tolist()
            objects.append((IGNORE if is_box else values[number], [points]))
        return RawMask(draw_objects(objects, size))

    def fingerprint(self) -> str:
        return json_hash([file_hash(self.path), read_size(self.image), self.values])


def _objects(path: Path) -> list[tuple[int, np.ndarray]]:
    objects = []
    for place, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            numbers = np.array(line.split(), float)
        except ValueError:
            numbers = np.zeros(0)
        if len(numbers) <= BOX_NUMBERS or len(numbers) % 2 == 0 or numbers[0] % 1 != 0:
            what = f"has a line ({place}) that is not a class number and then pairs of x and y"
            raise FileError(path, what, "Correct it, or export the labels again.")
        if not (np.abs(numbers[1:] - 0.5) < 1.5).all():
            what = f"has a point (line {place}) far outside 0 to 1"
            raise FileError(path, what, "Divide x by the image's width, and y by its height.")
        objects.append((int(numbers[0]), numbers[1:]))
    return objects


def read(folder: Folder) -> Listing | None:
    path, config = _config(folder)
    texts = [p for p in folder.with_suffix(".txt") if not class_lists.is_list(p)]
    has_polygons = any(map(_starts_with_polygon, texts[:: 1 + len(texts) // 200]))
    try:
        names = _names(config["names"]) if config else {}
        if has_polygons and not config.get("masks_dir") and not folder.options.masks:
            if "kpt_shape" in config:
                raise UserError(f"{path} describes keypoints. Export polygons for segmentation.")
            listing = _with_polygons(folder, texts, names)
        else:
            listing = _with_masks(folder, path, config, names) if config else None
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{path} has wrong names or ids ({first_line(error)}). Correct it."
        ) from None
    if listing and config:
        _deal(listing, config, path, folder)
    elif listing:
        split_lists.apply(folder.files, listing)
    return listing


def _config(folder: Folder) -> tuple[Path, dict[str, Any]]:
    configs = {}
    for path in folder.with_suffix(".yaml", ".yml")[:JSON_FILES_TRIED]:
        if not re.search(rb"\bnames\W*:", path.read_bytes()):
            continue
        try:
            # Left to guess types, YAML would read the class "no" as false, and "010" as 8.
            config = yaml.load(read_text(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            reason = " ".join(str(error).split())
            raise UserError(f"{path} is not valid YAML: {reason}. Correct it.") from None
        if isinstance(config, dict) and config.get("names"):
            configs[path] = config
    if any(config["names"] != next(iter(configs.values()))["names"] for config in configs.values()):
        raise UserError(f"{shortlist(configs)} list different classes. Keep one.")
    return next(iter(configs.items()), (folder.root, {}))


def _names(names: Any) -> dict[int, str]:
    if isinstance(names, str):
        raise ValueError("names must be a list, or numbers with names")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return dict(sorted((int(number), class_name(name)) for number, name in pairs))


def _starts_with_polygon(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(POLYGON.match(file.read(200)))


def _with_polygons(folder: Folder, texts: list[Path], names: dict[int, str]) -> Listing | None:
    pictures = chosen_files(folder, "images", folder.options.images) or folder.pictures
    pairing = Pairing(*([*map(folder.relative, side)] for side in (pictures, texts)))
    matches = folders.for_one_kind_of_photo(pairing.matches(), pairing, folder)
    labels = {m.photos[0]: folder.root / m.mask for m in matches if not any(m.source[1])}
    if not labels:
        return None
    listing, numbers, polygons, boxed = Listing("yolo", ignored=(IGNORE,)), set(), 0, []
    for path in labels.values():
        try:
            objects = _objects(path)
        except UserError:  # the survey reports it
            continue
        numbers |= {number for number, _ in objects}
        polygons += sum(len(points) > BOX_NUMBERS for _, points in objects)
        boxed += [path] * any(len(points) == BOX_NUMBERS for _, points in objects)
    if boxed and not polygons:
        raise UserError(f"{boxed[0].parent} holds only boxes. Export polygons for segmentation.")
    for path in boxed:
        listing.warn(path, "has objects with only a box", BOXES_LEFT_OUT)

    names = names or {c.values[0]: c.name for c in class_lists.read_any(folder.files)[1]}
    names = names or {number: f"class_{number}" for number in sorted(numbers)}
    classes = {BACKGROUND: BACKGROUND} | {class_key(name): name for name in names.values()}
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{folder.root} has {len(classes)} classes; the limit is {MAX_CLASSES}.")
    listing.classes = in_id_order([*classes.values()])
    values = tuple((n, [*classes].index(class_key(name))) for n, name in names.items())
    used = {pairing.own_folders(photo) for photo in labels}
    labelled_splits = {folder.names.split(photo) for photo in labels}
    for path in pictures:
        photo, split = folder.relative(path), folder.split_of(path)
        mask: MaskSource | None = None
        if photo in labels:
            mask = Polygons(labels[photo], path, values)
        elif pairing.own_folders(photo) not in used or split not in (*labelled_splits, "test"):
            listing.warn(path, "lies outside the photos that have labels", "It is left out.")
            continue
        elif split in labelled_splits:
            listing.warn(path, "has no .txt file", "As in YOLO, it counts as all background.")
            mask = Blank(path, 0)
        listing.add(split, Sample(folder.name_of(path), path, mask))
    for path in sorted(set(texts) - set(labels.values())):
        if _starts_with_polygon(path):
            listing.warn(path, "belongs to no photo", "These labels are left out.")
    return listing


def _with_masks(
    folder: Folder, path: Path, config: dict[str, Any], names: dict[int, str]
) -> Listing | None:
    masks = folder.options.masks or config.get("masks_dir") or None
    listing = folders.pair_files(
        replace(folder, options=folder.options.model_copy(update={"masks": masks}))
    )
    if not listing or listing.classes:
        return listing
    listing.layout = "ultralytics"
    mapping = {int(value): target for value, target in (config.get("label_mapping") or {}).items()}
    listing.ignored = tuple(v for v, to in mapping.items() if to in ("ignore_label", str(IGNORE)))
    targets = {number: number for number in names if number not in mapping}
    targets |= {value: int(to) for value, to in mapping.items() if value not in listing.ignored}
    listing.classes = [
        MaskClass(name, values)
        for number, name in names.items()
        if (values := tuple(sorted(v for v, to in targets.items() if to == number)))
    ]
    listing.class_list = None if mapping else path
    return listing


def _deal(listing: Listing, config: dict[str, Any], path: Path, folder: Folder) -> None:
    """Applies the YAML's splits. A val that is its train is no split, so one is held out."""
    samples = listing.samples
    side: dict[Sample, str] = {}
    for split in SPLITS:
        entries = config.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            for sample in _listed(str(entry), path.parent, samples, folder, listing):
                side.setdefault(sample, split)
    if "train" not in side.values():
        return  # its paths lead nowhere here, so the folders' names stand
    by_folders, listing.splits = listing.splits, {}
    for split, members in by_folders.items():
        for sample in members:
            if (chosen := side.get(sample, split)) == UNSPLIT:
                listing.warn(sample.image, f"is in no split of {path.name}", "It is left out.")
            else:
                listing.add(chosen, sample)


def _listed(
    entry: str, base: Path, samples: list[Sample], folder: Folder, listing: Listing
) -> list[Sample]:
    """An entry is a folder or a list of files. Its start is often another machine's."""
    parts = [part for part in PureWindowsPath(entry).parts if part != ".."]
    places = (top.joinpath(*parts[i:]) for i in range(len(parts)) for top in (base, folder.root))
    inside = (place for place in places if place.is_relative_to(folder.root) and place.exists())
    place = next(inside, None) or (folder.folder_named(parts[-1]) if parts else base)
    if place and place.is_file():
        return split_lists.listed(place, samples, listing)
    return [sample for sample in samples if place and sample.image.is_relative_to(place)]
