"""Cityscapes (Cordts et al.), read from its `labelIds` files."""

from pathlib import Path

from braidseg.data.listing import SPLITS, Listing, MaskClass, MaskFile, Sample

CLASSES = [
    MaskClass("road", (7,), (128, 64, 128)),
    MaskClass("sidewalk", (8,), (244, 35, 232)),
    MaskClass("building", (11,), (70, 70, 70)),
    MaskClass("wall", (12,), (102, 102, 156)),
    MaskClass("fence", (13,), (190, 153, 153)),
    MaskClass("pole", (17,), (153, 153, 153)),
    MaskClass("traffic light", (19,), (250, 170, 30)),
    MaskClass("traffic sign", (20,), (220, 220, 0)),
    MaskClass("vegetation", (21,), (107, 142, 35)),
    MaskClass("terrain", (22,), (152, 251, 152)),
    MaskClass("sky", (23,), (70, 130, 180)),
    MaskClass("person", (24,), (220, 20, 60)),
    MaskClass("rider", (25,), (255, 0, 0)),
    MaskClass("car", (26,), (0, 0, 142)),
    MaskClass("truck", (27,), (0, 0, 70)),
    MaskClass("bus", (28,), (0, 60, 100)),
    MaskClass("train", (31,), (0, 80, 100)),
    MaskClass("motorcycle", (32,), (0, 0, 230)),
    MaskClass("bicycle", (33,), (119, 11, 32)),
]
LABEL_IDS = [entry.values[0] for entry in CLASSES]
UNSCORED = tuple(value for value in range(34) if value not in LABEL_IDS)


def read(root: Path) -> Listing | None:
    if not (root / "leftImg8bit").is_dir():
        return None
    listing = Listing("cityscapes", classes=CLASSES, ignored=UNSCORED)
    for split in SPLITS:
        for image in sorted((root / "leftImg8bit" / split).glob("*/[!.]*_leftImg8bit.png")):
            name = f"{image.parent.name}/{image.stem.removesuffix('_leftImg8bit')}"
            mask = root / "gtFine" / split / f"{name}_gtFine_labelIds.png"
            if split == "test":  # its label files are placeholders
                listing.add(split, Sample(name, image, None))
            elif mask.is_file():
                listing.add(split, Sample(name, image, MaskFile(mask)))
            else:
                listing.error(f"{image} has no mask {mask}. Unpack gtFine beside leftImg8bit.")
    return listing
