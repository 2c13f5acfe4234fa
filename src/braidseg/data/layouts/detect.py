"""Recognises a dataset folder by its contents."""

from contextlib import suppress
from pathlib import Path

from braidseg.data.layouts import (
    camvid,
    cityscapes,
    coco,
    cvat,
    folders,
    labelme,
    nnunet,
    other_tools,
    ultralytics,
    voc,
)
from braidseg.data.listing import JSON_FILES_TRIED, Folder, Listing, Reader
from braidseg.data.options import DataOptions
from braidseg.errors import UserError, shortlist
from braidseg.files import read_json, visible_files
from braidseg.ownership import holds_results
from braidseg.run_folder import RunFolder

# Layouts with fixed folders, which data.images and data.masks overrule. CVAT's look like VOC's.
FIXED: tuple[Reader, ...] = (cityscapes.read, cvat.read, voc.read, camvid.read, nnunet.read)
FREE: tuple[Reader, ...] = (labelme.read, coco.read, ultralytics.read, folders.read)


def list_dataset(root: Path, options: DataOptions) -> Listing:
    if not root.is_dir():
        raise UserError(f"The dataset {root} is not a folder. Check the path (data.root).")
    folder = Folder(root, _without_results(visible_files(root), root), options)
    for read in FREE if folder.is_chosen else FIXED + FREE:
        if (listing := read(folder)) and (listing.splits or listing.problems):
            if read is labelme.read and not folder.is_chosen:
                _tell_of_other_labels(listing, folder)
            return listing
    other_tools.refuse_if_known(folder)
    for path in folder.with_suffix(".json")[:JSON_FILES_TRIED]:
        read_json(path)  # a broken file of labels is the likely cause, so let it speak
    raise UserError(
        f"No labelled images were found in {root}. It should hold photos with masks of like "
        "names, or a COCO, CVAT, Labelme, nnU-Net, Roboflow or YOLO export."
    )


def _tell_of_other_labels(listing: Listing, folder: Folder) -> None:
    """A few Labelme files that are added to an export must not silently take its place."""
    if len(listing.samples) == len(folder.pictures):
        return
    stems = {sample.image.stem for sample in listing.samples}
    for read in FREE[1:]:
        with suppress(UserError):
            samples = other.samples if (other := read(folder)) else []
            if lost := [s.image.name for s in samples if s.mask and s.image.stem not in stems]:
                # What pairs up as photos and masks may only be a converter's leftovers.
                tell = listing.warn if read is folders.read else listing.error
                tell(
                    folder.root,
                    f"has Labelme's files, and labels of another kind for {shortlist(lost, 3)}",
                    "Only one kind is read. Export them all from one tool, or move one kind out.",
                )
                return


def _without_results(files: list[Path], root: Path) -> list[Path]:
    """Predictions, reports and runs that lie in a dataset's folder are not its labels."""
    depth = len(root.parts)
    tops = {path.parts[depth] for path in files if len(path.parts) > depth + 1}
    ours = {top for top in tops if holds_results(root / top) or RunFolder(root / top).exists()}
    return [path for path in files if path.parts[depth] not in ours]
