from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict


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
