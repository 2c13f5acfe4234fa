"""Finds a job's run folder, and starts it, continues it or leaves it alone."""

import re
import secrets
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import yaml

from braidseg.data.dataset import Dataset
from braidseg.data.seen import record_training_pictures
from braidseg.data.teacher import check_teacher
from braidseg.errors import UserError, require, say
from braidseg.files import write_json, write_text
from braidseg.inference.loading import model_file
from braidseg.models.build import WEIGHT_KEYS
from braidseg.run_folder import RunFolder
from braidseg.runs.attempt import (
    Busy,
    locked,
    train_alongside,
    train_and_finish,
    train_in_subprocess,
    wait_for,
)
from braidseg.runs.catalogue import model_names, named_architecture
from braidseg.runs.config import Job, complete, open_data
from braidseg.runs.identity import Identity, identify
from braidseg.runs.machine import (
    choose_hardware,
    is_first_process,
    outside_launcher,
)
from braidseg.runs.own_teacher import teacher_for
from braidseg.targets import is_importable, targets_in

_described: set[str] = set()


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
    if job.data.unlabelled and not job.teacher:
        job = job.model_copy(update={"teacher": _trained_teacher(job, dataset, out)})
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
            train_alongside(run, job, dataset)
        return run

    _describe(dataset)
    try:
        if not run.exists():
            from braidseg.runs.fit import rehearse

            rehearse(job, dataset)
        with locked(run):
            if run.is_finished():
                say(f"{run.path} is finished already.")
                return run
            _freeze(run, job, identity, dataset)
            if in_process:
                train_and_finish(run, job, dataset)
        if not in_process:
            train_in_subprocess(run)
    except Busy as error:
        if outside_launcher():
            raise  # the other processes must not wait for this one
        say(str(error))
    return run


def _trained_teacher(student: Job, dataset: Dataset, out: Path) -> str | None:
    from braidseg.runs.fit import rehearse

    if student.processes > 1 and outside_launcher():
        raise UserError(
            "Under torchrun or srun, data.unlabelled needs teacher=RUN. Train one first, with "
            "model=braid_teacher and without data.unlabelled."
        )
    if student.trainer.get("fast_dev_run"):
        return None
    rehearse(complete(student, dataset), dataset)  # its mistakes must not wait for the teacher
    say(
        f"A braid_teacher comes first, to label {len(dataset.unlabelled)} pictures. It starts from "
        "365 MB of pretrained weights. To choose another, train it and give teacher=RUN."
    )
    try:
        while (run := launch(teacher_for(student), out)) and not run.is_finished():
            wait_for(run)  # another job of the sweep has begun it
    except UserError as error:
        raise UserError(
            f"The teacher failed: {error}\nThis command's keys go to the student. To set the "
            "teacher's, train it with model=braid_teacher, and give teacher=RUN."
        ) from None
    assert run is not None
    return str(run.path)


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
    changed = (key for key, value in job.model.items() if value != stock.get(key))
    return [f"model.{key}" for key in changed if key not in WEIGHT_KEYS]


def _try_out(job: Job, dataset: Dataset) -> None:
    from braidseg.runs.fit import fast_dev_run

    _describe(dataset)
    with tempfile.TemporaryDirectory() as scratch:
        fast_dev_run(job, dataset, Path(scratch))
    say("The job trains and validates. As trainer.fast_dev_run asks, nothing is kept.")
