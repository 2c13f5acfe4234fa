"""Masks that number their objects, as those of cells and glands do, in place of classes."""

import cv2
import numpy as np

from braidseg.data.classes import BACKGROUND, plain_class
from braidseg.data.listing import MaskSource, Sample
from braidseg.data.masks import COLOUR
from braidseg.data.problems import override
from braidseg.data.rules import WHITES, Reading
from braidseg.data.survey import Facts
from braidseg.data.values import Found
from braidseg.errors import UserError

LEAST_NUMBERS, MANY_NUMBERS = 5, 40
COUNTED = 0.7  # of the numbers up to a mask's highest are in it
ONE_PIECE = 0.75  # of the values; a class is often in several pieces, and an object seldom
MASKS_TRIED, VALUES_TRIED = 6, 12


def ask_if_object_numbers(facts: dict[Sample, Facts], found: Found, reading: Reading) -> None:
    numbers = {values[0] for values in reading.objects}
    if len(numbers) < LEAST_NUMBERS or reading.background != (0,):
        return
    held = {s.mask: own for s, f in facts.items() if s.mask and (own := numbers & {*f.values})}
    if len(numbers) < MANY_NUMBERS and not _count_from_one(list(held.values())):
        return
    tried = list(held)[:: 1 + len(held) // MASKS_TRIED]
    if np.mean([whole for m in tried for whole in _are_whole(m, held[m])]) < ONE_PIECE:
        return
    highest = max(value for value in found.values - WHITES if value < COLOUR)
    merged = override("classes", {BACKGROUND: 0, "object": f"1-{highest}"})
    apart = "list their names in a classes.txt"
    if highest < MANY_NUMBERS:
        names = [BACKGROUND, *(plain_class(value + 1).name for value in range(highest))]
        apart = f"add {override('classes', names)}"
    raise UserError(
        f"Masks such as {tried[0].paths[0]} seem to number their objects: most of the values 1 to "
        f"{highest} mark one shape each. To make them one class, add {merged}; if they are "
        f"classes, {apart}"
    )


def _count_from_one(held: list[set[int]]) -> bool:
    """Each as far as it has objects, whereas one class is the highest in most masks."""
    highest = np.array([max(own) for own in held])
    counts = np.array([len(own) for own in held])
    varies = 2 * np.unique(highest, return_counts=True)[1].max() <= len(held)
    return bool(varies and np.mean(counts / highest) >= COUNTED)


def _are_whole(mask: MaskSource, numbers: set[int]) -> list[bool]:
    values = mask.read().values
    tried = sorted(numbers)[:: 1 + len(numbers) // VALUES_TRIED]
    return [cv2.connectedComponents((values == n).view(np.uint8))[0] == 2 for n in tried]
