"""The colours that classes are shown in."""

from functools import lru_cache
from itertools import product

import cv2
import numpy as np

from braidseg.labels import Colour, LabelSet

LEAST_DISTANCE = 25  # in CIELAB; a tint shows under half of it
LEVELS = range(0, 256, 32)  # of red, green and blue, in the colours that can stand in
BLACK = (0, 0, 0)


@lru_cache(maxsize=8)
def tints(label_set: LabelSet) -> tuple[Colour | None, ...]:
    """Each class's own colour, unless that is too like black or an earlier one.

    The background has None, and is left as it is. If no class has that name, a black one is.
    """
    clear = label_set.background
    if clear is None and BLACK in label_set.colours:
        clear = label_set.colours.index(BLACK)
    count = len(label_set)
    choices = [*label_set.colours, *product(LEVELS, repeat=3)]
    places = cv2.cvtColor(np.array([choices], np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    room = np.linalg.norm(places, axis=1)  # to black, and then to the nearest colour that is taken
    taken: dict[int, Colour] = {}

    def take(class_id: int, choice: int) -> None:
        red, green, blue = choices[choice]
        taken[class_id] = red, green, blue
        np.minimum(room, np.linalg.norm(places - places[choice], axis=1), out=room)

    tinted = [class_id for class_id in range(count) if class_id != clear]
    for class_id in tinted:
        if room[class_id] >= LEAST_DISTANCE:
            take(class_id, class_id)
    for class_id in tinted:
        if class_id not in taken:
            take(class_id, int(room.argmax()))
    return tuple(map(taken.get, range(count)))
