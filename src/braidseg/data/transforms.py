"""Training augmentation: a random window at a random scale, then albumentations."""

from functools import partial
from typing import Any, NamedTuple

import albumentations as A
import numpy as np

from braidseg.errors import UserError
from braidseg.labels import IGNORE
from braidseg.scaling import InputSize, Size, resize_labels, resize_rgb, size_of

PADDING = (124, 116, 104)  # zero after normalisation, like a convolution's own padding
RAREST = 1e-4  # of the pixels; a class with fewer is sought no harder


class Crop(NamedTuple):
    rgb: np.ndarray
    labels: np.ndarray
    origins: np.ndarray | None  # each pixel's (x, y) in the image, -1 to 1; padding is far outside


class _Window(NamedTuple):
    cut: tuple[slice, slice]  # of the picture
    size: Size  # once it is scaled


class Augmentation:
    """Every random choice follows from the seed given with the sample, in any process.

    Of so many random `windows`, a crop takes the one that shows the most of rare classes, going by
    the `class_pixels` of the whole training set.
    """

    def __init__(
        self,
        input_size: InputSize,
        crop: Size,
        scales: list[float],
        flip: bool,
        colour: float,
        transform: Any = None,
        windows: int = 1,
        class_pixels: np.ndarray | None = None,
    ) -> None:
        self.flip, self.windows = flip, windows
        self.rarity = np.zeros(IGNORE + 1)
        if class_pixels is not None:
            self.rarity[: len(class_pixels)] = 1 / (class_pixels / class_pixels.sum() + RAREST)
        self.input_size = input_size
        self.crop = crop
        self.scales = scales
        self.finish = A.Compose(
            [
                A.ColorJitter(colour, colour, colour, colour / 8, p=0.8 * (colour > 0)),
                A.PadIfNeeded(*crop, position="random", fill=PADDING, fill_mask=IGNORE),
                A.HorizontalFlip(p=0.5 * flip),
            ],
            additional_targets={"origins": "mask"},
        )
        self.transform = transform and A.Compose(
            [transform], additional_targets={"origins": "mask", "canvas": "mask"}
        )

    def least_side(self, size: Size) -> int:
        """How far an image of this size may shrink while it is decoded."""
        return round(min(self.input_size.for_image(*size)) * max(1, *self.scales))

    def __call__(
        self, rgb: np.ndarray, labels: np.ndarray, seed: list[int], with_origins: bool = False
    ) -> Crop:
        rng = np.random.default_rng(seed)
        windows = [self._window(size_of(rgb), rng) for _ in range(self.windows)]
        cut, size = max(windows, key=partial(self._interest, labels)) if windows[1:] else windows[0]
        self.finish.set_random_seed(int(rng.integers(2**31)))
        image = resize_rgb(rgb[cut], size).copy()  # a transform may write to it
        targets = {"image": image, "mask": resize_labels(labels[cut], size)}
        if with_origins:
            rows, columns = map(_centres, cut, size, size_of(rgb))
            targets["origins"] = np.dstack(np.meshgrid(columns, rows))
        targets = self.finish(**targets)
        if self.transform:
            targets = self._transformed(targets, int(rng.integers(2**31)))
        whole = {key: np.ascontiguousarray(value) for key, value in targets.items()}
        return Crop(whole["image"], whole["mask"], whole.get("origins"))

    def _window(self, source: Size, rng: np.random.Generator) -> _Window:
        scaled = np.multiply(self.input_size.for_image(*source), rng.choice(self.scales))
        shown = np.minimum(scaled.round().clip(1), self.crop).astype(int)
        # Cutting before resizing spares the pixels that the crop would throw away.
        height, width = (shown * source / scaled).round().clip(1, source).astype(int)
        top, left = rng.integers(np.subtract(source, (height, width)) + 1)
        cut = slice(top, top + height), slice(left, left + width)
        return _Window(cut, (int(shown[0]), int(shown[1])))

    def _interest(self, labels: np.ndarray, window: _Window) -> float:
        """The root makes a little of several classes worth more than much of one."""
        sample = resize_labels(
            labels[window.cut], (window.size[0] // 4 + 1, window.size[1] // 4 + 1)
        )
        return np.sqrt(np.bincount(sample.ravel(), minlength=IGNORE + 1) * self.rarity).sum()

    def _transformed(self, targets: dict[str, Any], seed: int) -> dict[str, Any]:
        self.transform.set_random_seed(seed)
        targets = self.transform(**targets, canvas=np.ones(self.crop, np.uint8))
        if not isinstance(targets["image"], np.ndarray) or targets["image"].dtype != np.uint8:
            raise UserError(
                "The transform must keep the image as uint8, so leave out Normalize and "
                "ToTensorV2. The module normalises as its network declares."
            )
        # By default a rotation fills the mask's corners with 0, which is a class.
        filled = targets.pop("canvas") == 0
        targets["mask"] = np.where(filled, np.uint8(IGNORE), targets["mask"])
        if "origins" in targets:
            targets["origins"] = np.where(filled[..., None], np.float32(IGNORE), targets["origins"])
        return targets


def _centres(cut: slice, count: int, whole: int) -> np.ndarray:
    """Of so many pixels that cover a stretch of a picture's side, from -1 to 1."""
    places = cut.start + (np.arange(count) + 0.5) * (cut.stop - cut.start) / count
    return (2 * places / whole - 1).astype(np.float32)
