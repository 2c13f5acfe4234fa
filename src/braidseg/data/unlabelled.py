"""Photos and video frames without labels, for a teacher to label."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Problem, Sample
from braidseg.data.splitting import copies
from braidseg.data.survey import survey
from braidseg.errors import UserError
from braidseg.files import atomic, cache_dir, file_hash, read_json, visible_files, write_json
from braidseg.images import is_image
from braidseg.inference.video import is_video, read_frames

FRAMES_A_SECOND = 2  # closer frames teach little more, and each costs a pass of the teacher


def with_unlabelled(dataset: Dataset, source: Path) -> Dataset:
    """Adds the pictures in a folder or a video, except copies of those that score the run."""
    if not source.exists():
        raise UserError(f"data.unlabelled={source} does not exist. Give a folder or a video.")
    # The folder may well hold the dataset too.
    own = {
        path.resolve() for s in dataset.facts for path in (s.image, s.mask and s.mask.path) if path
    }
    images: list[Path] = []
    for path in visible_files(source) if source.is_dir() else [source]:
        if is_video(path):
            images += _frames(path)
        elif is_image(path) and path.resolve() not in own:
            images.append(path)
    facts = survey(source, [Sample(str(path), path, None) for path in dict.fromkeys(images)])
    problems = [Problem(error) for seen in facts.values() for error in seen.errors]
    replace(dataset, problems=problems).refuse_if_broken()

    scoring = {*dataset.splits["val"], *dataset.splits.get("test", [])}
    groups = copies({sample: dataset.facts[sample] for sample in scoring} | facts)
    leaked = {sample for group in groups if scoring.intersection(group) for sample in group}
    kept = [sample for sample in facts if sample not in leaked]
    if not kept:
        raise UserError(
            f"data.unlabelled={source} holds no photos or videos besides the dataset's own."
        )
    if dropped := len(facts) - len(kept):
        message = f"{dropped} of the pictures in {source} are in val or test, so they are left out."
        problems.append(Problem(message, "warning"))
    return replace(
        dataset,
        unlabelled=sorted(kept, key=lambda sample: facts[sample].image_hash),
        facts=dataset.facts | facts,
        problems=dataset.problems + problems,
    )


def _frames(video: Path) -> list[Path]:
    """Training draws frames in any order, so they are decoded once, into the cache."""
    folder = cache_dir("frames") / file_hash(video)
    index = folder / "index.json"
    if index.exists() and all((folder / name).exists() for name in read_json(index)):
        return [folder / name for name in read_json(index)]
    names: dict[int, str] = {}
    for frame in read_frames(video):
        if (slot := int(frame.time * FRAMES_A_SECOND)) not in names:
            names[slot] = f"{slot:06}.jpg"
            with atomic(folder / names[slot]) as temporary:
                Image.fromarray(frame.rgb).save(temporary, quality=95)
    write_json(index, list(names.values()))
    return [folder / name for name in names.values()]
