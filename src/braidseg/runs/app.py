"""The Hydra app: composes each job's config and launches it."""

import os
import re
import sys
import traceback
from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from braidseg.errors import UserError, first_line, say
from braidseg.files import explain_failure, json_hash
from braidseg.runs.catalogue import CONF, model_names
from braidseg.runs.overrides import OPTUNA, explain, prepare
from braidseg.spec import read_spec
from braidseg.targets import TARGET, is_own

if TYPE_CHECKING:  # torch is imported only once a job starts, so that mistakes are told at once
    from braidseg.runs.config import Job

SWEEP_FLAGS = {"-m", "--multirun"}
SHOWING_FLAGS = {"-c", "--cfg", "-i", "--info"}

_failures: set[str] = set()
_scores: dict[Path, float] = {}
_sweep_process: int | None = None


def train_command(arguments: list[str]) -> None:
    global _sweep_process
    flags, overrides = prepare(arguments)
    if not any(re.match(r"\+*sweep=", override) for override in overrides):
        overrides.append(f"sweep=sweep-{json_hash(sorted(overrides))[:8]}")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # hands us its errors, to word them
    command, _sweep_process = sys.argv, os.getpid()
    _failures.clear()
    _scores.clear()
    try:
        if SWEEP_FLAGS & set(flags) and SHOWING_FLAGS & {flag.partition("=")[0] for flag in flags}:
            flags = [flag for flag in flags if flag not in SWEEP_FLAGS]
            overrides = [_first_value(override) for override in overrides]
            say("Hydra shows one job: each key that is swept has its first value.")
        sys.argv = ["braidseg train", *overrides, *flags]
        # One of Hydra 1.3's help texts is no string, which argparse refuses.
        with mock.patch.object(ArgumentParser, "_check_help", create=True):
            hydra.main(str(CONF), "train", version_base="1.3")(run_job)()
    except UserError:
        raise
    except Exception as error:  # jobs report their own, so this is Hydra refusing the command
        raise UserError(explain(error)) from None
    finally:
        sys.argv = command
    if OPTUNA in overrides and _scores:
        best = max(_scores, key=_scores.__getitem__)
        say(f"The best trial is {best}, with val mIoU {100 * _scores[best]:.1f}.")
    if _failures:
        raise SystemExit(1)


def _first_value(text: str) -> str:
    (override,) = OverridesParser.create().parse_overrides([text])
    if not (override.is_choice_sweep() or override.is_range_sweep()):
        return text
    return f"{override.get_key_element()}={next(override.sweep_string_iterator())}"


def run_job(config: DictConfig) -> float:
    """Gives a sweeper the val mIoU. A job that fails scores 0, and the search goes on."""
    from braidseg.runs.launch import launch

    try:
        run = launch(*job_from(config, HydraConfig.get(), {}))
        if run and run.is_finished():
            _scores[run.path] = run.metrics()["val"]["miou"]
            return _scores[run.path]
        return 0
    except (UserError, OSError) as error:
        message = explain_failure(error)
    except Exception:
        message = traceback.format_exc()
    if message not in _failures:  # a wrong root is the same mistake in every job
        _failures.add(message)
        say(message)
    if os.getpid() != _sweep_process:  # a launcher's worker: Hydra carries the error back
        raise UserError(message)
    return 0


def job_from(config: DictConfig, hydra: Any, network: dict[str, Any]) -> tuple["Job", Path]:
    """The job, and the folder that its run goes into. `network` is one that Python gave."""
    from braidseg.models.build import without_pretraining
    from braidseg.runs.config import parse_job

    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    if network:
        own.model[TARGET] = network[TARGET]
    try:
        values: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(first_line(error)) from None
    del values["backbone"]  # each network that has one took it
    model = network | values["model"]
    if values.pop("pretrained") is False and "pretrained" not in model:
        model = without_pretraining(model)
    name, target = hydra.runtime.choices["model"], str(model.get(TARGET))
    if name in (*model_names(), "own") and not target.startswith("braidseg.models."):
        name = target.rpartition(".")[2]
    elif name == "smp":
        name = str(model["arch"])
    out = Path(str(values.pop("out"))).expanduser()
    earlier = _network_of_init(values["init"], hydra.overrides.task)
    return parse_job({"name": name} | values | {"model": model} | earlier), out


def _network_of_init(init: str | None, overrides: list[str]) -> dict[str, Any]:
    """Fine-tuning keeps the earlier run's network, unless the command chooses one."""
    from braidseg.inference.loading import model_file

    if not init or any(re.match(r"\+*(model|backbone|experiment)\b", word) for word in overrides):
        return {}
    spec = read_spec(model_file(Path(str(init)).expanduser()))
    # Code from outside is run only if the user names it.
    return {"name": spec.name, "model": spec.architecture} if is_own(spec.architecture) else {}
