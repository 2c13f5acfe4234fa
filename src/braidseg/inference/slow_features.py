"""A slow strand's features for a batch: on a CPU computed once and cached, elsewhere as needed."""

import hashlib
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from braidseg.cache import FEATURES, Room, mark_used
from braidseg.files import atomic, bytes_hash, cache_dir, file_hash, json_hash
from braidseg.models.layers import Normalise
from braidseg.models.parts import normalisation_of
from braidseg.models.two_strands import TwoStrands


class SlowFeatures:
    """From whole pictures at the strand's `view_size`, uint8 (H, W, 3), to float16 (h, w, C).

    The strand's weights must stay as they are while this is used.
    """

    def __init__(self, network: TwoStrands) -> None:
        self.network, self.strand = network, network.slow
        self._room = Room()
        self.has_overflowed = False

    def __call__(self, views: list[Tensor]) -> list[Tensor]:
        if views[0].device.type == "cpu":
            return [self._cached(view) for view in views]
        features: dict[int, Tensor] = {}
        for shape in {view.shape for view in views}:
            alike = [index for index, view in enumerate(views) if view.shape == shape]
            features |= dict(zip(alike, self._computed([views[i] for i in alike]), strict=True))
        return [features[index] for index in range(len(views))]

    @cached_property
    def normalise(self) -> Normalise:
        """Made at its first use, since Lightning loads a checkpoint after `setup`."""
        return Normalise(normalisation_of(self.network)).to(self.strand.gain.device)

    @torch.no_grad()
    def _computed(self, views: list[Tensor]) -> Tensor:
        features = self.strand.of_view(self.normalise(torch.stack(views)))
        return features.half().contiguous()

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
        else:
            self.has_overflowed = True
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
