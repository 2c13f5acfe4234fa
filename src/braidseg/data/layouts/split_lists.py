"""train.txt, val.txt and test.txt beside a folder of images: one image or folder a line."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from braidseg.data.listing import Listing, Sample
from braidseg.data.names import UNSPLIT, fold, split_named
from braidseg.errors import shortlist
from braidseg.files import read_lines


def apply(files: list[Path], listing: Listing) -> None:
    """Deals the images to the splits that list them, if their folders name none."""
    lists = {
        p: split for p in files if p.suffix.lower() == ".txt" and (split := split_named(p.stem))
    }
    if set(listing.splits) != {UNSPLIT}:
        return
    if not (lists := {path: split for path, split in lists.items() if read_lines(path)}):
        return
    listed_in: dict[Sample, Path] = {}
    for path, split in lists.items():
        for sample in listed(path, listing.samples, listing):
            if lists[other := listed_in.setdefault(sample, path)] != split:
                listing.error(sample.image, f"is in both {other} and {path}", "Keep it in one.")

    for sample in listing.splits.pop(UNSPLIT):
        if sample in listed_in:
            listing.add(lists[listed_in[sample]], sample)
        elif "train" in lists.values():
            listing.warn(sample.image, "is in no split's list", "Unlisted photos are left out.")
        else:
            listing.add("train", sample)


def listed(path: Path, samples: list[Sample], listing: Listing) -> list[Sample]:
    by_ending, by_folder = defaultdict(list), defaultdict(list)
    for sample in samples:
        for ending in _endings(sample.name):
            by_ending[ending].append(sample)
            by_folder[ending[:-1]].append(sample)
    members, unknown = [], []
    for line in read_lines(path):
        first = line.replace(",", " ").partition(" ")[0]  # the mask's path may follow
        names = (form for text in (line, first) for form in (text, text.rpartition(".")[0]))
        found = next((by_ending[e] for n in names for e in _endings(n) if e in by_ending), [])
        if len(found) == 1:
            members += found
        elif inside := by_folder.get(_endings(f"{line}/*")[0][:-1]):
            members += inside
        else:
            unknown.append(line)
    if unknown:
        what = f"lists {shortlist(unknown)}, which fit no image or several"
        listing.error(path, what, "Correct or remove those lines.")
    return members


def _endings(name: str) -> list[tuple[str, ...]]:
    """A path's last parts, the longest first: lists often hold paths of another machine."""
    parts = PurePosixPath(fold(name).replace("\\", "/")).parts
    return [parts[start:] for start in range(len(parts))]
