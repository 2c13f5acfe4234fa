"""What weights and exports say about themselves."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from braidseg.depth import FULL_RANGE, PhotoRange
from braidseg.errors import UserError, first_line
from braidseg.labels import LabelSet
from braidseg.scaling import InputSize

FORMAT_VERSION = 2
METADATA_KEY = "braidseg"


def check_format(stored: dict[str, Any], source: Path) -> None:
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{source} has format version {stored['format_version']}, and this braidseg reads "
            f"up to {FORMAT_VERSION}. Upgrade braidseg."
        )


class Normalisation(NamedTuple):
    """Of red, green and blue from 0 to 1."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def of(cls, mean: Iterable[Any], deviation: Iterable[Any]) -> "Normalisation":
        return cls(tuple(map(float, mean)), tuple(map(float, deviation)))


IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class ModelSpec:
    name: str
    architecture: dict[str, Any]  # `_target_` and its arguments
    labels: LabelSet
    input_size: InputSize
    data: dict[str, Any] = field(default_factory=dict)  # how the training masks were read
    normalisation: Normalisation = IMAGENET

    @property
    def photo_range(self) -> PhotoRange | None:
        """For photos of more than 8 bits. None if it trained on none, so each uses its own."""
        # A model that records nothing was given the top 8 bits.
        stored = self.data.get("options", {}).get("photo_range", FULL_RANGE)
        return (stored[0], stored[1]) if stored else None

    def to_json(self) -> str:
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "name": self.name,
                "architecture": self.architecture,
                "classes": self.labels.names,
                "colours": self.labels.colours,
                "input_size": asdict(self.input_size),
                "data": self.data,
                "normalisation": self.normalisation._asdict(),
            }
        )

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], source: Path) -> "ModelSpec":
        return cls.from_json(metadata.get(METADATA_KEY, ""), source)

    @classmethod
    def from_json(cls, text: str, source: Path) -> "ModelSpec":
        try:
            stored = json.loads(text)
            check_format(stored, source)
            colours = tuple((red, green, blue) for red, green, blue in stored["colours"])
            return cls(
                stored["name"],
                stored["architecture"],
                LabelSet(tuple(stored["classes"]), colours),
                InputSize(**stored["input_size"]),
                stored["data"],
                # Format 1 has none: every network had ImageNet's.
                Normalisation.of(**stored.get("normalisation", IMAGENET._asdict())),
            )
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{source} does not describe a braidseg model. Give a run folder, its "
                "model.safetensors, or a file from `braidseg export`."
            ) from None


def read_spec(weights: Path) -> ModelSpec:
    try:
        with safe_open(weights, "np") as file:
            return ModelSpec.from_metadata(file.metadata() or {}, weights)
    except SafetensorError as error:
        raise UserError(f"{weights} is not a whole safetensors file: {first_line(error)}") from None
