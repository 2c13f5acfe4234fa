"""What can be told from paths: splits, and hints that break a tie between contents."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

SPLITS = ("train", "val", "test")
UNSPLIT = ""

_SPLIT = re.compile(r"(train)(?:ing)?|(val)(?:id(?:ation)?)?|(test)(?:ing)?")
PHOTO_HINT = re.compile(r"(jpeg)?(image|img|photo|picture|frame|input|original)s?|rgb")
MASK_HINT = re.compile(r"(mask|label|target|seg|segmentation|ann|annot|annotation)s?|gt|.*truth")
_FILLER = re.compile(r"sets?|data|dataset|split|folder|dir|files|samples")


def fold(text: str) -> str:
    """Makes names equal that differ in case, or in how macOS stores accents."""
    return unicodedata.normalize("NFC", text).casefold()


def tokens(text: str) -> tuple[str, ...]:
    """Words and numbers, without what separates them."""
    return tuple(re.findall(r"\d+|[^\d\s._()-]+", fold(text)))


def split_named(word: str) -> str:
    match = _SPLIT.fullmatch(fold(word))
    return match[match.lastindex or 0] if match else UNSPLIT


def hinted(hint: re.Pattern[str], names: Iterable[str]) -> bool:
    words = (_SPLIT.sub("", word) or word for name in names for word in tokens(name))
    return any(map(hint.fullmatch, words))


class FolderNames:
    """Reads the folders of relative paths, each in the light of all the others.

    `trainannot` names a split beside `valannot`, but `train station` and `test tubes` do not.
    """

    def __init__(self, paths: Iterable[PurePath]) -> None:
        folders = {part for parts in {path.parts[:-1] for path in paths} for part in parts}
        readings = {folder: _read(folder) for folder in folders}
        splits_with = defaultdict(set)
        for split, rest in readings.values():
            splits_with[rest].add(split)
        self._readings = {
            folder: (split, rest)
            if not split or len(splits_with[rest]) > 1 or _says_nothing_else(rest)
            else (UNSPLIT, " ".join(tokens(folder)))
            for folder, (split, rest) in readings.items()
        }

    def split(self, path: PurePath) -> str:
        """The split that a file's folders name, the innermost first."""
        splits = (self._reading(folder)[0] for folder in reversed(path.parts[:-1]))
        return next(filter(None, splits), UNSPLIT)

    def kinds(self, path: PurePath) -> tuple[str, ...]:
        """A file's folders without their splits: `train_masks` and `val_masks` are one kind."""
        return tuple(filter(None, map(self.kind, path.parts[:-1])))

    def kind(self, folder: str) -> str:
        return self._reading(folder)[1]

    def _reading(self, folder: str) -> tuple[str, str]:
        return self._readings.get(folder) or _read(folder)


def _read(folder: str) -> tuple[str, str]:
    """The split in a folder's name, and the rest of that name."""
    name = " ".join(tokens(folder)) or folder
    matches = list(_SPLIT.finditer(name))
    if len(matches) != 1:
        return UNSPLIT, name
    (match,) = matches
    before = re.sub(r"^\w ", "", name[: match.start()])  # as in "b. Testing Set"
    return split_named(match[0]), " ".join(f"{before} {name[match.end() :]}".split())


def _says_nothing_else(rest: str) -> bool:
    hints = (PHOTO_HINT, MASK_HINT, _FILLER)
    return all(w.isdigit() or any(hint.fullmatch(w) for hint in hints) for w in rest.split())
