from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Record(BaseModel):
    """An immutable value that is checked when built and travels as JSON."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )

    @classmethod
    def refuse_unknown(cls, names: Iterable[str]) -> None:
        """For records that people write: pydantic's own message does not list the fields that exist."""
        for name in names:
            if name not in cls.model_fields:
                raise ValueError(f"unknown field {str(name)[:40]!r}. The fields are: {', '.join(cls.model_fields)}")


class Form(Record):
    """A record that people write."""

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        if isinstance(given, dict):
            cls.refuse_unknown(given)
        return given
