"""Training augmentation: a random window at a random scale, then albumentations."""

from typing import Any, NamedTuple

import albumentations as A
import numpy as np

from braidseg.errors import UserError
from braidseg.labels import IGNORE
from braidseg.scaling import InputSize, Size, resize_labels, resize_rgb, size_of

PADDING = (124, 116, 104)  # zero after normalisation, like a convolution's own padding


class Crop(NamedTuple):
    rgb: np.ndarray
    labels: np.ndarray
    origins: np.ndarray | None  # each pixel's (x, y) in the image, -1 to 1; padding is far outside


class Augmentation:
    """Every random choice follows from the seed given with the sample, in any process."""

    def __init__(
        self,
        input_size: InputSize,
        crop: Size,
        scales: list[float],
        flip: bool,
        colour: float,
        transform: Any = None,
    ) -> None:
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
        if size_of(labels) != size_of(rgb):
            labels = resize_labels(labels, size_of(rgb))
        source = np.array(size_of(rgb))
        scale = rng.choice(self.scales)
        scaled = np.multiply(self.input_size.for_image(*size_of(rgb)), scale)
        shown = np.minimum(scaled.round().clip(1), self.crop).astype(int)
        # Cutting before resizing spares the pixels that the crop would throw away.
        window = (shown * source / scaled).round().clip(1, source).astype(int)
        top, left = rng.integers(source - window + 1)
        cut = np.s_[top : top + window[0], left : left + window[1]]
        size = int(shown[0]), int(shown[1])
        self.finish.set_random_seed(int(rng.integers(2**31)))
        targets = {"image": resize_rgb(rgb[cut], size), "mask": resize_labels(labels[cut], size)}
        if with_origins:
            rows, columns = (
                (2 * (start + (np.arange(count) + 0.5) * span / count) / whole - 1).astype(
                    np.float32
                )
                for start, span, count, whole in zip((top, left), window, size, source, strict=True)
            )
            targets["origins"] = np.dstack(np.meshgrid(columns, rows))
        targets = self.finish(**targets)
        if self.transform:
            targets = self._transformed(targets, int(rng.integers(2**31)))
        whole = {key: np.ascontiguousarray(value) for key, value in targets.items()}
        return Crop(whole["image"], whole["mask"], whole.get("origins"))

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
