"""One attempt at training a run: its lock, its processes, and the state that it leaves."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from braidseg.data.dataset import Dataset
from braidseg.errors import UserError, first_line, say
from braidseg.files import PARTIAL
from braidseg.inference.devices import using
from braidseg.inference.hardware import device_name
from braidseg.run_folder import RunFolder
from braidseg.runs.config import Job
from braidseg.runs.identity import versions
from braidseg.runs.machine import precision_here
from braidseg.runs.signals import DeferredSignals


class Busy(UserError):
    """Another process is training the run."""

    exit_status = 75


def _lock_of(run: RunFolder) -> FileLock:
    return FileLock(run.path / ".lock")


@contextmanager
def locked(run: RunFolder) -> Iterator[None]:
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = _lock_of(run).acquire(timeout=0)
    except Timeout:
        raise Busy(
            f"{run.path} is already running in another process, and is left alone."
        ) from None
    with lock:
        for leftover in run.path.rglob(f"{PARTIAL}*"):
            leftover.unlink()
        yield


def wait_for(run: RunFolder) -> None:
    """Until no process is training it."""
    with _lock_of(run):
        pass


def train_alongside(run: RunFolder, job: Job, dataset: Dataset) -> None:
    """For every process but the first, which alone writes the run folder."""
    from braidseg.runs.fit import fit

    with using(job.trainer["accelerator"]):
        fit(run, job, dataset)


def train_and_finish(run: RunFolder, job: Job, dataset: Dataset) -> None:
    from braidseg.runs.finish import finish
    from braidseg.runs.fit import fit

    step = run.info()["step"]
    hardware, precision = device_name(job.trainer["accelerator"]), precision_here(job.trainer)
    start = f"continuing from step {step}" if step else "starting"
    say(f"{run.path}: {start} on {hardware}, in {precision}")
    earlier = run.info().get("precision", precision) if step else precision
    used = "+".join(dict.fromkeys([*earlier.split("+"), precision]))
    run.update(state="running", error=None, versions=versions(), hardware=hardware, precision=used)
    try:
        with using(job.trainer["accelerator"]):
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


def train_in_subprocess(run: RunFolder) -> None:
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
