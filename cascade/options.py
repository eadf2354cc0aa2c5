"""The base of everything that users configure: frozen, and strict about keys."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from cascade.errors import CascadeError, choices


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    @classmethod
    def parse(cls, data: object, place: str = "") -> Self:
        """Validate `data`. An error names the first fault, by its key below `place`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            fault = error.errors()[0]
            keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in fault["loc"])
            reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
            if fault["type"] == "missing":
                reason = "is required"
            elif fault["type"] != "value_error":
                reason += f", not {fault['input']!r:.60}"
            raise CascadeError(f"{place}{keys}: {reason}".lstrip(".: ")) from None

    @classmethod
    def shorthand(cls, value: object) -> object:
        """What a value that is not a mapping stands for."""
        return value

    @classmethod
    def other_spelling(cls, key: str, value: Any) -> tuple[str, Any]:
        """The key and value that another name for an option stands for."""
        return key, value

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        """Keys and named choices may be in any letter case, and a key with no value keeps its default."""
        if isinstance(data, cls):
            return data
        if not isinstance(data, Mapping) and not isinstance(data := cls.shorthand(data), Mapping):
            raise ValueError(f"should be a mapping of keys to values, not {type(data).__name__}")
        tidy: dict[str, Any] = {}
        for given, value in data.items():
            key, value = cls.other_spelling(str(given).lower(), value)
            field = cls.model_fields.get(key)
            if field is None and cls.model_config["extra"] == "forbid":
                raise ValueError(f"unknown key {given!r}; {choices(key, cls.model_fields)}")
            if key in tidy and value is not None:
                raise ValueError(f"key {key!r} is given twice")
            named = field and get_origin(field.annotation) is Literal and isinstance(value, str)
            if field and named and (value := value.lower()) not in get_args(field.annotation):
                raise ValueError(f"unknown {key} {value!r}; {choices(value, get_args(field.annotation))}")
            if value is not None:
                tidy[key] = value
        return tidy
