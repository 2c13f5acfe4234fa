"""Links some of CamVid's frames into a folder that `data=camvid data.root=OUT` reads.

python experiments/camvid_subset.py CAMVID OUT held-out
    Trains without the sequence 0006R0, and validates on it. There is no test split.
python experiments/camvid_subset.py CAMVID OUT 10
    Trains on so many evenly spaced frames, validates on a fifth as many, and keeps all of test.
"""

import sys
from pathlib import Path

SEQUENCE = "0006R0"


def evenly_spaced(frames: list[Path], count: int) -> list[Path]:
    return [frames[int((n + 0.5) * len(frames) / count)] for n in range(count)]


def link(frames: list[Path], folder: Path) -> None:
    for suffix in ("", "annot"):
        target = folder.with_name(folder.name + suffix)
        target.mkdir(parents=True)
        for frame in frames:
            (file,) = frame.parent.with_name(frame.parent.name + suffix).glob(f"{frame.stem}.*")
            (target / file.name).symlink_to(file)


def main(camvid: Path, out: Path, choice: str) -> None:
    train, val, test = (sorted((camvid / name).iterdir()) for name in ("train", "val", "test"))
    if choice == "held-out":
        link([frame for frame in train if SEQUENCE not in frame.name], out / "train")
        link([frame for frame in train if SEQUENCE in frame.name], out / "val")
    else:
        link(evenly_spaced(train, int(choice)), out / "train")
        link(evenly_spaced(val, int(choice) // 5), out / "val")
        link(test, out / "test")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3])
