"""From a PyTorch network to ONNX, and from there to int8."""

import io
import logging
import warnings
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np
import onnx
import torch
from torch import nn

from braidseg.errors import UserError, first_line, require
from braidseg.inference.onnx_file import LAYER_TYPES, NETWORK_INPUT, NETWORK_OUTPUT, OPSET, OnnxFile
from braidseg.inference.torch_backend import FromBytes
from braidseg.models.cost import count_cost
from braidseg.spec import ModelSpec


class NotExportable(UserError):
    pass


def to_onnx(network: nn.Module, spec: ModelSpec) -> OnnxFile:
    """For any input size, with the boosters left out and BatchNorm folded."""
    example = torch.zeros(1, *spec.input_size.size, 3, dtype=torch.uint8)
    buffer = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                FromBytes(network).eval().cpu(),
                (example,),
                buffer,  # type: ignore[arg-type]
                input_names=[NETWORK_INPUT],
                output_names=[NETWORK_OUTPUT],
                dynamic_axes={
                    NETWORK_INPUT: {1: "scaled_height", 2: "scaled_width"},
                    NETWORK_OUTPUT: {2: "rows", 3: "columns"},
                },
                opset_version=OPSET,
                dynamo=False,  # tracing is six times as quick, and every run is exported
            )
    except RuntimeError as error:
        raise NotExportable(
            f"{spec.name} cannot be exported to ONNX: {first_line(error)}"
        ) from None
    params, gmacs = count_cost(network, spec.input_size.size)
    return OnnxFile(onnx.load_from_string(buffer.getvalue()), spec, params, gmacs)


def quantise(file: OnnxFile, scaled_images: list[np.ndarray]) -> OnnxFile:
    require("nncf", "int8")
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF looks for CUDA
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        import nncf

        nncf.set_log_level(logging.ERROR)
        calibration = nncf.Dataset([{NETWORK_INPUT: rgb[None]} for rgb in scaled_images])
        spared = sorted(_stem_nodes(file.network) | _sampling_nodes(file.network))
        network = nncf.quantize(
            file.network,
            calibration,
            preset=nncf.QuantizationPreset.MIXED,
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
