"""The `resume` command: continues a run from what its folder records."""

from pathlib import Path

from braidseg.errors import UserError, say
from braidseg.files import json_hash
from braidseg.run_folder import RunFolder
from braidseg.runs.attempt import (
    locked,
    train_alongside,
    train_and_finish,
)
from braidseg.runs.config import parse_job
from braidseg.runs.identity import GIVEN_CALLBACKS, identify
from braidseg.runs.machine import (
    check_accelerator,
    check_launcher,
    is_first_process,
)
from braidseg.runs.recorded_data import open_recorded
from braidseg.targets import refuse_untrusted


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
    check_accelerator(job.trainer["accelerator"])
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
        train_alongside(run, job, dataset)
        return
    with locked(run):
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
        train_and_finish(run, job, dataset)
