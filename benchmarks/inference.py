"""Our networks, two peers and eager PyTorch, from bytes to labels, taking turns in one run."""

import braidseg  # noqa: F401  (switches off the libraries' calls home)

# isort: split
from dataclasses import replace

from contenders import CLASSES, deployed, in_both_precisions, ours
from eager import EagerBackend
from peers import DeepLabV3Plus, LrAspp

from braidseg.cli import printing
from braidseg.inference.benchmark import time_side_by_side
from braidseg.inference.segmenter import Segmenter


def main() -> None:
    networks = {name: ours(name) for name in ("full", "baseline", "braid_n", "braid_s")}
    networks |= {peer.__name__: peer(CLASSES) for peer in (LrAspp, DeepLabV3Plus)}
    contenders = [
        deployed(file) for named in networks.items() for file in in_both_precisions(*named)
    ]
    eager = Segmenter(EagerBackend(networks["full"]), contenders[0].segmenter.spec)
    results = time_side_by_side([replace(contenders[0], segmenter=eager), *contenders], seconds=3)
    printing.speeds(results, as_json=False)

    ms = {(result["model"], result["precision"]): result["median_ms"] for result in results[1:]}
    for result in results[1:3]:
        ratio = results[0]["median_ms"] / result["median_ms"]
        print(f"full in {result['precision']} is {ratio:.1f} times as fast as eager PyTorch.")
    ratio = ms["full", "int8"] / ms["braid_n", "int8"]
    print(f"In int8, braid_n is {ratio:.1f} times as fast as full.")


if __name__ == "__main__":
    main()
