"""From bytes to labels, every network against eager half precision, taking turns in one run.

python benchmarks/gpu/inference.py OUT.csv [--tiny]
"""

import copy
import sys
from pathlib import Path

import numpy as np
import pandas
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import braidseg
from braidseg.inference.backends import Backend
from braidseg.inference.benchmark import PAPER_SIZE, Contender, made_up_frame, time_side_by_side
from braidseg.inference.devices import best_device
from braidseg.inference.gpu_backend import GpuBackend
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.torch_backend import FromBytes
from braidseg.labels import LabelSet
from braidseg.scaling import InputSize, Size
from braidseg.spec import ModelSpec

CLASSES = 19
MULTIPATH = ("baseline", "plus_aux", "light_aux", "plus_aafm", "plus_cgm", "full")
OTHERS = ("aspp_resnet", "braid_n", "braid_s", "braid_m", "braid_l", "braid_teacher")
CASES = [
    *((name, {}, PAPER_SIZE) for name in MULTIPATH),
    ("full", {"auxiliary_pairs": 1}, PAPER_SIZE),
    *((name, {}, PAPER_SIZE) for name in OTHERS),
    ("aspp_resnet", {}, (513, 513)),
]
TINY_CASES = [("baseline", {}, (32, 64)), ("braid_n", {}, (32, 64))]


class EagerHalf(Backend):
    """The usual way: `network.half()`, then interpolation and argmax on the device."""

    name, precision, threads = "eager torch", "float16", 1

    def __init__(self, network: nn.Module) -> None:
        self.device = best_device()
        self.model = FromBytes(network.half()).eval().to(self.device)

    @torch.inference_mode()
    def run(self, rgb: np.ndarray) -> Tensor:
        images = self.model.normalise(torch.from_numpy(rgb[None]).to(self.device))
        return self.model.network(images.half().contiguous()).logits

    def to_labels(self, logits: Tensor, size: Size) -> np.ndarray:
        return F.interpolate(logits, size, mode="bilinear").argmax(1)[0].byte().cpu().numpy()


def both_ways(name: str, options: dict[str, int], size: Size) -> list[Contender]:
    with torch.device(best_device()):
        network = braidseg.create_model(name, CLASSES, pretrained=False, **options)
    labels = LabelSet.named([*map(str, range(CLASSES))])
    spec = ModelSpec(name, {}, labels, InputSize(*size, exact=True))
    name += "".join(f" {key}={value}" for key, value in options.items())
    backends = EagerHalf(copy.deepcopy(network)), GpuBackend(network, size)
    return [Contender(name, Segmenter(b, spec), made_up_frame(size), 0, 0) for b in backends]


def main(out: Path, is_tiny: bool) -> None:
    torch.manual_seed(0)
    contenders = [c for case in (TINY_CASES if is_tiny else CASES) for c in both_ways(*case)]
    timings = pandas.DataFrame(time_side_by_side(contenders, seconds=0 if is_tiny else 0.4))
    eager, ours = (timings[start::2].reset_index() for start in (0, 1))
    table = ours[["model", "size", "median_ms", "p95_ms", "fps"]].assign(
        eager_ms=eager["median_ms"],
        times_eager=eager["median_ms"] / ours["median_ms"],
        share_of_baseline=ours["fps"] / ours["fps"][0],
        eager_share_of_baseline=eager["fps"] / eager["fps"][0],
    )
    table.round(3).to_csv(out, index=False)
    print(table.round(2).to_string(index=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--tiny" in sys.argv)
