"""Cityscapes (Cordts et al.), read from its `labelIds` files."""

from braidseg.data.listing import Folder, Listing, MaskClass, MaskFile, Sample
from braidseg.data.names import SPLITS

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


def read(folder: Folder) -> Listing | None:
    if not (images := folder.folder_named("leftImg8bit")):
        return None
    listing = Listing("cityscapes", classes=CLASSES, ignored=UNSCORED)
    for split in SPLITS:
        masks = folder.pictures_in(images.with_name("gtFine") / split)
        for stem, image in folder.pictures_in(images / split).items():
            name = stem.removesuffix("_leftImg8bit")
            if split == "test":  # its label files are placeholders
                listing.add(split, Sample(name, image, None))
            elif mask := masks.get(f"{name}_gtFine_labelIds"):
                listing.add(split, Sample(name, image, MaskFile(mask)))
            else:
                listing.error(image, "has no labelIds mask", "Unpack gtFine beside leftImg8bit.")
    return listing
