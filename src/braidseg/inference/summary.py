"""classes.txt and results.csv, which cover all that `predict` has put in a folder."""

import csv
import io

import numpy as np

from braidseg.errors import UserError, say
from braidseg.files import spreadsheet_text
from braidseg.labels import LabelSet
from braidseg.media.overlay import class_pixels
from braidseg.ownership import OutputFolder

SHARED = "predictions"  # the source of a file that is about many inputs
CLASSES, TABLE = "classes.txt", "results.csv"


def class_list(labels: LabelSet) -> str:
    return "".join(f"{' '.join(name.split())}\n" for name in labels.names)


class Summary:
    def __init__(self, folder: OutputFolder, labels: LabelSet) -> None:
        self.folder, self.labels = folder, labels
        self.columns = ["name", "frame", "confidence", *(f"share/{name}" for name in labels.names)]
        self.columns.append("to_label")
        self.rows: list[tuple[str, int | None, np.ndarray, str]] = []

    def add(
        self, name: str, frame: int | None, labels: np.ndarray, confidence: float, to_label: str
    ) -> None:
        shares = class_pixels(labels, self.labels) / labels.size
        self.rows.append((spreadsheet_text(name), frame, np.append(confidence, shares), to_label))

    def save(self) -> None:
        for name, change in (
            {CLASSES: self._classes, TABLE: self._table}.items() if self.rows else ()
        ):
            try:
                self.folder.revise(name, SHARED, change)
            except UserError as error:  # a table that was sorted and saved must not stop the masks
                say(str(error))

    def _classes(self, earlier: str) -> str:
        if earlier not in ("", class_list(self.labels)):
            say(
                f"{self.folder.path / CLASSES} now has this model's classes. Any other masks there "
                "are of a model with different ones."
            )
        return class_list(self.labels)

    def _table(self, earlier: str) -> str:
        names = {name for name, *_ in self.rows}
        kept = [r for r in csv.DictReader(io.StringIO(earlier, "")) if r["name"] not in names]
        filled = (column for row in kept for column, value in row.items() if value)
        columns, text = list(dict.fromkeys([*self.columns, *filled])), io.StringIO()
        writer = csv.DictWriter(text, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(kept)
        for name, frame, values, to_label in self.rows:
            cells = [name, frame, *(f"{value:.6f}" for value in values), to_label]
            writer.writerow(dict(zip(self.columns, cells, strict=True)))
        return text.getvalue()
