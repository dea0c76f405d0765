"""Checked JSON for what parties send and store. Nothing here can run code when it is read."""

import json
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from leakgauge.errors import InputError, quote

FORMAT = 1

Bytes32 = Annotated[bytes, Field(min_length=32, max_length=32)]


class Malformed(ValueError):
    """Another party sent something that cannot be used. The message says what is wrong."""


class WireData(BaseModel):
    """Base of the data that parties exchange: immutable, and strictly validated when parsed."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        hide_input_in_errors=True,
    )

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        try:
            return cls.model_validate_json(raw)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, (cls.__name__, *first["loc"])))
            raise Malformed(f"{quote(place)} is wrong ({first['type']})") from None


class StoredData(WireData):
    """Data that is kept in a file, and so carries the version of its format."""

    format: int = FORMAT

    @classmethod
    def from_bytes(cls, raw: bytes) -> Self:
        try:
            version = json.loads(raw)["format"]
            if version == FORMAT:
                return cls.parse(raw)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise InputError(
                f"This is not a leakgauge {cls.__name__} file, or it is damaged. "
                "Check the path, or restore it from a copy."
            ) from None
        raise InputError(
            f"This {cls.__name__} file has format {quote(version)}, and this leakgauge reads "
            f"format {FORMAT}. Use the version of leakgauge that wrote it."
        )
