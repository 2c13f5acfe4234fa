"""The networks that `conf/model/` names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from braidseg.errors import UserError, suggest
from braidseg.targets import TARGET, target_of

_PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package; a checkout has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

OmegaConf.register_new_resolver("either", lambda given, usual: given or usual, replace=True)


def model_names() -> list[str]:
    return sorted(path.stem for path in (CONF / "model").glob("*.yaml") if path.stem != "own")


def named_architecture(
    name: str, backbone: str | None, pretrained: bool | str = False
) -> dict[str, Any]:
    """What `model=NAME` builds."""
    if name not in (names := model_names()):
        raise UserError(f"{name} is neither a path nor a model's name. {suggest(name, names)}")
    model = OmegaConf.load(CONF / "model" / f"{name}.yaml")
    config = OmegaConf.create({"model": model, "backbone": backbone, "pretrained": pretrained})
    architecture: Any = OmegaConf.to_container(config.model, resolve=True)
    return architecture


def architecture_for(model: str | Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """For `create_model`. Its options stay as they are: a config would name classes instead."""
    if not isinstance(model, str):
        architecture = target_of(model)
    elif "." in model:
        architecture = {TARGET: model}
    else:
        options = dict(options)
        architecture = named_architecture(
            model, options.pop("backbone", None), options.pop("pretrained", True)
        )
    return architecture | options
