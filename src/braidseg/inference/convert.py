"""From a PyTorch network to ONNX."""

import io
import warnings

import onnx
import torch
from torch import nn

from braidseg.errors import UserError, first_line
from braidseg.inference.onnx_file import NETWORK_INPUT, NETWORK_OUTPUT, OPSET, OnnxFile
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
    except Exception as error:  # tracing runs a user's own code, which may raise anything
        raise NotExportable(
            f"{spec.name} cannot be exported to ONNX: {first_line(error)}"
        ) from None
    params, gmacs = count_cost(network, spec.input_size.size)
    return OnnxFile(onnx.load_from_string(buffer.getvalue()), spec, params, gmacs)
