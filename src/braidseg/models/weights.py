"""A network and its spec in one safetensors file."""

from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor, nn

from braidseg.errors import UserError
from braidseg.files import atomic
from braidseg.models.build import build_network, without_pretraining
from braidseg.spec import METADATA_KEY, ModelSpec, read_spec


def save_weights(weights: dict[str, Tensor], spec: ModelSpec, path: Path) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in weights.items()}
    with atomic(path) as temporary:
        temporary.write_bytes(save(tensors, {METADATA_KEY: spec.to_json()}))


def load_network(path: Path, trust_code: bool) -> tuple[nn.Module, ModelSpec]:
    spec = read_spec(path)
    network = build_network(without_pretraining(spec.architecture), len(spec.labels), trust_code)
    try:
        network.load_state_dict(load_file(path))
    except RuntimeError:
        raise UserError(
            f"The weights in {path} do not fit {spec.architecture['_target_']}. "
            "Use the version of that network that trained them."
        ) from None
    return network.eval(), spec


def start_from(network: nn.Module, labels: tuple[str, ...], path: Path) -> None:
    """Loads an earlier model's weights. Classifiers keep the rows of classes of the same name."""
    earlier, old_names = load_file(path), read_spec(path).labels.names
    weights = network.state_dict()
    classifiers = {
        name
        for name, layer in network.named_modules()
        if is_classifier(layer, len(labels))
        and len(earlier.get(f"{name}.weight", ())) == len(old_names)
    }
    for key, tensor in weights.items():
        old = earlier.get(key)
        if (
            old is not None
            and key.rpartition(".")[0] in classifiers
            and old[0].shape == tensor[0].shape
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


def is_classifier(layer: nn.Module, num_classes: int) -> bool:
    """Whether a layer gives logits: a plain conv or linear layer, with bias, one row a class."""
    return (
        type(layer) in (nn.Conv2d, nn.Linear)
        and layer.bias is not None
        and layer.get_parameter("weight").shape[0] == num_classes
    )
