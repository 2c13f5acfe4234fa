"""The class lists that labelling tools write beside their masks."""

import csv
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from braidseg.data.classes import class_key, class_name, in_id_order
from braidseg.data.listing import Listing, MaskClass
from braidseg.data.masks import colour_values
from braidseg.errors import UserError
from braidseg.files import read_json, read_text

NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt", "codes.txt", "obj.names")
UNLABELLED = "__ignore__"  # Labelme lists it first, as id -1
TABLES = ("_classes.csv", "classes.csv", "class_dict.csv")
TABLES_TRIED, LARGEST_TABLE = 8, 20_000  # bytes
ID_COLUMNS = ("pixel value", "value", "id", "index")
NAME_COLUMNS = ("class", "name", "class name", "label")
RGB_COLUMNS = (("r", "g", "b"), ("red", "green", "blue"))


def is_list(path: Path) -> bool:
    return path.name.lower() in READERS


def apply(files: list[Path], listing: Listing) -> None:
    """A list that gives colours means them to be looked for in the masks."""
    listing.class_list, listing.classes = read_any(files)
    listing.by_colour = any(entry.colour for entry in listing.classes)


def read_any(files: list[Path]) -> tuple[Path | None, list[MaskClass]]:
    """A list among `files`, and the classes that all of them agree on; none if there is none."""
    lists = {
        path: found
        for path in filter(is_list, files)
        if (found := READERS[path.name.lower()](path))
    }
    lists = lists or _other_colour_table(files)
    first, classes = next(iter(lists.items()), (None, []))
    for path, others in lists.items():
        if set(others) != set(classes):
            raise UserError(f"{first} and {path} list different classes. Make them agree.")
    return first, classes if any(c.colour for c in classes) else sorted(
        classes, key=lambda c: c.values
    )


def _other_colour_table(files: list[Path]) -> dict[Path, list[MaskClass]]:
    """Under any name, a CSV file is a class list if it gives each name a colour."""
    tables = [path for path in files if path.suffix.lower() == ".csv"]
    for path in sorted(tables, key=lambda path: len(path.parts))[:TABLES_TRIED]:
        with suppress(UserError, OSError, csv.Error):
            classes = read_table(path) if path.stat().st_size < LARGEST_TABLE else []
            if classes and all(entry.colour for entry in classes):
                return {path: classes}
    return {}


def read_names(path: Path) -> list[MaskClass]:
    """One name a line, in id order; or every line as `ID NAME`."""
    lines = [class_name(line) for line in read_text(path).splitlines() if line.strip()]
    lines = [line for line in lines if not _is_comment(line, path)]
    lines = lines[1:] if lines[:1] == [UNLABELLED] else lines
    numbered = [re.fullmatch(r"(\d+)\s*[ :,]\s*(.+)", line) for line in lines]
    if all(numbered):
        return _distinct([MaskClass(class_name(m[2]), (int(m[1]),)) for m in numbered if m], path)
    return _distinct(in_id_order(lines), path)


def _is_comment(line: str, path: Path) -> bool:
    """`#1 PET` is a name. To take either for the other would shift every id after it."""
    if re.match(r"#+$|##|# \D", line):
        return True
    if re.match(r"#(?!\d)", line):
        raise UserError(
            f"{path}: {line!r} could be a name or a comment. Start a comment with ##, "
            "or a name with something else."
        )
    return False


def read_palette(path: Path) -> list[MaskClass]:
    """Supervisely's `classes`, each with a `title` and a `color`. Nothing for other JSON."""
    document = read_json(path)
    entries = document.get("classes") if isinstance(document, dict) else None
    try:
        named = [(class_name(e["title"]), bytes.fromhex(e["color"][1:])) for e in entries or []]
    except (KeyError, TypeError, ValueError):
        return []
    return _merged(
        [_coloured(name, [*map(str, rgb)], path) for name, rgb in named if len(rgb) == 3]
    )


def read_labelmap(path: Path) -> list[MaskClass]:
    """CVAT's `name:R,G,B:parts:actions`."""
    classes = []
    lines = (" ".join(line.split()) for line in read_text(path).splitlines())
    for line in filter(None, lines):
        match = re.fullmatch(r"(.+?) ?: ?(\d+) ?, ?(\d+) ?, ?(\d+) ?(:.*)?", line)
        if not match and line.startswith("#"):
            continue
        if not match:
            raise UserError(f"{path}: the line {line!r} is not name:R,G,B::. Correct it.")
        classes.append(_coloured(match[1], [match[2], match[3], match[4]], path))
    return _distinct(_merged(classes), path)


def _merged(classes: list[MaskClass]) -> list[MaskClass]:
    """CVAT adds its own `background` beside a user's `Background`."""
    merged: dict[str, MaskClass] = {}
    for entry in classes:
        twin = merged.setdefault(key := class_key(entry.name), entry)
        merged[key] = replace(entry, values=tuple(dict.fromkeys(entry.values + twin.values)))
    return list(merged.values())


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
    for keys in ([class_key(c.name) for c in classes], [c.values for c in classes]):
        for index, key in enumerate(keys):
            if key in keys[:index]:
                twin = classes[keys.index(key)].name  # type: ignore[arg-type]
                raise UserError(
                    f"{path}: {twin} and {classes[index].name} have the same name or value. "
                    "Make them differ."
                )
    return classes


READERS = (
    dict.fromkeys(NAME_LISTS, read_names)
    | dict.fromkeys(TABLES, read_table)
    | {"labelmap.txt": read_labelmap, "classes.json": read_palette}
)
