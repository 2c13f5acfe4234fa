"""`braidseg.train`: one job of the command, in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode

from braidseg.analysis.runs import Run
from braidseg.errors import UserError
from braidseg.runs.app import job_from
from braidseg.runs.catalogue import CONF
from braidseg.runs.launch import launch
from braidseg.runs.overrides import explain, prepare
from braidseg.runs.signals import Interrupted
from braidseg.targets import target_of


def train(
    words: Sequence[str], network: Callable[..., Any] | None, callbacks: Sequence[Any]
) -> Run | None:
    if network and any(word.startswith(("model=", "model._target_=")) for word in words):
        raise UserError("Give network= or model=, not both.")
    flags, overrides = prepare([*words, *["model=own"] * bool(network)])
    if flags:
        raise UserError(f"{flags[0]} is not KEY=VALUE. braidseg.train runs one job; loop to sweep.")
    try:
        with _own_hydra():
            config = compose("train", overrides, return_hydra_config=True)
    except Exception as error:
        raise UserError(explain(error)) from None
    if config.hydra.mode == RunMode.MULTIRUN and not any(w.startswith("model=") for w in overrides):
        raise UserError(
            "That experiment is a sweep, and braidseg.train runs one job. Add model=NAME."
        )
    job, out = job_from(config, config.hydra, target_of(network) if network else {})
    try:
        folder = launch(job.model_copy(update={"given_callbacks": tuple(callbacks)}), out)
    except Interrupted:
        raise KeyboardInterrupt from None
    if folder and not folder.is_finished():
        raise UserError(f"{folder.path} is being trained by another process.")
    return Run.open(folder) if folder else None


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
