"""The `data.*` keys that say how a folder is read."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from braidseg.errors import UserError, suggest

Value = int | str  # a mask value, or the name that the dataset gives a class


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class DataOptions(Settings):
    images: str | None = None
    masks: str | None = None
    classes: list[str] | dict[str, Value | list[Value]] | None = None
    ignore: list[Value] | Value = []
    val_fraction: float = Field(default=0.2, gt=0, lt=1)
    split_seed: int = 0


S = TypeVar("S", bound=Settings)


def validated(kind: type[S], values: Any, prefix: str) -> S:
    """Builds settings, or refuses with the key and value as they are typed on the command line."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = prefix + "".join(map(str, problem["loc"][:1]))
        if problem["type"] == "extra_forbidden":
            advice = suggest(key, (prefix + name for name in kind.model_fields))
            raise UserError(f"There is no key {key}. {advice}") from None
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            raise UserError(f"{key} is missing. Give it a value.") from None
        value = values.get(problem["loc"][0]) if problem["loc"] else values
        raise UserError(f"{key}={value}: {problem['msg']}.") from None
