"""CamVid (Brostow et al.) in its four common copies, always as SegNet's 11 classes and split."""

import re
from pathlib import Path

from braidseg.data.listing import Folder, Listing, MaskClass, MaskFile, Sample
from braidseg.data.masks import colour_values
from braidseg.errors import UserError
from braidseg.files import read_lines
from braidseg.labels import Colour

GROUPS: dict[str, dict[str, Colour]] = {
    "sky": {"Sky": (128, 128, 128)},
    "building": {"Building": (128, 0, 0), "Wall": (64, 192, 0)},
    "pole": {"Column_Pole": (192, 192, 128), "TrafficCone": (0, 0, 64)},
    "road": {
        "Road": (128, 64, 128),
        "LaneMkgsDriv": (128, 0, 192),
        "LaneMkgsNonDriv": (192, 0, 64),
        "RoadShoulder": (128, 128, 192),
    },
    "pavement": {"Sidewalk": (0, 0, 192), "ParkingBlock": (64, 192, 128)},
    "tree": {"Tree": (128, 128, 0), "VegetationMisc": (192, 192, 0)},
    "sign": {
        "SignSymbol": (192, 128, 128),
        "Misc_Text": (128, 128, 64),
        "TrafficLight": (0, 64, 64),
    },
    "fence": {"Fence": (64, 64, 128)},
    "car": {
        "Car": (64, 0, 128),
        "SUVPickupTruck": (64, 128, 192),
        "Truck_Bus": (192, 128, 192),
        "Train": (192, 64, 128),
    },
    "pedestrian": {"Pedestrian": (64, 64, 0)},
    "bicyclist": {"Bicyclist": (0, 128, 192), "MotorcycleScooter": (192, 0, 192)},
}
UNSCORED: dict[str, Colour] = {
    "Void": (0, 0, 0),
    "Archway": (192, 0, 128),
    "CartLuggagePram": (64, 0, 192),
    "Child": (192, 128, 64),
    "OtherMoving": (128, 64, 64),
    "Bridge": (0, 128, 64),
    "Tunnel": (64, 0, 64),
    "Animal": (64, 128, 64),
}
COLOURS = {name: colour for group in (*GROUPS.values(), UNSCORED) for name, colour in group.items()}
SEGNET_IGNORE = 11
FRAME = re.compile(r"(0001TP|0006R0|0016E5|Seq05VD)_f?(\d+)")

# For each copy: its image folders, its mask folders and its masks' suffix.
COPIES = {
    "segnet": (("train", "val", "test"), ("trainannot", "valannot", "testannot"), ""),
    "original": (("701_StillsRaw_full",), ("LabeledApproved_full",), "_L"),
    "kaggle": (("train", "val", "test"), ("train_labels", "val_labels", "test_labels"), "_L"),
    "fastai": (("images",), ("labels",), "_P"),
}


def standard_split(name: str) -> str:
    """Some copies file test frames under train, so only a frame's name is trusted."""
    sequence, number = FRAME.findall(name)[0]
    if sequence == "Seq05VD" or (sequence == "0001TP" and int(number) >= 8550):
        return "test"
    return "val" if sequence == "0016E5" and 7959 <= int(number) <= 8159 else "train"


def read(folder: Folder) -> Listing | None:
    for copy, (image_folders, mask_folders, suffix) in COPIES.items():
        place = next(filter(None, map(folder.folder_named, mask_folders)), None)
        if not place:
            continue
        images, masks = (
            {
                name: path
                for f in side
                for name, path in folder.pictures_in(place.with_name(f)).items()
            }
            for side in (image_folders, mask_folders)
        )
        is_camvid = images and all(FRAME.fullmatch(name) for name in images)
        if not is_camvid or not any(name + suffix in masks for name in images):
            continue
        listing = _empty_listing(copy, place.parent)
        for name, image in sorted(images.items()):
            if mask := masks.get(name + suffix):
                listing.add(standard_split(name), Sample(name, image, MaskFile(mask)))
            else:
                listing.error(image, f"has no mask {name}{suffix}", "Add it, or remove the image.")
        return listing
    return None


def _empty_listing(copy: str, root: Path) -> Listing:
    if copy == "segnet":
        ids = {member: i for i, group in enumerate(GROUPS.values()) for member in group}
        value_of = dict.fromkeys(UNSCORED, SEGNET_IGNORE) | ids
    elif copy == "fastai":
        value_of = _fastai_codes(root / "codes.txt")
    else:
        value_of = {name: int(colour_values(rgb)) for name, rgb in COLOURS.items()}
    classes = [
        MaskClass(name, tuple(sorted({value_of[m] for m in group})), next(iter(group.values())))
        for name, group in GROUPS.items()
    ]
    return Listing(
        f"camvid-{copy}",
        classes=classes,
        ignored=tuple(sorted({value_of[member] for member in UNSCORED})),
        by_colour=copy in ("original", "kaggle"),
    )


def _fastai_codes(path: Path) -> dict[str, int]:
    if not path.is_file():
        raise UserError(f"{path} is missing, and it names the mask values. Unpack CamVid again.")
    codes = [line.casefold() for line in read_lines(path)]
    for name in COLOURS:
        if name.casefold() not in codes:
            raise UserError(f"{path} lacks CamVid's class {name}. Restore the original file.")
    return {name: codes.index(name.casefold()) for name in COLOURS}
