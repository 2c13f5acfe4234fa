"""The Hydra app: composes each job's config and launches it."""

import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from braidseg.errors import UserError, first_line, say, suggest
from braidseg.files import explain_failure, json_hash
from braidseg.runs.overrides import CONF, explain, prepare
from braidseg.spec import read_spec

SWEEP_FLAGS = {"-m", "--multirun"}
SHOWING_FLAGS = {"-c", "--cfg", "-i", "--info"}

_failures: set[str] = set()
_sweep_process: int | None = None


def train_command(arguments: list[str]) -> None:
    global _sweep_process
    flags, overrides = prepare(arguments)
    if not any(re.match(r"\+*sweep=", override) for override in overrides):
        overrides.append(f"sweep=sweep-{json_hash(sorted(overrides))[:8]}")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # hands us its errors, to word them
    command, _sweep_process = sys.argv, os.getpid()
    _failures.clear()
    register_resolvers()  # for --resolve
    try:
        if SWEEP_FLAGS & set(flags) and SHOWING_FLAGS & {flag.partition("=")[0] for flag in flags}:
            flags = [flag for flag in flags if flag not in SWEEP_FLAGS]
            overrides = [_first_value(override) for override in overrides]
            say("Hydra shows one job: each key that is swept has its first value.")
        sys.argv = ["braidseg train", *overrides, *flags]
        hydra.main(str(CONF), "train", version_base="1.3")(run_job)()
    except UserError:
        raise
    except Exception as error:  # jobs report their own, so this is Hydra refusing the command
        raise UserError(explain(error)) from None
    finally:
        sys.argv = command
    if _failures:
        raise SystemExit(1)


def _first_value(text: str) -> str:
    (override,) = OverridesParser.create().parse_overrides([text])
    if not (override.is_choice_sweep() or override.is_range_sweep()):
        return text
    return f"{override.get_key_element()}={next(override.sweep_string_iterator())}"


def run_job(config: DictConfig) -> None:
    from braidseg.runs.config import parse_job
    from braidseg.runs.launch import launch

    try:
        values = _resolved(config)
        out = Path(str(values.pop("out"))).expanduser()
        launch(parse_job(values), out)
    except (UserError, OSError) as error:
        message = explain_failure(error)
    except Exception:
        message = traceback.format_exc()
    else:
        return
    if message not in _failures:  # a wrong root is the same mistake in every job
        _failures.add(message)
        say(message)
    if os.getpid() != _sweep_process:  # a launcher's worker: Hydra carries the error back
        raise UserError(message)


def _resolved(config: DictConfig) -> dict[str, Any]:
    register_resolvers()
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(first_line(error)) from None
    del values["backbone"], values["pretrained"]  # each network that has one took them
    name, target = HydraConfig.get().runtime.choices["model"], str(values["model"].get("_target_"))
    if (CONF / "model" / f"{name}.yaml").exists() and not target.startswith("braidseg.models."):
        name = target.rpartition(".")[2]
    return {"name": name} | values | _network_of_init(values["init"])


def _network_of_init(init: str | None) -> dict[str, Any]:
    """Fine-tuning keeps the earlier run's network, unless the command chooses one."""
    from braidseg.inference.loading import model_file
    from braidseg.models.build import OWN_NETWORKS

    overrides = HydraConfig.get().overrides.task
    if not init or any(re.match(r"\+*(model|backbone|experiment)\b", word) for word in overrides):
        return {}
    spec = read_spec(model_file(Path(str(init)).expanduser()))
    # Code from outside is run only if the user names it.
    is_ours = spec.architecture.get("_target_") in OWN_NETWORKS
    return {"name": spec.name, "model": spec.architecture} if is_ours else {}


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("either", lambda given, usual: given or usual, replace=True)


def model_names() -> list[str]:
    return sorted(path.stem for path in (CONF / "model").glob("*.yaml") if path.stem != "own")


def named_architecture(name: str, backbone: str | None) -> dict[str, Any]:
    """What `model=NAME` builds, with random weights."""
    if name not in (names := model_names()):
        raise UserError(f"{name} is neither a path nor a model's name. {suggest(name, names)}")
    register_resolvers()
    model = OmegaConf.load(CONF / "model" / f"{name}.yaml")
    config = OmegaConf.create({"model": model, "backbone": backbone, "pretrained": False})
    architecture: Any = OmegaConf.to_container(config.model, resolve=True)
    return architecture
