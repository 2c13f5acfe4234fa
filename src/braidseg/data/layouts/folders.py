"""Images with mask files, in folders of the usual names. Roboflow's export is one of these."""

from pathlib import Path

from braidseg.data.layouts import class_lists
from braidseg.data.layouts.pairing import pair
from braidseg.data.listing import Listing
from braidseg.data.options import DataOptions
from braidseg.errors import UserError
from braidseg.images import is_image


def read(root: Path, files: list[Path], options: DataOptions) -> Listing:
    is_roboflow = bool(class_lists.find(files, ("_classes.csv",)))
    listing = Listing("roboflow" if is_roboflow else "folders")
    lists = {p: class_lists.read_names(p) for p in class_lists.find(files, class_lists.NAME_LISTS)}
    lists |= {p: class_lists.read_table(p) for p in class_lists.find(files, class_lists.TABLES)}
    for path, classes in lists.items():
        if listing.classes and set(classes) != set(listing.classes):
            raise UserError(
                f"{next(iter(lists))} and {path} list different classes. Make them agree."
            )
        listing.classes = classes
    listing.by_colour = any(entry.colour for entry in listing.classes)
    if not listing.by_colour:
        listing.classes.sort(key=lambda entry: entry.values)
    pair([path for path in files if is_image(path)], root, options, listing)
    return listing
