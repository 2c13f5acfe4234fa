"""A network and its spec in one safetensors file."""

import shlex
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from braidseg.checksum import metadata_to_seal, read_verified, sealed
from braidseg.errors import UserError
from braidseg.files import atomic
from braidseg.models.build import build_network, without_pretraining
from braidseg.models.parts import classifiers_of
from braidseg.run_folder import RunFolder
from braidseg.scaling import Size
from braidseg.spec import ModelSpec, read_spec


def save_weights(weights: dict[str, Tensor], spec: ModelSpec, path: Path) -> None:
    tensors = {
        name: tensor.clone(memory_format=torch.contiguous_format)
        for name, tensor in weights.items()
    }
    with atomic(path) as temporary:
        temporary.write_bytes(sealed(save(tensors, metadata_to_seal(spec))))


def read_weights(path: Path) -> tuple[dict[str, Tensor], ModelSpec]:
    run, fix = RunFolder(path.parent), "Copy it again from its run."
    if path == run.weights and run.checkpoint.exists():
        command = shlex.join(["braidseg", "resume", str(run.path)])
        fix = f"To remake it from the run's checkpoint, delete it and run: {command}"
    try:
        return load(read_verified(path, fix)), read_spec(path)
    except SafetensorError:
        raise UserError(f"{path} is damaged: it is not a whole safetensors file. {fix}") from None


def load_network(path: Path, trust_code: bool) -> tuple[nn.Module, ModelSpec]:
    weights, spec = read_weights(path)
    network = build_network(without_pretraining(spec.architecture), len(spec.labels), trust_code)
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise UserError(
            f"The weights in {path} do not fit {spec.architecture['_target_']}. "
            "Use the version of that network that trained them."
        ) from None
    network.normalisation = spec.normalisation  # type: ignore[assignment]
    return network.eval(), spec


def start_from(network: nn.Module, labels: tuple[str, ...], path: Path, size: Size) -> None:
    """Loads an earlier model's weights. Classifiers keep the rows of classes of the same name."""
    earlier, spec = read_weights(path)
    weights, old_names = network.state_dict(), spec.labels.names
    layers = classifiers_of(network, len(labels), size)
    classifiers = {name for name, layer in network.named_modules() if layer in layers}
    network.normalisation = spec.normalisation  # type: ignore[assignment]
    for key, tensor in weights.items():
        old = earlier.get(key)
        if (
            old is not None
            and key.rpartition(".")[0] in classifiers
            and old.shape == (len(old_names), *tensor.shape[1:])
        ):
            for row, name in enumerate(labels):
                if name in old_names:
                    tensor[row] = old[old_names.index(name)]
        elif old is not None and old.shape == tensor.shape:
            tensor.copy_(old)
        else:
            raise UserError(
                f"{path} holds another network: its {key} does not fit. Set model= to match."
            )
