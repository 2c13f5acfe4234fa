"""Photos and video frames without labels, for a teacher to label."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from filelock import FileLock
from PIL import Image
from tqdm import tqdm

from braidseg.cache import FRAMES, Room, mark_used
from braidseg.data.copies import Look, copies_among
from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.data.problems import Problem, refuse_errors
from braidseg.data.survey import survey
from braidseg.errors import UserError
from braidseg.files import atomic, cache_dir, file_hash, read_json, visible_files, write_json
from braidseg.media.images import is_image
from braidseg.media.video import frame_count, is_video, read_frames
from braidseg.ownership import holds_results
from braidseg.run_folder import RunFolder

FRAMES_A_SECOND = 2  # closer frames teach little more, and each costs a pass of the teacher


def with_unlabelled(dataset: Dataset, source: Path) -> Dataset:
    """Adds the pictures in a folder or a video, except copies of those that score the run."""
    if not source.exists():
        raise UserError(f"data.unlabelled={source} does not exist. Give a folder or a video.")
    images: list[Path] = []
    for path in _footage(source, dataset.root):
        images += _frames(path) if is_video(path) else [path]
    samples = [Sample(str(path), path, None) for path in images]
    if not images:
        raise UserError(f"data.unlabelled={source} holds no photos or videos outside the dataset.")
    facts = survey(source, samples)
    refuse_errors(error for seen in facts.values() for error in seen.errors)

    scoring = dataset.looks([*dataset.splits["val"], *dataset.splits.get("test", [])])
    leaked = copies_among([Look.of(*item) for item in facts.items()], scoring)
    kept = [sample for place, sample in enumerate(facts) if place not in leaked]
    problems = []
    if not kept:
        raise UserError(f"data.unlabelled={source} holds no photos or videos but val's and test's.")
    if dropped := len(facts) - len(kept):
        message = f"{dropped} of the pictures in {source} are in val or test, so they are left out."
        problems.append(Problem(message, severity="warning"))
    return replace(
        dataset,
        unlabelled=sorted(kept, key=lambda sample: facts[sample].image_hash),
        facts=dataset.facts | facts,
        problems=dataset.problems + problems,
    )


def _footage(source: Path, dataset_root: Path) -> list[Path]:
    """Photos and videos. The dataset's masks and braidseg's own results are neither."""
    root = dataset_root.resolve()

    @cache
    def is_ours(folder: Path) -> bool:
        if RunFolder(folder).exists() or holds_results(folder):
            return True
        return folder.resolve().is_relative_to(root) or (
            folder != source and is_ours(folder.parent)
        )

    files = (
        [f for f in visible_files(source) if not is_ours(f.parent)] if source.is_dir() else [source]
    )
    return [path for path in files if is_image(path) or is_video(path)]


def _frames(video: Path) -> list[Path]:
    """Training draws frames in any order, so they are decoded once, into the cache."""
    folder = cache_dir(FRAMES) / file_hash(video)
    index = folder / "index.json"
    with FileLock(folder.with_suffix(".lock")):
        mark_used(index)
        if not index.exists() or not all((folder / name).exists() for name in read_json(index)):
            names: dict[int, str] = {}
            for frame in tqdm(read_frames(video), video.name, frame_count(video), disable=None):
                if (slot := int(frame.time * FRAMES_A_SECOND)) not in names:
                    names[slot] = f"{slot:06}.jpg"
                    with atomic(folder / names[slot]) as temporary:
                        Image.fromarray(frame.rgb).save(temporary, quality=95)
            write_json(index, list(names.values()))
            Room().make()
        return [folder / name for name in read_json(index)]
