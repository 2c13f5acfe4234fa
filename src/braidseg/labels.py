"""Class names, their colours, and the id of pixels that are not scored."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from braidseg.errors import UserError, suggest
from braidseg.files import atomic

IGNORE = 255
IGNORED_COLOUR = (224, 224, 192)
MAX_CLASSES = 255
BACKGROUND = "background"

Colour = tuple[int, int, int]


def default_colour(class_id: int) -> Colour:
    """Black for class 0, then hues a golden angle apart so that neighbours differ."""
    if class_id == 0:
        return (0, 0, 0)
    hue, value = (class_id - 1) * 0.381966 % 1, (1.0, 0.8, 0.6)[(class_id - 1) // 5 % 3]
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.85, value))
    return (red, green, blue)


@dataclass(frozen=True)
class LabelSet:
    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    @classmethod
    def named(cls, names: Sequence[str]) -> "LabelSet":
        return cls(tuple(names), tuple(default_colour(i) for i in range(len(names))))

    def __len__(self) -> int:
        return len(self.names)

    def ids(self, names: Sequence[str]) -> list[int]:
        for name in names:
            if name not in self.names:
                raise UserError(f"The model has no class {name!r}. {suggest(name, self.names)}")
        return sorted({self.names.index(name) for name in names})

    @property
    def background(self) -> int | None:
        """The id of the class that stands for nothing, if there is one."""
        keys = [name.strip("_ ").casefold() for name in self.names]
        return keys.index(BACKGROUND) if BACKGROUND in keys else None

    @property
    def palette(self) -> np.ndarray:
        """(256, 3) colours to index with a label map."""
        palette = np.full((256, 3), IGNORED_COLOUR, np.uint8)
        palette[: len(self)] = self.colours
        return palette

    def save_mask(self, labels: np.ndarray, path: Path) -> None:
        """Writes a palette PNG: it holds class ids, and shows their colours."""
        image = Image.fromarray(labels)
        image.putpalette(self.palette.tobytes())
        with atomic(path) as temporary:
            image.save(temporary, "PNG", compress_level=3)
