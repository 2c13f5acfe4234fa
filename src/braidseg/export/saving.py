"""Saves a network that is in memory, as weights or as an export."""

import copy
import json
from pathlib import Path

import torch
from torch import nn

from braidseg.errors import UserError
from braidseg.files import atomic
from braidseg.inference.convert import to_onnx
from braidseg.models.build import build_network
from braidseg.models.layers import as_output
from braidseg.models.weights import save_weights
from braidseg.spec import ModelSpec


def save_model(network: nn.Module, spec: ModelSpec, path: Path) -> None:
    if path.suffix == ".onnx":
        with atomic(path) as temporary:
            temporary.write_bytes(to_onnx(copy.deepcopy(network), spec).to_bytes(fixed=False))
    elif path.suffix == ".safetensors":
        weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
        _check_that_it_opens(network, spec, path)
        save_weights(weights, spec, path)
    else:
        raise UserError(f"{path} must end in .safetensors or .onnx.")


def _check_that_it_opens(network: nn.Module, spec: ModelSpec, path: Path) -> None:
    try:
        with torch.random.fork_rng():
            again = build_network(json.loads(json.dumps(spec.architecture)), len(spec.labels), True)
            again.load_state_dict(network.state_dict())
            # An argument such as an activation leaves no trace in the weights.
            images, twins = (
                torch.randn(1, 3, *spec.input_size.size),
                (copy.deepcopy(network), again),
            )
            with torch.no_grad():
                logits = [as_output(twin.cpu().float().eval()(images)).logits for twin in twins]
        torch.testing.assert_close(*logits, rtol=1e-2, atol=1e-3, equal_nan=True)
    except (UserError, RuntimeError, TypeError, AssertionError):
        raise UserError(
            f"{path} would not open again, since it is not known how {spec.name} was built. "
            f"Save it as .onnx, or build it with braidseg.create_model(CLASS, num_classes, ...)."
        ) from None
