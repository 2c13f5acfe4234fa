"""Takes over a report that version 0.1 wrote, whose ledger has only the files' names."""

from statistics import median

from braidseg.files import read_json
from braidseg.ownership import OLD_REPORT_LEDGER, OutputFolder
from braidseg.run_folder import checked

DRAWING_SECONDS = 0.5  # no report was drawn faster, so files this close in time are copies
COPYING_SECONDS = 2


def adopt_old_report(folder: OutputFolder, source: str) -> None:
    """The ledger was written last, so a file that is newer was changed since."""
    ledger = folder.path / OLD_REPORT_LEDGER
    if not ledger.exists():
        return
    paths = {
        str(name): folder.path / str(name) for name in checked(read_json(ledger), list, ledger)
    }
    times = {
        name: path.stat().st_mtime
        for name, path in paths.items()
        if path.is_file() and path.parent in (folder.path, folder.path / "figures")
    }
    finished = ledger.stat().st_mtime
    if times and finished - min(times.values()) < DRAWING_SECONDS:
        finished = max(finished, median(times.values())) + COPYING_SECONDS
    folder.adopt({name: time <= finished for name, time in times.items()}, source)
    ledger.unlink(missing_ok=True)
