"""The `data.*` keys that say how a folder is read."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator

from braidseg.errors import UserError, suggest

Value = int | str  # a mask value, or the name that the dataset gives a class


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class DataOptions(Settings):
    images: str | None = None
    masks: str | list[str] | None = None  # a list has one folder for each class
    classes: list[str] | dict[str, Value | list[Value]] | None = None
    ignore: list[Value] | Value = []
    val_fraction: float = Field(default=0.2, gt=0, lt=1)
    split_seed: int = 0
    groups: str | None = None
    photo_range: tuple[FiniteFloat, FiniteFloat] | None = None

    @field_validator("groups")
    @classmethod
    def _is_an_expression(cls, expression: str | None) -> str | None:
        try:
            re.compile(expression or "")
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from None
        return expression

    @field_validator("photo_range")
    @classmethod
    def _rises(cls, levels: tuple[float, float] | None) -> tuple[float, float] | None:
        if levels and levels[0] >= levels[1]:
            raise ValueError("give the level of black, then a higher one for white")
        return levels


def validated[S: Settings](kind: type[S], values: Any, prefix: str) -> S:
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
        reason = problem["msg"].removeprefix("Value error, ")
        raise UserError(f"{key}={value}: {reason}.") from None
