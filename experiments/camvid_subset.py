"""Links some of CamVid's frames, in SegNet's layout, into a folder of their own.

python experiments/camvid_subset.py CAMVID OUT held-out
    For data=custom. It trains without the sequence 0006R0, and validates on it.
python experiments/camvid_subset.py CAMVID OUT 10
    For data=camvid. It trains on so many evenly spaced frames, validates on a fifth as many of
    val's, and has all of test.
"""

import sys
from pathlib import Path

from braidseg.data.layouts.camvid import GROUPS

SEQUENCE = "0006R0"


def evenly_spaced(frames: list[Path], count: int) -> list[Path]:
    return [frames[int((n + 0.5) * len(frames) / count)] for n in range(count)]


def link(frames: list[Path], images: Path, masks: Path) -> None:
    for frame in frames:
        (mask,) = frame.parent.with_name(f"{frame.parent.name}annot").glob(f"{frame.stem}.*")
        for folder, file in ((images, frame), (masks, mask)):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / file.name).symlink_to(file)


def main(camvid: Path, out: Path, choice: str) -> None:
    train, val, test = (sorted((camvid / name).iterdir()) for name in ("train", "val", "test"))
    if choice == "held-out":
        # In CamVid's own layout, a frame's name would decide its split.
        for split, is_held in (("train", False), ("val", True)):
            frames = [frame for frame in train if (SEQUENCE in frame.name) == is_held]
            link(frames, out / split / "images", out / split / "masks")
        (out / "classes.txt").write_text("\n".join([*GROUPS, "void"]))
    else:
        train, val = evenly_spaced(train, int(choice)), evenly_spaced(val, int(choice) // 5)
        for split, frames in {"train": train, "val": val, "test": test}.items():
            link(frames, out / split, out / f"{split}annot")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3])
