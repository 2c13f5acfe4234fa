"""Archives for the Cityscapes and PASCAL VOC evaluation servers."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from braidseg.data.dataset import Dataset
from braidseg.data.layouts import cityscapes, voc
from braidseg.errors import UserError
from braidseg.evaluation.evaluate import Predict
from braidseg.ownership import OutputFile


def write_submission(predict: Predict, dataset: Dataset, split: str, path: Path) -> None:
    official = {"cityscapes": cityscapes.CLASSES, "voc": voc.CLASSES}.get(dataset.layout, [])
    value_of = {entry.name: entry.values[0] for entry in official}
    if set(dataset.labels.names) != set(value_of):
        raise UserError("--submission needs Cityscapes or VOC, with their own classes.")
    suffixes = (".zip",) if dataset.layout == "cityscapes" else (".tgz", ".tar.gz")
    if not path.name.endswith(suffixes):
        raise UserError(
            f"--submission {path}: the {dataset.layout} server wants a {suffixes[0]} file."
        )
    values = np.array([value_of[name] for name in dataset.labels.names], np.uint8)
    samples = tqdm(dataset.samples(split), "Predicting", disable=None)
    masks = ((Path(sample.name).name, values[predict(sample)]) for sample in samples)

    with OutputFile(path, "--submission").write() as temporary:
        if dataset.layout == "cityscapes":
            with zipfile.ZipFile(temporary, "w") as zipped:
                for name, mask in masks:
                    zipped.writestr(f"{name}.png", _png(Image.fromarray(mask)))
            return
        palette = np.array([entry.colour for entry in official], np.uint8).tobytes()
        with tarfile.open(temporary, "w:gz") as tarred:
            for name, mask in masks:
                image = Image.fromarray(mask)
                image.putpalette(palette)
                contents = _png(image)
                member = tarfile.TarInfo(
                    f"results/VOC2012/Segmentation/comp6_{split}_cls/{name}.png"
                )
                member.size = len(contents)
                tarred.addfile(member, io.BytesIO(contents))


def _png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
