"""Networks that are partly int8, with the layers that rounding harms most in floating point.

NNCF's `quantize_with_accuracy_control` does this too, but it compiles and scores the network once
for every layer, again and again, and ranks layers on the very images that judge the result.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx
from scipy.special import log_softmax
from tqdm import trange

from braidseg.inference.loading import from_onnx
from braidseg.inference.onnx_file import LAYER_TYPES, OnnxFile, network_within

SPLITS = 16  # each costs two trials, however many layers there are
EXACT = "/exact"  # quantising corrects biases in place, so the originals need other names


def safer_mixes(
    exact: OnnxFile, rounded: OnnxFile, scaled_images: Sequence[np.ndarray]
) -> Iterator[OnnxFile]:
    """Ever less of `rounded`: each does at most half the harm of the last, on these images."""

    def predict(layers: range) -> list[np.ndarray]:
        backend = from_onnx(mix(exact, rounded, layers), None).backend
        return [log_softmax(backend.run(rgb), 2) for rgb in scaled_images]

    def divergence(layers: range) -> float:
        pairs = zip(expected, predict(layers), strict=True)
        return sum(abs(float((np.exp(p) * (p - q)).sum(2).mean())) for p, q in pairs)

    expected = predict(range(0))
    harms = harm_of_each(exact.layers, divergence)
    mildest_first = np.argsort(harms, kind="stable")
    totals, count = harms[mildest_first].cumsum(), len(harms)
    while count := int(np.searchsorted(totals, totals[count - 1] / 2)):
        mixed = mix(exact, rounded, mildest_first[:count].tolist())
        if mixed.quantised:
            yield mixed


def harm_of_each(layers: int, harm_of: Callable[[range], float]) -> np.ndarray:
    """Halves the most harmful stretch of layers, over and over. The rest share their stretch's."""
    harms = {range(layers): 0.0}
    for _ in trange(min(SPLITS, layers - 1), desc="Ranking layers", leave=False, disable=None):
        worst = max((stretch for stretch in harms if len(stretch) > 1), key=harms.__getitem__)
        del harms[worst]
        harms |= {
            half: harm_of(half) for half in (worst[: len(worst) // 2], worst[len(worst) // 2 :])
        }
    shares = np.zeros(layers)
    for stretch, harm in harms.items():
        shares[stretch] = harm / len(stretch)
    return shares


def mix(exact: OnnxFile, rounded: OnnxFile, rounded_layers: Collection[int]) -> OnnxFile:
    """These layers as `rounded` has them, and the others as `exact` has.

    A layer is a convolution or matrix product, with the nodes since the one before.
    """
    graph, rounded_graph = exact.network.graph, rounded.network.graph
    twins = {node.output[0]: node for node in rounded_graph.node}
    made = {output for node in graph.node for output in node.output}
    weights = {tensor.name for tensor in graph.initializer}
    model = onnx.ModelProto()
    model.CopyFrom(exact.network)
    model.graph.ClearField("node")
    for tensor in model.graph.initializer:
        tensor.name += EXACT
    model.graph.initializer.extend(rounded_graph.initializer)

    def add_with_its_rounding(node: onnx.NodeProto) -> None:
        for name in node.input:
            if name in twins and name not in made:
                made.add(name)
                add_with_its_rounding(twins[name])
        model.graph.node.append(node)

    layer = 0
    for node in graph.node:
        if layer in rounded_layers and node.output[0] in twins:
            add_with_its_rounding(twins[node.output[0]])
        else:
            model.graph.node.append(node)
            model.graph.node[-1].input[:] = [
                name + EXACT * (name in weights) for name in node.input
            ]
        layer += node.op_type in LAYER_TYPES
    return replace(exact, network=network_within(model))
