"""From a floating-point ONNX network to int8."""

import io
import logging
import warnings
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np
import onnx

from braidseg.errors import require
from braidseg.inference.onnx_file import LAYER_TYPES, NETWORK_INPUT, OnnxFile


def quantise(file: OnnxFile, scaled_images: list[np.ndarray]) -> OnnxFile:
    require("nncf", "int8")
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF looks for CUDA
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        import nncf

        nncf.set_log_level(logging.ERROR)
        calibration = nncf.Dataset([{NETWORK_INPUT: rgb[None]} for rgb in scaled_images])
        spared = sorted(_stem_nodes(file.network) | _sampling_nodes(file.network))
        # That evens out the few huge channels of a ViT first, and spares its softmax.
        has_attention = any(node.op_type == "Softmax" for node in file.network.graph.node)
        network = nncf.quantize(
            file.network,
            calibration,
            preset=nncf.QuantizationPreset.MIXED,
            model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
            subset_size=len(scaled_images),
            ignored_scope=nncf.IgnoredScope(names=spared, validate=False),
        )
    return replace(file, network=network)


def _stem_nodes(network: onnx.ModelProto) -> set[str]:
    """The nodes from the image to its first weights: rounding there spoils dark footage."""
    pixels, names = {NETWORK_INPUT}, set()
    for node in network.graph.node:
        if node.op_type != "Shape" and pixels.intersection(node.input):
            names.add(node.name)
            if node.op_type not in LAYER_TYPES:
                pixels.update(node.output)
    return names


def _sampling_nodes(network: onnx.ModelProto) -> set[str]:
    """The nodes between an offset field and its warp: 256 levels cannot hold a position."""
    makers = {output: node for node in network.graph.node for output in node.output}
    pending = [node.input[1] for node in network.graph.node if node.op_type == "GridSample"]
    names = set()
    while pending:
        node = makers.get(pending.pop())
        if node and node.op_type not in ("Conv", "Shape") and node.name not in names:
            names.add(node.name)
            pending.extend(node.input)
    return names
