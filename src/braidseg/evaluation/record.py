"""Stores a split's scores in a run, with all that a report needs to show them."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.data.names import SPLITS
from braidseg.evaluation.evaluate import Evaluation, spread_over
from braidseg.files import atomic, read_text, spreadsheet_text, write_json, write_text
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.torch_backend import TorchBackend
from braidseg.models.multipath import AlignedFusion
from braidseg.run_folder import RunFolder
from braidseg.scaling import resize_labels, resize_rgb, size_of

SAMPLES = 4
SAMPLE_SIDE = 512


def record(
    run: RunFolder, evaluation: Evaluation, segmenter: Segmenter, dataset: Dataset, split: str
) -> None:
    samples = dataset.labelled(split)
    scored = [(row["miou"], s) for row, s in zip(evaluation.per_image, samples, strict=True)]
    worst = sorted((pair for pair in scored if pair[0] is not None), key=lambda pair: pair[0])
    # The typical ones are the same for every run on this data, so that they can be compared.
    chosen = {"typical": spread_over(samples, SAMPLES), "worst": [s for _, s in worst[:SAMPLES]]}
    miou = {sample: value for value, sample in scored}
    folder, index = run.samples(split), []
    shutil.rmtree(folder, ignore_errors=True)
    for kind, group in chosen.items():
        for number, sample in enumerate(group):
            _save_sample(folder / f"{kind}{number}", sample, segmenter, dataset)
            index.append(
                {"file": f"{kind}{number}", "kind": kind, "name": sample.name, "miou": miou[sample]}
            )
    write_json(folder / "index.json", index)
    _save_per_image(run.per_image_file, evaluation, split)
    write_json(run.metrics_file, run.metrics() | {split: evaluation.metrics})


def _save_per_image(path: Path, evaluation: Evaluation, split: str) -> None:
    earlier = csv.DictReader(io.StringIO(read_text(path) if path.exists() else ""))
    text, others = io.StringIO(), set(SPLITS) - {split}
    writer = csv.DictWriter(text, ["split", "name", "miou", "pixel_accuracy"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(row for row in earlier if row.get("split") in others)
    for row in evaluation.per_image:
        writer.writerow(row | {"split": split, "name": spreadsheet_text(row["name"])})
    write_text(path, text.getvalue())


def _save_sample(prefix: Path, sample: Sample, segmenter: Segmenter, dataset: Dataset) -> None:
    rgb = dataset.read_photo(sample)
    shrink = min(1, SAMPLE_SIDE / max(size_of(rgb)))
    size = max(1, round(rgb.shape[0] * shrink)), max(1, round(rgb.shape[1] * shrink))
    prediction, offsets = _predict_with_offsets(segmenter, rgb)
    with atomic(Path(f"{prefix}-image.jpg")) as temporary:
        Image.fromarray(resize_rgb(rgb, size)).save(temporary, quality=88)
    for kind, labels in (("truth", dataset.read_labels(sample)), ("prediction", prediction)):
        dataset.labels.save_mask(resize_labels(labels, size), Path(f"{prefix}-{kind}.png"))
    if offsets:
        with atomic(Path(f"{prefix}-offsets.npz")) as temporary:
            np.savez_compressed(temporary, low=offsets[0], high=offsets[1])


def _predict_with_offsets(
    segmenter: Segmenter, rgb: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Also AAFM's two offset fields, (2, h, w) each, if the network has them."""
    assert isinstance(segmenter.backend, TorchBackend)
    offsets: list[np.ndarray] = []
    hooks = [
        field.register_forward_hook(lambda _, __, out: offsets.append(out[0].half().cpu().numpy()))
        for layer in segmenter.backend.model.modules()
        if isinstance(layer, AlignedFusion)
        for field in (layer.low_offsets, layer.high_offsets)
    ]
    labels = segmenter(rgb)
    for hook in hooks:
        hook.remove()
    return labels, offsets
