"""nnU-Net's raw 2D datasets: `dataset.json`, `imagesTr` and `labelsTr`."""

import re
from pathlib import Path
from typing import Any

from braidseg.data.classes import class_name
from braidseg.data.listing import Folder, Listing, MaskClass, MaskFile, Sample
from braidseg.data.names import UNSPLIT
from braidseg.errors import UserError, first_line
from braidseg.files import read_json


def read(folder: Folder) -> Listing | None:
    images = folder.folder_named("imagesTr")
    if not images or not (path := images.with_name("dataset.json")).is_file():
        return None
    listing = _with_classes(path)
    for split, ending in ((UNSPLIT, "Tr"), ("test", "Ts")):
        masks = folder.pictures_in(images.with_name(f"labels{ending}"))
        for name, image in folder.pictures_in(images.with_name(f"images{ending}")).items():
            match = re.fullmatch(r"(.+)_(\d{4})", name)
            case, channel = (match[1], int(match[2])) if match and name not in masks else (name, 0)
            if channel:
                listing.warn(image, "is a further channel", "Only the _0000 files are used.")
            elif case in masks:
                listing.add(split, Sample(case, image, MaskFile(masks[case])))
            elif split == "test":
                listing.add(split, Sample(case, image, None))
            else:
                listing.error(image, "has no mask in labelsTr", "Add one, or remove the image.")
    return listing


def _with_classes(path: Path) -> Listing:
    try:
        labels: dict[str, Any] = read_json(path)["labels"]
        if all(key.isdecimal() for key in labels):  # version 1 has them the other way round
            labels = {name: value for value, name in labels.items()}
        ignored = (int(labels.pop("ignore")),) if "ignore" in labels else ()
        # A region is a list of values. Each value belongs to the smallest region that has it.
        regions = {
            n: [*map(int, v)] if isinstance(v, list) else [int(v)] for n, v in labels.items()
        }
        largest_first = sorted(regions, key=lambda name: -len(regions[name]))
        owner = {value: name for name in largest_first for value in regions[name]}
        classes = [
            MaskClass(class_name(name), values)
            for name, region in regions.items()
            if (values := tuple(value for value in region if owner[value] == name))
        ]
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise UserError(
            f'{path} has no "labels" of names and numbers ({first_line(error)}). Correct it.'
        ) from None
    return Listing("nnunet", classes=sorted(classes, key=lambda c: c.values), ignored=ignored)
