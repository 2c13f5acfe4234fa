"""`braidseg.train`: one job of the command, in this process."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from pytorch_lightning import Callback

from braidseg.analysis.runs import Run
from braidseg.errors import UserError
from braidseg.runs.app import job_from
from braidseg.runs.catalogue import CONF
from braidseg.runs.launch import launch
from braidseg.runs.overrides import explain, prepare
from braidseg.runs.signals import Interrupted
from braidseg.targets import PARTIAL, TARGET, target_of

ONE_JOB = "braidseg.train runs one job; loop to sweep."
STATELESS = Callback.state_dict
USED = "_braidseg_used"  # a callback's attributes before and after its last run


def train(
    words: Sequence[str], network: Callable[..., Any] | None, callbacks: Sequence[Any]
) -> Run | None:
    for word in words:
        if not isinstance(word, str) or re.fullmatch(r"[^\s'\"]+( +[\w.+]+=\S+)+", word):
            raise UserError(f'Give each override as its own argument, not {word!r}: "a=1", "b=2".')
    if network and any(word.startswith(("model=", "model._target_=")) for word in words):
        raise UserError("Give network= or model=, not both.")
    flags, overrides = prepare([*words, *["model=own"] * bool(network)])
    if flags:
        raise UserError(f"{flags[0]} is not KEY=VALUE. {ONE_JOB}")
    try:
        with _own_hydra():
            config = compose("train", overrides, return_hydra_config=True)
    except Exception as error:
        raise UserError(explain(error, f"Put a list in brackets. {ONE_JOB}")) from None
    if config.hydra.mode == RunMode.MULTIRUN and not any(w.startswith("model=") for w in overrides):
        raise UserError(
            "That experiment is a sweep, and braidseg.train runs one job. Add model=NAME."
        )
    job, out = job_from(config, config.hydra, {} if network is None else _config_of(network))
    try:
        with ExitStack() as stack:
            for callback in callbacks:
                if isinstance(callback, Callback) and type(callback).state_dict is not STATELESS:
                    stack.enter_context(_afresh(callback))
            folder = launch(job.model_copy(update={"given_callbacks": tuple(callbacks)}), out)
    except Interrupted:
        raise KeyboardInterrupt from None
    if folder and not folder.is_finished():
        raise UserError(f"{folder.path} is being trained by another process.")
    return Run.open(folder) if folder else None


def _config_of(network: Callable[..., Any]) -> dict[str, Any]:
    config = target_of(network)
    for name, value in config.items():
        if _holds_object(value):
            raise UserError(
                f"A run's config cannot hold the object given as {name}=. Give network= a "
                "function that takes num_classes, and make the object inside it."
            )
    return config


def _holds_object(config: Any) -> bool:
    if isinstance(config, dict):
        return (TARGET in config and PARTIAL not in config) or _holds_object([*config.values()])
    return isinstance(config, list) and any(map(_holds_object, config))


@contextmanager
def _afresh(callback: Callback) -> Iterator[None]:
    """Undoes what an earlier run did to it, or EarlyStopping would end the next seed at once."""
    attributes = vars(callback)
    before, after = attributes.pop(USED, ({}, {}))
    for name, value in after.items():
        if name in before and attributes.get(name) is value:  # the user has not set it since
            attributes[name] = before[name]
    before = {k: copy(v) if isinstance(v, list | dict | set) else v for k, v in attributes.items()}
    try:
        yield
    finally:
        attributes[USED] = before, dict(attributes)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """The caller may be a Hydra app itself."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs
