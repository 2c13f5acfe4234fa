"""braid_n against Ultralytics' yolo26n-sem on OpenVINO, with random weights, taking turns.

Ultralytics is AGPL, so it is no dependency. Install it apart:

pip install --no-deps --target ../ultralytics-apart ultralytics
PYTHONPATH=../ultralytics-apart python benchmarks/yolo.py
"""

import braidseg  # noqa: F401  (switches off the libraries' calls home)

# isort: split
import os
from dataclasses import replace

import numpy as np
from contenders import CLASSES, deployed, in_both_precisions, ours
from torch import Tensor, nn

from braidseg.cli import printing
from braidseg.inference.backends import OpenVinoBackend
from braidseg.inference.benchmark import Contender, time_side_by_side
from braidseg.inference.onnx_file import OnnxFile
from braidseg.inference.segmenter import Segmenter
from braidseg.scaling import Size, size_of

AS_EXPORTED, WITH_OUR_LABELS = "yolo26n-sem as exported", "yolo26n-sem with our labels"


class Yolo(nn.Module):
    def __init__(self) -> None:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
        from ultralytics.nn.tasks import SemanticSegmentationModel

        super().__init__()
        self.whole = SemanticSegmentationModel("yolo26n-sem.yaml", nc=CLASSES, verbose=False)

    def forward(self, images: Tensor) -> Tensor:
        result = self.whole(images)
        return result[0] if self.training else result


class LabelsInTheGraph(OpenVinoBackend):
    """Ultralytics' exports end with a bilinear resize of every logit and an argmax."""

    def __init__(self, file: OnnxFile) -> None:
        model = file.to_model(fixed=True)
        del model.graph.output[1]
        super().__init__(model.SerializeToString(), file.quantised)

    def run(self, rgb: np.ndarray) -> np.ndarray:
        return self.infer(rgb[None])[0]

    def to_labels(self, logits: np.ndarray, size: Size) -> np.ndarray:
        assert size_of(logits) == size
        return logits


def main() -> None:
    contenders: list[Contender] = [*map(deployed, in_both_precisions("braid_n", ours("braid_n")))]
    for file in in_both_precisions(WITH_OUR_LABELS, Yolo()):
        whole = Segmenter(LabelsInTheGraph(file), file.spec)
        contenders += [quick := deployed(file), replace(quick, name=AS_EXPORTED, segmenter=whole)]
    results = time_side_by_side(contenders)
    printing.speeds(results, as_json=False)

    slowest_first = sorted(results, key=lambda result: -result["median_ms"])
    best = {result["model"]: result for result in slowest_first}
    for name in (AS_EXPORTED, WITH_OUR_LABELS):
        ratio = best[name]["median_ms"] / best["braid_n"]["median_ms"]
        print(f"braid_n is {ratio:.2f} times as fast as {name}, each at its best precision.")
    theirs, own = (best[name]["stage_ms"]["network"] for name in (WITH_OUR_LABELS, "braid_n"))
    print(f"The networks alone: {theirs / own:.2f} times.")


if __name__ == "__main__":
    main()
