"""Finds a job's run folder, and starts it, continues it or leaves it alone."""

import re
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from braidseg.data.dataset import Dataset
from braidseg.data.seen import record_training_pictures
from braidseg.data.teacher import check_teacher
from braidseg.errors import UserError, first_line, require, say
from braidseg.files import PARTIAL, json_hash, write_json, write_text
from braidseg.inference.hardware import device_name
from braidseg.inference.loading import model_file
from braidseg.run_folder import RunFolder
from braidseg.runs.catalogue import model_names, named_architecture
from braidseg.runs.config import Job, complete, open_data, parse_job
from braidseg.runs.identity import GIVEN_CALLBACKS, Identity, identify, versions
from braidseg.runs.machine import (
    check_launcher,
    choose_hardware,
    is_first_process,
    outside_launcher,
)
from braidseg.runs.recorded_data import open_recorded
from braidseg.runs.signals import DeferredSignals
from braidseg.targets import is_importable, refuse_untrusted, targets_in

_described: set[str] = set()


class Busy(UserError):
    """Another process is training the run."""

    exit_status = 75


def launch(job: Job, out: Path) -> RunFolder | None:
    """`trainer.fast_dev_run` keeps nothing, so it gives no run."""
    if job.trainer.get("fast_dev_run"):
        job = job.model_copy(update={"trainer": job.trainer | {"devices": 1, "num_nodes": 1}})
    job = job.model_copy(update={"trainer": choose_hardware(job.trainer)})
    if job.recipe.batch_size % job.processes:
        raise UserError(
            f"recipe.batch_size={job.recipe.batch_size} is the total over {job.processes} "
            "processes. Make it a multiple of that."
        )
    in_process = job.processes == 1 or outside_launcher()
    is_in_memory = job.given_callbacks or not all(map(is_importable, targets_in(job.model_dump())))
    if is_in_memory and not in_process:
        raise UserError(
            "With several trainer.devices, other processes must import each part. Move the network "
            "and the callbacks into a module, and name them by _target_."
        )
    if job.logger.tensorboard:
        require("tensorboard", "tensorboard")
    if job.teacher:
        model_file(Path(job.teacher).expanduser())  # a typo must not wait for footage to be read
    dataset = open_data(job.data)
    if out.resolve().is_relative_to(dataset.root.resolve()):
        raise UserError(
            f"out={out} lies inside the dataset {dataset.root}. Give out= another folder."
        )
    job = complete(job, dataset)
    if job.teacher:
        check_teacher(Path(job.teacher), dataset)
    if job.trainer.get("fast_dev_run"):
        _try_out(job, dataset)
        return None
    identity = identify(job, dataset)
    run = _folder_for(job, identity, out)
    if not is_first_process(job.processes):
        if not run.is_finished():
            _train(run, job, dataset)
        return run

    _describe(dataset)
    try:
        if not run.exists():
            from braidseg.runs.fit import rehearse

            rehearse(job, dataset)
        with _locked(run):
            if run.is_finished():
                say(f"{run.path} is finished already.")
                return run
            _freeze(run, job, identity, dataset)
            if in_process:
                _train_and_finish(run, job, dataset)
        if not in_process:
            _in_subprocess(run)
    except Busy as error:
        if outside_launcher():
            raise  # the other processes must not wait for this one
        say(str(error))
    return run


def resume(path: Path, data_root: str | None, trust_code: bool) -> None:
    run = RunFolder.open(path)
    if run.is_finished():
        say(f"{path} is finished already.")
        return
    config, info = run.config(), run.info()
    refuse_untrusted(config, trust_code)
    if info["format_version"] == 1:
        from braidseg.runs.migration import config_from_format_1

        config = config_from_format_1(config)
    if data_root:
        config["data"]["root"] = data_root
    job = parse_job(config)
    check_launcher(job.trainer)
    if job.data.root and not Path(job.data.root).is_dir():
        raise UserError(f"The dataset {job.data.root} is gone. Give its new place with --data.")
    for key, place in {"teacher": job.teacher, "data.unlabelled": job.data.unlabelled}.items():
        if place and not Path(place).exists():
            raise UserError(f"{place} is gone. Repeat the train command with {key}=NEW_PLACE.")
    dataset = open_recorded(run, job.data)
    identity = identify(job, dataset)
    same_footage = identity.settings.get("data.unlabelled") == info["settings"].get(
        "data.unlabelled"
    )
    if identity.data_fingerprint != info["data_fingerprint"] or not same_footage:
        changed = dataset.root if same_footage else job.data.unlabelled
        misread = ", or version 0.1.0 misread it" * (info["format_version"] == 1)
        raise UserError(
            f"The data in {changed} has changed since {path} began{misread}. Restore it, or "
            "repeat the train command, which starts a new run."
        )
    if lost := [key for key in info["settings"] if key.startswith(GIVEN_CALLBACKS)]:
        raise UserError(
            f"{path} was given the callback {lost[0].removeprefix(GIVEN_CALLBACKS)} in Python. "
            "To go on, repeat that call of braidseg.train."
        )
    if not is_first_process(job.processes):
        _train(run, job, dataset)
        return
    with _locked(run):
        is_other = (identity.code, identity.settings) != (
            info["code"].split("+")[-1],
            info["settings"],
        )
        if is_other and not info.get("stopped_by"):
            is_ours = identity.settings == info["settings"] or info["format_version"] == 1
            what = "training code" if is_ours else "config, or the code that it names,"
            say(f"The {what} has changed since {path} began. It goes on, in a group of its own.")
            run.update(
                code=f"{info['code']}+{identity.code}",
                settings=identity.settings,
                group=json_hash([info["group"], identity.group, info["step"]]),
            )
        _train_and_finish(run, job, dataset)


def _folder_for(job: Job, identity: Identity, out: Path) -> RunFolder:
    stem = re.sub(r"[^\w.+-]", "_", f"{job.name}-{job.data.name}-s{job.seed}")
    folders = (RunFolder(out / f"{stem}-{identity.group[:n]}") for n in range(6, 33, 2))
    return next(run for run in folders if not run.exists() or run.info()["group"] == identity.group)


def _describe(dataset: Dataset) -> None:
    """Once for all the jobs of a sweep that share it."""
    description = dataset.describe()
    if (key := dataset.fingerprint() + description) not in _described:
        _described.add(key)
        say(description)
        for message in dataset.messages("warning"):
            say(f"Warning: {message}")


@contextmanager
def _locked(run: RunFolder) -> Iterator[None]:
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run.path / ".lock").acquire(timeout=0)
    except Timeout:
        raise Busy(
            f"{run.path} is already running in another process, and is left alone."
        ) from None
    with lock:
        for leftover in run.path.rglob(f"{PARTIAL}*"):
            leftover.unlink()
        yield


def _freeze(run: RunFolder, job: Job, identity: Identity, dataset: Dataset) -> None:
    """The config is written on every launch: the data may have moved, or the logger changed."""
    config = job.model_dump(mode="json")
    write_text(run.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    if not run.exists():
        write_json(run.split_file, dataset.split_record())
        record_training_pictures(run, dataset)
        run.update(
            state="running",
            step=0,
            steps=job.recipe.total_steps,
            seed=job.seed,
            name=job.name,
            changed_in_model=_changed_in_model(job),
            dataset=dataset.root.resolve().name if job.data.name == "custom" else job.data.name,
            recipe=job.recipe.name,
            group=identity.group,
            **vars(identity),
            classes=dataset.labels.names,
            colours=dataset.labels.colours,
            reading=dataset.value_options(),
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            tracking_id=secrets.token_hex(6),
            training_seconds=0,
        )


def _changed_in_model(job: Job) -> list[str]:
    """The settings in which the network is not the one that its name stands for."""
    if job.name not in model_names():
        return []
    stock = named_architecture(job.name, job.model.get("backbone"))
    return [f"model.{k}" for k, v in job.model.items() if k != "pretrained" and v != stock.get(k)]


def _try_out(job: Job, dataset: Dataset) -> None:
    from braidseg.runs.fit import fast_dev_run

    _describe(dataset)
    with tempfile.TemporaryDirectory() as scratch:
        fast_dev_run(job, dataset, Path(scratch))
    say("The job trains and validates. As trainer.fast_dev_run asks, nothing is kept.")


def _train(run: RunFolder, job: Job, dataset: Dataset) -> None:
    from braidseg.runs.fit import fit

    fit(run, job, dataset)


def _train_and_finish(run: RunFolder, job: Job, dataset: Dataset) -> None:
    from braidseg.runs.finish import finish
    from braidseg.runs.fit import fit

    step = run.info()["step"]
    say(f"{run.path}: " + (f"continuing from step {step}" if step else "starting"))
    hardware = device_name(job.trainer["accelerator"])
    run.update(state="running", error=None, versions=versions(), hardware=hardware)
    try:
        progress, spec = fit(run, job, dataset)
        dataset.refuse_if_changed(dataset.pool + dataset.unlabelled)
        finish(run, job, dataset, progress, spec)
    except BaseException as error:
        with suppress(OSError):  # the disk may be the cause
            if run.is_finished():
                pass  # it was only being timed
            elif isinstance(error, Exception):
                run.update(state="failed", error=first_line(error))
            else:
                run.update(state="interrupted")
        raise


def _in_subprocess(run: RunFolder) -> None:
    """Lightning starts its workers by repeating the command line, which here is the whole sweep."""
    command = [sys.executable, "-m", "braidseg", "resume", str(run.path), "--trust-code"]
    with DeferredSignals() as signals:
        while not run.is_finished():
            child = subprocess.Popen(command)
            while child.poll() is None and not signals.pending:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.2)
            child.send_signal(signal.SIGTERM)  # it saves, then exits; harmless if it has
            status = child.wait()
            if signals.pending:
                for number in sorted(set(signals.pending), reverse=True):
                    signals.deliver(number)
            elif status == Busy.exit_status:
                return
            elif status:
                if run.info()["state"] == "running":
                    run.update(state="failed", error=f"A process ended with status {status}.")
                raise UserError(f"{run.path} did not finish.")
