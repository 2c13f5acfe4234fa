"""Images with mask files, in folders of the usual names. Roboflow's export is one of these."""

from pathlib import Path

from braidseg.data.layouts import class_lists, split_lists
from braidseg.data.layouts.pairing import pair
from braidseg.data.listing import Listing
from braidseg.data.options import DataOptions
from braidseg.images import is_image


def read(root: Path, files: list[Path], options: DataOptions) -> Listing:
    is_roboflow = bool(class_lists.find(files, ("_classes.csv",)))
    listing = Listing("roboflow" if is_roboflow else "folders")
    listing.use_class_list(class_lists.read_any(files))
    pair([path for path in files if is_image(path)], root, options, listing)
    split_lists.apply(files, listing)
    return listing
