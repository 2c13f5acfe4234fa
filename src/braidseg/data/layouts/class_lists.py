"""The class lists that labelling tools write beside their masks."""

import csv
import re
from pathlib import Path

from braidseg.data.layouts.pairing import fold
from braidseg.data.listing import MaskClass
from braidseg.data.masks import colour_values
from braidseg.errors import UserError
from braidseg.files import read_lines, read_text

NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt", "codes.txt")
TABLES = ("_classes.csv", "classes.csv", "class_dict.csv")
ID_COLUMNS = ("pixel value", "value", "id", "index")
NAME_COLUMNS = ("class", "name", "class name", "label")
RGB_COLUMNS = (("r", "g", "b"), ("red", "green", "blue"))


def find(files: list[Path], names: tuple[str, ...]) -> list[Path]:
    return [path for path in files if path.name.lower() in names]


def read_any(files: list[Path]) -> list[MaskClass]:
    """The classes that any lists among `files` agree on; none if there is no list."""
    readers = {NAME_LISTS: read_names, TABLES: read_table, ("labelmap.txt",): read_labelmap}
    lists = {path: read(path) for names, read in readers.items() for path in find(files, names)}
    classes: list[MaskClass] = next(iter(lists.values()), [])
    for path, others in lists.items():
        if set(others) != set(classes):
            raise UserError(
                f"{next(iter(lists))} and {path} list different classes. Make them agree."
            )
    return classes if any(c.colour for c in classes) else sorted(classes, key=lambda c: c.values)


def class_name(label: object) -> str:
    """A label from a JSON file, with its spacing tidied."""
    if label is None or not str(label).strip():
        raise ValueError("a label is empty")
    return " ".join(str(label).split())


def class_key(label: object) -> str:
    """Equal for labels that differ only in spacing, case or how accents are stored."""
    return fold(" ".join(str(label).split()))


def read_names(path: Path) -> list[MaskClass]:
    """One name a line, in id order; or every line as `ID NAME`."""
    lines = read_lines(path)
    numbered = [re.fullmatch(r"(\d+)\s*[ :,]\s*(.+)", line) for line in lines]
    if all(numbered):
        return _distinct([MaskClass(m[2], (int(m[1]),)) for m in numbered if m], path)
    return _distinct([MaskClass(name, (i,)) for i, name in enumerate(lines)], path)


def read_labelmap(path: Path) -> list[MaskClass]:
    """CVAT's `name:R,G,B:parts:actions`."""
    classes = []
    for line in read_lines(path):
        match = re.fullmatch(r"(.+?) ?: ?(\d+) ?, ?(\d+) ?, ?(\d+) ?(:.*)?", line)
        if not match:
            raise UserError(f"{path}: the line {line!r} is not name:R,G,B::. Correct it.")
        classes.append(_coloured(match[1], [match[2], match[3], match[4]], path))
    return _distinct(classes, path)


def read_table(path: Path) -> list[MaskClass]:
    """Roboflow's `Pixel Value, Class`, or a name with r, g and b."""
    lines = read_text(path).splitlines()
    for start, line in enumerate(lines):
        for delimiter in ",;\t":
            header = [cell.lower().replace("_", " ") for cell in _cells(line, delimiter)]
            name = next((column for column in NAME_COLUMNS if column in header), None)
            options = [*RGB_COLUMNS, *((column,) for column in ID_COLUMNS)]
            value = next((option for option in options if set(option) <= set(header)), None)
            if name and value:
                columns = [header.index(column) for column in (name, *value)]
                rows = [_cells(text, delimiter) for text in lines[start + 1 :]]
                return _distinct([_row(row, columns, path) for row in rows if any(row)], path)
    raise UserError(f"{path} has no header. Start it with `Pixel Value, Class` or `name,r,g,b`.")


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [" ".join(cell.split()) for cell in cells]


def _row(row: list[str], columns: list[int], path: Path) -> MaskClass:
    name, *numbers = (row[column] if column < len(row) else "" for column in columns)
    if not name or not all(number.isdecimal() for number in numbers):
        raise UserError(f"{path}: the row {', '.join(row)!r} needs a name and whole numbers.")
    return (
        _coloured(name, numbers, path) if len(numbers) == 3 else MaskClass(name, (int(numbers[0]),))
    )


def _coloured(name: str, numbers: list[str], path: Path) -> MaskClass:
    red, green, blue = map(int, numbers)
    if max(red, green, blue) > 255:
        raise UserError(f"{path}: the colour of {name} is over 255. Correct it.")
    return MaskClass(name, (int(colour_values((red, green, blue))),), (red, green, blue))


def _distinct(classes: list[MaskClass], path: Path) -> list[MaskClass]:
    if not classes:
        raise UserError(f"{path} names no class. List them in it, or remove it.")
    for keys in ([c.name.casefold() for c in classes], [c.values for c in classes]):
        for index, key in enumerate(keys):
            if key in keys[:index]:
                twin = classes[keys.index(key)].name  # type: ignore[arg-type]
                raise UserError(
                    f"{path}: {twin} and {classes[index].name} have the same name or value. "
                    "Make them differ."
                )
    return classes
