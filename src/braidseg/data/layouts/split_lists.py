"""train.txt, val.txt and test.txt beside a folder of images: one image a line."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from braidseg.data.layouts.pairing import fold
from braidseg.data.listing import SPLIT_NAMES, UNSPLIT, Listing, Sample
from braidseg.errors import shortlist
from braidseg.files import read_lines


def apply(files: list[Path], listing: Listing) -> None:
    """Deals the images to the splits that list them, if their folders name none."""
    lists = [p for p in files if p.suffix.lower() == ".txt" and p.stem.lower() in SPLIT_NAMES]
    if not lists or set(listing.splits) != {UNSPLIT}:
        return
    by_ending = defaultdict(list)
    for sample in listing.samples:
        for ending in _endings(sample.name):
            by_ending[ending].append(sample)

    listed_in: dict[Sample, Path] = {}
    for path in lists:
        unknown = []
        for line in read_lines(path):
            first = line.replace(",", " ").partition(" ")[0]  # the mask's path may follow
            names = (form for text in (line, first) for form in (text, text.rpartition(".")[0]))
            found = next((by_ending[e] for n in names for e in _endings(n) if e in by_ending), [])
            if len(found) != 1:
                unknown.append(line)
            elif (other := listed_in.setdefault(found[0], path)).stem != path.stem:
                listing.error(f"{found[0].image} is in both {other} and {path}. Keep it in one.")
        if unknown:
            listing.error(
                f"{path} lists {shortlist(unknown)}, which fit no image or several. "
                "Correct or remove those lines."
            )

    lists_train = any(SPLIT_NAMES[path.stem.lower()] == "train" for path in lists)
    for sample in listing.splits.pop(UNSPLIT):
        if sample in listed_in:
            listing.add(SPLIT_NAMES[listed_in[sample].stem.lower()], sample)
        elif lists_train:
            listing.warn(f"{sample.image} is in no split's list, and is left out.")
        else:
            listing.add("train", sample)


def _endings(name: str) -> list[tuple[str, ...]]:
    """A path's last parts, the longest first: lists often hold paths of another machine."""
    parts = PurePosixPath(fold(name).replace("\\", "/")).parts
    return [parts[start:] for start in range(len(parts))]
