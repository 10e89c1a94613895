"""Everything that turncue stores carries the version of its format."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from turncue.core.config import Config
from turncue.core.errors import TurncueError, describe

Record = TypeVar("Record", bound=BaseModel)


class _Versioned(Config, extra="ignore"):
    format_version: int = 1


def refuse_if_newer(what: str, version: int, newest: int) -> None:
    if version > newest:
        raise TurncueError(f"{what}: format {version} needs a newer turncue")


def read_record(kind: type[Record], text: str | bytes, what: str) -> Record:
    """From JSON. The version is read first, so that a newer format is not taken for a damaged record."""
    try:
        newest = kind.model_fields["format_version"].default
        refuse_if_newer(what, _Versioned.model_validate_json(text).format_version, newest)
        return kind.model_validate_json(text)
    except ValidationError as error:
        raise TurncueError(f"{what}: {describe(error)}") from None
