"""A slow strand's features for a batch: on a CPU computed once and cached, elsewhere as needed."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from braidseg.cache import FEATURES, Room, mark_used
from braidseg.errors import say
from braidseg.files import atomic, bytes_hash, cache_dir, file_hash, json_hash
from braidseg.models.two_strands import SlowStrand


class SlowFeatures:
    """From whole pictures at the strand's `view_size`, uint8 (H, W, 3), to float16 (h, w, C).

    The strand's weights must stay as they are while this is used.
    """

    def __init__(self, strand: SlowStrand, normalise: Callable[[Tensor], Tensor]) -> None:
        self.strand, self.normalise = strand, normalise
        self._room, self._is_full = Room(), False

    def __call__(self, views: list[Tensor]) -> list[Tensor]:
        if views[0].device.type == "cpu":
            return [self._cached(view) for view in views]
        features: dict[int, Tensor] = {}
        for shape in {view.shape for view in views}:
            alike = [index for index, view in enumerate(views) if view.shape == shape]
            features |= dict(zip(alike, self._computed([views[i] for i in alike]), strict=True))
        return [features[index] for index in range(len(views))]

    @torch.no_grad()
    def _computed(self, views: list[Tensor]) -> Tensor:
        features = self.strand.of_view(self.normalise(torch.stack(views)))
        return features.permute(0, 2, 3, 1).half().contiguous()

    def _cached(self, view: Tensor) -> Tensor:
        """Alone, and rounded alike, so that a run is the same whatever the cache holds."""
        precision = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        key = json_hash([bytes_hash(view.numpy().tobytes()), view.shape, str(precision)])
        path = self._folder / f"{key}.npy"
        mark_used(path)
        with suppress(OSError, ValueError, EOFError):  # missing or damaged
            return torch.from_numpy(np.load(path, mmap_mode="c"))
        (features,) = self._computed([view])
        if self._room.make(features.nbytes):
            with suppress(OSError), atomic(path) as temporary:
                np.save(temporary, features.numpy())
        elif not self._is_full:
            self._is_full = True
            say(
                "The cache is full, so some features are computed again at each use. To train "
                "faster, raise BRAIDSEG_CACHE_GB, or free some disk space."
            )
        return features

    @cached_property
    def _folder(self) -> Path:
        """Named by all but the picture that features depend on."""
        weights = hashlib.sha256()
        for tensor in (*self.strand.state_dict().values(), self.normalise(_COLOURS)):
            weights.update(tensor.double().contiguous().numpy().data)
        code = file_hash(Path(__file__).parents[1] / "models/encoders.py")
        makers = [repr(self.strand), code, version("torch"), version("timm")]
        return cache_dir(FEATURES) / json_hash([weights.hexdigest(), *makers])


_COLOURS = torch.tensor([[[[0, 0, 0], [255, 255, 255]]]], dtype=torch.uint8)


def as_batch(features: list[Tensor]) -> Tensor:
    """Channels first. Autocast on a CPU refuses to stack float16."""
    return torch.stack([one.float() for one in features]).movedim(-1, 1)


def cut_as_crops(features: list[Tensor], origins: Tensor, cells: list[int]) -> Tensor:
    """Whole pictures' features, cut as their crops were: (N, C, *cells), zero on padding.

    `origins` is (N, 2, h, w), as `Crop` has them. A mirrored crop gets mirrored features, which
    train as well as those of the mirrored picture, for half the work.
    """
    grids = F.interpolate(origins.float(), cells, mode="bilinear").permute(0, 2, 3, 1)
    cut = [_sampled(one, grid.flatten(0, 1)) for one, grid in zip(features, grids, strict=True)]
    return as_batch(cut).unflatten(2, cells)


def _sampled(features: Tensor, points: Tensor) -> Tensor:
    """`grid_sample`, which would convert the whole picture, and is slow over many channels."""
    height, width, _ = features.shape
    (rows, row_weights), (columns, column_weights) = (
        _neighbours(points[:, axis], side) for axis, side in ((1, height), (0, width))
    )
    corners = (rows[:, :, None] * width + columns[:, None]).flatten(1)
    weights = (row_weights[:, :, None] * column_weights[:, None]).flatten(1)
    weights = weights * (points.abs().amax(1, keepdim=True) <= 1)
    table = features.flatten(0, 1)
    return F.embedding_bag(corners, table, per_sample_weights=weights.to(table.dtype), mode="sum")


def _neighbours(places: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The two cells around each place from -1 to 1, and their weights."""
    exact = ((places + 1) * side / 2 - 0.5).clamp(0, side - 1)
    before, share = exact.long(), exact.frac()
    cells = torch.stack([before, (before + 1).clamp(max=side - 1)], 1)
    return cells, torch.stack([1 - share, share], 1)
