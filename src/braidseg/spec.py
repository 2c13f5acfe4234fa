"""What weights and exports say about themselves."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from braidseg.depth import FULL_RANGE, PhotoRange
from braidseg.errors import UserError, first_line
from braidseg.labels import LabelSet
from braidseg.scaling import InputSize

FORMAT_VERSION = 1
METADATA_KEY = "braidseg"


def check_format(stored: dict[str, Any], source: Path) -> None:
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{source} has format version {stored['format_version']}, and this braidseg reads "
            f"up to {FORMAT_VERSION}. Upgrade braidseg."
        )


@dataclass(frozen=True)
class ModelSpec:
    name: str
    architecture: dict[str, Any]  # `_target_` and its arguments
    labels: LabelSet
    input_size: InputSize
    data: dict[str, Any] = field(default_factory=dict)  # how the training masks were read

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
            }
        )

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], source: Path) -> "ModelSpec":
        try:
            stored = json.loads(metadata[METADATA_KEY])
            check_format(stored, source)
            colours = tuple((red, green, blue) for red, green, blue in stored["colours"])
            return cls(
                stored["name"],
                stored["architecture"],
                LabelSet(tuple(stored["classes"]), colours),
                InputSize(**stored["input_size"]),
                stored["data"],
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
