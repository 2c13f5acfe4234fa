"""What a slow strand hands over for a batch, from the features of its whole pictures."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from braidseg.data.crops import under_crop
from braidseg.errors import say
from braidseg.inference.slow_features import SlowFeatures
from braidseg.models.two_strands import TwoStrands


class SlowContext:
    """Takes normalised images, and their batch with its `views` and, for crops, `origins`."""

    def __init__(self, network: TwoStrands) -> None:
        self.network, self.features = network, SlowFeatures(network)

    def __call__(self, images: Tensor, batch: dict[str, Any]) -> Tensor:
        network, had_overflowed = self.network, self.features.has_overflowed
        features = self.features(batch["views"])
        if self.features.has_overflowed and not had_overflowed:
            say(
                "The cache is full, so some features are computed again at each use. To train "
                "faster, raise BRAIDSEG_CACHE_GB, or free some disk space."
            )
        if "origins" not in batch:
            projected = [network.project(one[None].float())[0] for one in features]
        else:
            origins = F.interpolate(
                batch["origins"].float(), network.cells(images), mode="bilinear"
            )
            pairs = zip(features, origins, strict=True)
            projected = [projected_under_crop(*pair, network.project) for pair in pairs]
        return network.context(images, torch.stack(projected).to(memory_format=torch.channels_last))


def projected_under_crop(
    features: Tensor, origins: Tensor, project: Callable[[Tensor], Tensor]
) -> Tensor:
    """`under_crop` of a whole picture's projection. A CPU projects only the patches it needs.

    A mirrored crop gets mirrored features, which train as well as those of the mirrored picture,
    for half the work.
    """
    inside = origins.abs().amax(0) <= 1
    if features.device.type == "cpu" and inside.any():
        sides = features.shape[1::-1]
        (columns, x), (rows, y) = (
            _span(*axis, inside) for axis in zip(origins, sides, strict=True)
        )
        features, origins = features[rows, columns], torch.stack([x, y])
    return under_crop(project(features[None].float())[0], origins)


def _span(places: Tensor, side: int, inside: Tensor) -> tuple[slice, Tensor]:
    """The patches around some places from -1 to 1, and the places as measured across those."""
    exact = (places + 1) * side / 2
    least, most = exact[inside].aminmax()
    start, stop = max(0, math.floor(least - 0.5)), min(side, math.ceil(most + 0.5))
    return slice(start, stop), ((exact - start) * 2 / (stop - start) - 1).where(inside, 2)
