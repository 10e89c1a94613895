"""A model on disk: one folder with `model.json`, safetensors weights and, for CPU sizes, the ONNX step."""

import hashlib
import json
import re
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import Field, ValidationError, field_validator, model_validator

from turncue.bundle.policy import (
    AnswerPolicy,
    Eagerness,
    Expect,
    Policy,
    SleepConfig,
    default_answers,
    default_policies,
)
from turncue.core.config import Config
from turncue.core.device import DeviceName
from turncue.core.errors import TurncueError, describe
from turncue.core.formats import refuse_if_newer

FORMAT_VERSION = 2  # adds `sleep`, `answers`, and `barge_in` to the thresholds
MANIFEST, WEIGHTS, STEP = "model.json", "weights.safetensors", "step.onnx"
PRETRAINED_WEIGHTS = "model.safetensors"  # beside the other files of a `transformers` model
BUNDLED = "bundled"
_PACKAGE = Path(__file__).parents[1]

Ref = str | Path | None
_FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class StateSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]
    ring_entries: int = 0  # entries added per step; 0 for state that each step replaces


class Manifest(Config):
    """What every kind of bundle says of itself."""

    hint: ClassVar[str] = ""  # for someone who uses it for the wrong thing

    format_version: int = FORMAT_VERSION
    kind: str
    recipe: str | None = None
    data_hash: str | None = None
    code_version: str | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)
    files: dict[_FileName, str] = Field(description="The SHA-256 of each.")

    @model_validator(mode="after")
    def _has_weights(self) -> Self:
        if not self.files.keys() & {WEIGHTS, PRETRAINED_WEIGHTS}:
            raise ValueError("files names no weights")
        return self

    @property
    def weights_digest(self) -> str:
        return self.files.get(WEIGHTS) or self.files[PRETRAINED_WEIGHTS]

    @property
    def name(self) -> str:
        return f"{self.recipe or self.kind}-{self.weights_digest[:8]}"

    def write(self, folder: Path) -> None:
        """In today's format, whichever it was read from."""
        current = self.model_copy(update={"format_version": FORMAT_VERSION})
        (folder / MANIFEST).write_text(current.model_dump_json(indent=1) + "\n", "utf-8")


class DetectorManifest(Manifest):
    thresholds: dict[Eagerness, Policy] = Field(default_factory=default_policies)
    answers: dict[Expect, AnswerPolicy] = Field(default_factory=default_answers)
    sleep: SleepConfig | None = Field(None, description="Without it, the network hears every step.")

    @field_validator("answers")
    @classmethod
    def _has_every_kind(cls, given: dict[Expect, AnswerPolicy]) -> dict[Expect, AnswerPolicy]:
        return default_answers() | given

    def load_detector(self, folder: Path, threads: int, device: DeviceName | None) -> Any:
        """A `Detector`, which this package lies too low to name."""
        raise NotImplementedError


Wanted = TypeVar("Wanted", bound=Manifest)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def resolve(ref: Ref) -> Path:
    """The folder that `ref` names. Whoever registers a `turncue.resolvers` entry point fetches its URIs."""
    if ref is None or ref == BUNDLED:
        return _PACKAGE / BUNDLED
    if scheme := re.match(r"([a-z][a-z0-9]+):/", str(ref)):
        from importlib.metadata import entry_points

        for resolver in entry_points(group="turncue.resolvers", name=scheme[1]):
            return Path(resolver.load()(str(ref)))
        raise TurncueError(f"{ref}: a model is a bundle folder, an s3:// URI or an MLflow URI")
    return Path(ref).expanduser().absolute()


def _manifest_class(kind: str, folder: Path) -> type[Manifest]:
    """A model family registers its kind by having `turncue/KIND/manifest.py`, which sets `MANIFEST_CLASS`."""
    if not (str.isidentifier(kind) and (_PACKAGE / kind / "manifest.py").is_file()):
        raise TurncueError(f"{folder}: a model of kind {kind} needs a newer turncue")
    return import_module(f"turncue.{kind}.manifest").MANIFEST_CLASS


def read_description(folder: Path) -> Manifest:
    """Only `model.json`, for a bundle whose other files may be elsewhere."""
    path = folder / MANIFEST
    if not path.is_file():
        raise TurncueError(
            f"{folder}: " + (f"not a bundle, as it has no {MANIFEST}" if folder.exists() else "no such model")
        )
    try:
        fields = json.loads(path.read_bytes())
        refuse_if_newer(str(path), fields["format_version"], FORMAT_VERSION)
        return _manifest_class(fields["kind"], folder).model_validate(fields)
    except ValidationError as error:
        raise TurncueError(f"{path}: {describe(error)}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise TurncueError(f"{path}: not a turncue model description") from None


def read_manifest(folder: Path) -> Manifest:
    """Checks the whole bundle, so that a damaged one is refused by name before it can give a wrong answer."""
    manifest = read_description(folder)
    for name, expected in manifest.files.items():
        if not (folder / name).is_file() or digest(folder / name) != expected:
            raise TurncueError(f"{folder / name}: missing or damaged")
    return manifest


def read_as(kind: type[Wanted], folder: Path) -> Wanted:
    if not isinstance(manifest := read_manifest(folder), kind):
        raise TurncueError(f"{manifest.name} is a {manifest.kind} model, which cannot be used for this{manifest.hint}")
    return manifest
