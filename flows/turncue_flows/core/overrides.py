"""`--set KEY=VALUE`, for any settings."""

import difflib
from collections.abc import Sequence
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from turncue.core.errors import TurncueError, describe

Settings = TypeVar("Settings", bound=BaseModel)


def with_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        settings = merged(settings, _parsed(override))
    return settings


def validated(kind: type[Settings], settings: dict[str, Any], origin: str = "") -> Settings:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise TurncueError(f"{origin}{describe(error)}{_suggestion(kind, error)}") from None


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Changed keys come first, so that a source pattern in the changes wins over an inherited one."""
    changed = {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }
    return changed | {key: value for key, value in base.items() if key not in changed}


def _parsed(override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise TurncueError(f"--set {override}: write KEY=VALUE, as in train.epochs=2")
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError:
        raise TurncueError(f"--set {override}: the value is not valid YAML") from None
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return dict(value)


def _suggestion(kind: type[BaseModel], error: ValidationError) -> str:
    unknown = next((problem["loc"] for problem in error.errors() if problem["type"] == "extra_forbidden"), None)
    if unknown is None:
        return ""
    siblings: Any = kind.model_construct().model_dump()
    for part in unknown[:-1]:
        siblings = siblings.get(part) or {}
    close = difflib.get_close_matches(str(unknown[-1]).lower(), siblings, n=1)
    return f" (did you mean {close[0]}?)" if close else ""
