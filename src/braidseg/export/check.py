"""Compares an export with its run on val images, and words the result."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnxruntime
from tqdm import tqdm

from braidseg.data.dataset import Dataset
from braidseg.data.listing import Sample
from braidseg.evaluation.evaluate import spread_over
from braidseg.evaluation.scores import Confusion, class_iou, miou
from braidseg.inference.loading import from_onnx
from braidseg.inference.onnx_file import OnnxFile
from braidseg.inference.segmenter import Segmenter
from braidseg.scaling import Size

STANDALONE_IMAGES = 4
MAX_STANDALONE_VALUES = 2**26  # the whole file upsamples every logit, as floats
VALUES_BESIDE_LOGITS = 8  # for each pixel: the image as floats, and the winners as int64
TINY_SHARE = 0.001  # of the labelled pixels; the IoU of a smaller class is mostly chance
NEARLY_ALL = 0.995  # of the labelled pixels
UNFOUND_IOU = 0.01


class Limits(NamedTuple):
    least_agreement: float
    miou_loss: float
    class_loss: float = np.inf


LIMITS = {"float32": Limits(0.995, 0.002), "int8": Limits(0.9, 0.01, 0.05)}
HALF_PRECISION_LIMITS = Limits(0.98, 0.01)


@dataclass(frozen=True)
class ExportCheck:
    images: int
    backend: str
    precision: str
    agreement: float
    standalone_agreement: float
    run_miou: float  # in the end, at the scale that the run trained for
    export_miou: float
    class_losses: dict[str, float]  # of IoU, for the classes that are not tiny
    only_class: str | None  # if the run finds no other
    layers: int
    float_layers: int
    size: Size | None

    @property
    def faults(self) -> list[str]:
        limits = LIMITS.get(self.precision, HALF_PRECISION_LIMITS)
        faults = []
        if (agreement := min(self.agreement, self.standalone_agreement)) < limits.least_agreement:
            faults.append(f"it agrees with its run on {agreement:.1%} of pixels")
        if self.run_miou - self.export_miou >= limits.miou_loss:
            faults.append(
                f"mIoU goes from {100 * self.run_miou:.1f} to {100 * self.export_miou:.1f}"
            )
        return faults + [
            f"{name} loses {100 * loss:.1f} points of IoU"
            for name, loss in self.class_losses.items()
            if loss >= limits.class_loss
        ]

    def describe(self, out: str) -> str:
        """What `braidseg export` prints, once it has written `out`."""
        before, after = 100 * self.run_miou, 100 * self.export_miou
        finding = f"{self.agreement:.2%} of pixels agree with the run"
        if self.only_class is not None:
            finding = f"the model predicts one class, {self.only_class}, everywhere"
        at_size = " at {}x{}".format(*self.size) if self.size else ""
        lines = [
            f"Wrote {out}. On {self.images} val images ({self.backend}, {self.precision}), "
            f"{finding}; mIoU {before:.2f} becomes {after:.2f} ({after - before:+.2f}){at_size}."
        ]
        if self.only_class is not None:
            lines.append("So the check shows little. Train for longer, or check the labels.")
        if self.precision == "int8":
            lines.append(f"Kept {self.float_layers} of {self.layers} layers in floating point.")
        return "\n".join(lines)


class Checker:
    """Runs the reference once, for any number of exports of it. `size` is theirs, if fixed."""

    def __init__(
        self, reference: Segmenter, dataset: Dataset, samples: list[Sample], size: Size | None
    ) -> None:
        self.reference, self.dataset, self.samples, self.size = reference, dataset, samples, size
        confusion = Confusion(len(dataset.labels))
        self.packed_labels = []  # as they are, those of many large photos would not fit
        for sample in tqdm(samples, "Scoring the run", leave=False, disable=None):
            labels = reference(dataset.read_photo(sample))
            confusion.add(dataset.read_labels(sample), labels)
            self.packed_labels.append(zlib.compress(labels.data, 1))
        self.counts = confusion.counts

    def check(self, file: OnnxFile) -> ExportCheck:
        exported, names = from_onnx(file, None), self.dataset.labels.names
        confusion, agreements = Confusion(len(names)), []
        samples = tqdm(self.samples, "Checking", leave=False, disable=None)
        for sample, packed in zip(samples, self.packed_labels, strict=True):
            labels = exported(self.dataset.read_photo(sample))
            confusion.add(self.dataset.read_labels(sample), labels)
            agreements.append(
                np.mean(labels.ravel() == np.frombuffer(zlib.decompress(packed), "B"))
            )
        losses = class_iou(self.counts) - class_iou(confusion.counts)
        not_tiny = np.flatnonzero(self.counts.sum(1) > TINY_SHARE * self.counts.sum())
        return ExportCheck(
            images=len(self.samples),
            backend=exported.backend.name,
            precision=exported.backend.precision,
            agreement=float(np.mean(agreements)),
            standalone_agreement=self._standalone_agreement(file),
            run_miou=miou(self.counts),
            export_miou=miou(confusion.counts),
            class_losses={names[i]: float(losses[i]) for i in not_tiny},
            only_class=_only_class(self.counts, names),
            layers=file.layers,
            float_layers=file.float_layers,
            size=self.size,
        )

    def _standalone_agreement(self, file: OnnxFile) -> float:
        """Runs the whole file as another program would, from raw bytes."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.enable_cpu_mem_arena = False  # it would hold on to the largest image's tensors
        contents = file.to_bytes(fixed=self.size is not None)
        session = onnxruntime.InferenceSession(contents, options, ["CPUExecutionProvider"])
        most_pixels = MAX_STANDALONE_VALUES / (len(self.dataset.labels) + VALUES_BESIDE_LOGITS)
        agreements = []
        for sample in spread_over(self.samples, STANDALONE_IMAGES):
            rgb = self.dataset.read_photo(sample)
            if self.size or rgb.size / 3 > most_pixels:
                rgb = self.reference.scale(rgb)
            (labels,) = session.run(["labels"], {"rgb": rgb[None]})
            agreements.append(np.mean(labels[0] == self.reference(rgb)))
        return float(np.mean(agreements))


def _only_class(counts: np.ndarray, names: tuple[str, ...]) -> str | None:
    """Stray pixels do not make a second class, but a rare class that is really found does."""
    predicted = counts.sum(0)
    commonest = int(predicted.argmax())
    finds_another = (np.delete(class_iou(counts), commonest) >= UNFOUND_IOU).any()
    is_only = predicted[commonest] > NEARLY_ALL * predicted.sum() and not finds_another
    return names[commonest] if is_only else None
