"""A teacher's class probabilities for every training picture, computed once and cached."""

from pathlib import Path

import numpy as np
from scipy.special import softmax
from tqdm import tqdm

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.errors import UserError, shortlist
from braidseg.files import atomic, cache_dir, file_hash, json_hash
from braidseg.images import read_rgb
from braidseg.inference.loading import is_export, load_segmenter, model_file
from braidseg.inference.onnx_file import OnnxFile
from braidseg.models.build import OWN_NETWORKS
from braidseg.run_folder import RunFolder
from braidseg.spec import read_spec
from braidseg.training.losses import TEMPERATURE


def check_teacher(teacher: Path, dataset: Dataset) -> None:
    path = model_file(teacher)
    spec = OnnxFile.read(path).spec if is_export(path) else read_spec(path)
    if not is_export(path) and spec.architecture.get("_target_") not in OWN_NETWORKS:
        raise UserError(
            f"teacher={teacher} is not one of braidseg's networks, so its code is not run. Give "
            f"its export instead: braidseg export {teacher} --trust-code --out teacher.onnx"
        )
    if unshared := sorted(set(spec.labels.names) ^ set(dataset.labels.names)):
        raise UserError(
            f"teacher={teacher} and {dataset.root} must have the same classes, but only one of "
            f"them has {shortlist(unshared)}. Train the teacher on this data."
        )
    seen = set(RunFolder(path.parent).split().get("train", {}).values())
    for split in ("val", "test"):
        known = [
            s.name for s in dataset.splits.get(split, []) if dataset.facts[s].image_hash in seen
        ]
        if known:
            raise UserError(
                f"teacher={teacher} was trained on {split} images ({shortlist(known)}), which "
                "would flatter its student's scores. Use the teacher's data.* settings."
            )


def teacher_answers(teacher: Path, dataset: Dataset) -> dict[Sample, Path]:
    """Each file holds bytes (classes, h, w), in 255ths. Most are zero, so they compress well."""
    names = dataset.labels.names
    key = json_hash([file_hash(model_file(teacher)), names, TEMPERATURE])
    answers = {
        sample: cache_dir("teachers") / key / f"{dataset.facts[sample].image_hash}.npz"
        for sample in dataset.labelled("train") + dataset.unlabelled
    }
    if missing := [sample for sample, path in answers.items() if not path.exists()]:
        segmenter = load_segmenter(teacher, None, trust_code=False)
        order = [segmenter.classes.index(name) for name in names]
        for sample in tqdm(missing, "Asking the teacher", leave=False, disable=None):
            logits = segmenter.logits(read_rgb(sample.image)).transpose(2, 0, 1)[order]
            shares = (255 * softmax(logits / TEMPERATURE, 0)).round().astype(np.uint8)
            with atomic(answers[sample]) as temporary:
                np.savez_compressed(temporary, shares=shares)
    return answers
