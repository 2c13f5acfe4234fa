"""A teacher's class probabilities for every training picture, computed once and cached."""

from pathlib import Path

import numpy as np
from filelock import FileLock
from scipy.special import softmax
from tqdm import tqdm

from braidseg.cache import TEACHERS, Room, mark_used
from braidseg.data.classes import class_key
from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.data.seen import seen_by
from braidseg.errors import UserError, say, shortlist
from braidseg.files import atomic, cache_dir, file_hash, file_stamp, json_hash
from braidseg.inference.loading import is_export, load_segmenter, model_file
from braidseg.inference.onnx_file import OnnxFile
from braidseg.run_folder import RunFolder
from braidseg.spec import read_spec
from braidseg.targets import is_own

CACHE_VERSION = 2
TEMPERATURE = 2  # softens the probabilities (Hinton et al., 2015)


def check_teacher(teacher: Path, dataset: Dataset) -> None:
    path = model_file(teacher)
    spec = OnnxFile.read(path).spec if is_export(path) else read_spec(path)
    if not is_export(path) and not is_own(spec.architecture):
        raise UserError(
            f"teacher={teacher} is not one of braidseg's networks, so its code is not run. Give "
            f"its export instead: braidseg export {teacher} --trust-code --out teacher.onnx"
        )
    if unshared := sorted(
        {*map(class_key, spec.labels.names)} ^ {*map(class_key, dataset.labels.names)}
    ):
        raise UserError(
            f"teacher={teacher} and {dataset.root} must have the same classes, but only one of "
            f"them has {shortlist(unshared)}. Train the teacher on this data."
        )
    run = RunFolder(path.parent)
    if is_export(path) or not run.exists():
        say(f"{teacher} does not say what it trained on. Make sure it saw no val or test image.")
        return
    # A picture that the student's own train split has too is the dataset's fault, and told as such.
    own = {dataset.facts[sample].image_hash for sample in dataset.splits["train"]}
    for split in ("val", "test"):
        seen = seen_by(run, dataset, dataset.splits.get(split, []))
        if known := sorted(s.name for s in seen if dataset.facts[s].image_hash not in own):
            raise UserError(
                f"teacher={teacher} was trained on {split} images ({shortlist(known)}), which "
                "would flatter its student's scores. Use the teacher's data.* settings."
            )


def teacher_probabilities(
    teacher: Path, dataset: Dataset, samples: set[Sample]
) -> dict[Sample, Path]:
    """Each file holds bytes (classes, h, w), in 255ths. Most are zero, so they compress well."""
    names = dataset.labels.names
    weights = model_file(teacher)
    stamp = file_stamp(weights)
    folder = cache_dir(TEACHERS) / json_hash(
        [file_hash(weights), names, TEMPERATURE, dataset.photo_range, CACHE_VERSION]
    )
    files = {sample: folder / f"{dataset.facts[sample].image_hash}.npz" for sample in samples}
    with FileLock(folder.with_suffix(".lock")):  # one process asks, and the others wait for it
        mark_used(next(iter(files.values())))
        if missing := [sample for sample, path in files.items() if not path.exists()]:
            say(f"Asking the teacher about {len(missing)} pictures, once")
            segmenter = load_segmenter(teacher, None, trust_code=False)
            if file_stamp(weights) != stamp:  # its answers would be kept as the old weights'
                raise UserError(
                    f"teacher={teacher} changed while it was read. If it is still training, "
                    "wait until it ends."
                )
            order = [[*map(class_key, segmenter.classes)].index(class_key(name)) for name in names]
            for sample in tqdm(missing, leave=False, disable=None):
                logits = segmenter.logits(dataset.read_photo(sample)).transpose(2, 0, 1)[order]
                soft = (255 * softmax(logits / TEMPERATURE, 0)).round().astype(np.uint8)
                with atomic(files[sample]) as temporary:
                    np.savez_compressed(temporary, probabilities=soft)
                mark_used(files[sample])
            Room().make()
    return files
