"""From a PyTorch network to ONNX."""

import io
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from braidseg.errors import UserError, first_line
from braidseg.inference.onnx_file import CONTEXT, NETWORK_INPUT, NETWORK_OUTPUT, OPSET, OnnxFile
from braidseg.inference.torch_backend import FromBytes
from braidseg.models.cost import count_cost
from braidseg.models.two_strands import TwoStrands
from braidseg.spec import ModelSpec


class NotExportable(UserError):
    pass


class _WithContext(FromBytes):
    """Only an output can be given a name, by which the graph is later cut in two."""

    network: TwoStrands

    def forward(self, rgb: Tensor) -> Any:
        images = self.normalise(rgb)
        context = self.network.context(images)
        return self.network(images, context).logits, context


def to_onnx(network: nn.Module, spec: ModelSpec) -> OnnxFile:
    """For any input size, with the boosters left out and BatchNorm folded."""
    example = torch.zeros(1, *spec.input_size.size, 3, dtype=torch.uint8)
    buffer, has_context = io.BytesIO(), isinstance(network, TwoStrands)
    outputs = {NETWORK_OUTPUT: {2: "rows", 3: "columns"}}
    outputs |= {CONTEXT: {2: "context_rows", 3: "context_columns"}} if has_context else {}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                (_WithContext if has_context else FromBytes)(network).eval().cpu(),
                (example,),
                buffer,  # type: ignore[arg-type]
                input_names=[NETWORK_INPUT],
                output_names=list(outputs),
                dynamic_axes={NETWORK_INPUT: {1: "scaled_height", 2: "scaled_width"}} | outputs,
                opset_version=OPSET,
                dynamo=False,  # tracing is six times as quick, and every run is exported
            )
    except Exception as error:  # tracing runs a user's own code, which may raise anything
        raise NotExportable(
            f"{spec.name} cannot be exported to ONNX: {first_line(error)}"
        ) from None
    params, gmacs = count_cost(network, spec.input_size.size)
    model = onnx.load_from_string(buffer.getvalue())
    model.graph.value_info.extend(model.graph.output[1:])
    del model.graph.output[1:]
    return OnnxFile(model, spec, params, gmacs)
