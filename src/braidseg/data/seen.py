"""What a run trained on, kept so that copies of those pictures can be recognised later."""

import gzip
import json
from contextlib import suppress
from pathlib import Path

from braidseg.data.copies import Look, copies_among
from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.data.survey import survey
from braidseg.errors import say
from braidseg.files import atomic, visible_files
from braidseg.media.images import is_image
from braidseg.run_folder import RunFolder

TRAINED_ON = ("train", "unlabelled")


def _file(run: RunFolder) -> Path:
    """Thumbnails are the dataset's pictures, so they lie with the others."""
    return run.samples("trained-on.json.gz")


def record_training_pictures(run: RunFolder, dataset: Dataset) -> None:
    looks = dataset.looks(dataset.splits["train"] + dataset.unlabelled)
    with atomic(_file(run)) as temporary:
        temporary.write_bytes(gzip.compress(json.dumps(looks).encode(), 1))


def seen_by(run: RunFolder, dataset: Dataset, samples: list[Sample]) -> set[Sample]:
    """Those that the run trained on, also if they were re-encoded or resized since."""
    record = run.split()
    trained_on = {
        name: image for part in TRAINED_ON for name, image in record.get(part, {}).items()
    }
    hashes = set(trained_on.values())
    known = {image for part in record.values() for image in part.values()}
    seen = {sample for sample in samples if dataset.facts[sample].image_hash in hashes}
    new = [sample for sample in samples if dataset.facts[sample].image_hash not in known]
    if not new:
        return seen
    looks = _stored(run) or _still_there(run, trained_on)
    if len({look.image_hash for look in looks}) < len(hashes):
        say(
            f"{run.path} has no thumbnails of its training images, and some of them are gone, "
            "so re-encoded or resized copies of those cannot be recognised."
        )
    return seen | {new[place] for place in copies_among(dataset.looks(new), looks)}


def _stored(run: RunFolder) -> list[Look]:
    with suppress(OSError, EOFError, ValueError, TypeError):
        return [Look(*row) for row in json.loads(gzip.decompress(_file(run).read_bytes()))]
    return []


def _still_there(run: RunFolder, trained_on: dict[str, str]) -> list[Look]:
    """For a run whose samples were deleted, or that kept none: from its own dataset."""
    if not (root := run.config()["data"]["root"]):
        return []
    stems, hashes = {name.rpartition("/")[2] for name in trained_on}, set(trained_on.values())
    paths = [path for path in visible_files(Path(root)) if is_image(path) and path.stem in stems]
    facts = survey(run.path, [Sample(str(path), path, None) for path in paths])
    return [Look.of(sample, seen) for sample, seen in facts.items() if seen.image_hash in hashes]
