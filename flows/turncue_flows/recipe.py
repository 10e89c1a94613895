"""A recipe: one YAML file that says everything about a run, checked in full before any work starts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, PositiveInt, model_validator

from turncue.canary.config import CanaryConfig
from turncue.config import Config
from turncue.corpus.labelling import LabelConfig
from turncue.corpus.rules import DataConfig
from turncue.errors import TurncueError
from turncue.evaluation.config import EvaluationConfig, GateConfig
from turncue.training.config import AlignConfig, ComputeConfig, DistilConfig, ModelConfig, StateConfig
from turncue.training.scenes import SceneConfig
from turncue_flows import s3
from turncue_flows.overrides import merged, validated, with_overrides


class Recipe(Config):
    name: str
    description: str = ""
    seed: int = Field(0, ge=0)
    start_from: str | None = Field(None, description="A model to fine-tune, which skips `encoder` and `align`.")
    storage: str | None = Field(None, description="A DVC remote. In S3 it also holds the stages' files.")
    cache_days: float = Field(14, ge=1, description="A stage that no run has used for this long is removed.")
    data_workers: PositiveInt | None = Field(None, description="Ray Data tasks at once; by default one per core.")
    compute: ComputeConfig = ComputeConfig()
    data: DataConfig = DataConfig()
    label: LabelConfig = LabelConfig()
    scenes: SceneConfig = SceneConfig()
    model: ModelConfig = ModelConfig()
    encoder: DistilConfig = DistilConfig()
    align: AlignConfig | None = AlignConfig()
    train: StateConfig = StateConfig()
    export: Literal["int8", "float32", "bfloat16"] = "int8"
    evaluate: EvaluationConfig = EvaluationConfig()
    gate: GateConfig = GateConfig()
    canary: CanaryConfig = CanaryConfig()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.start_from and "model" in self.model_fields_set:
            raise ValueError("model cannot be set together with start_from, which brings its own; set start_from=null")
        for name in ("train",) if self.start_from else ("encoder", "align", "train"):
            try:
                if schedule := getattr(self, name):
                    schedule.micro_batch(self.compute.workers)
            except ValueError as error:
                raise ValueError(f"{name}.{error}") from None
        return self

    def as_file(self) -> dict[str, Any]:
        """Every setting that applies, in a form that loads again."""
        return self.model_dump(mode="json", exclude={"model", "encoder", "align"} if self.start_from else None)


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}


def load_recipe(name: str, overrides: Sequence[str] = (), data: Sequence[str | Path] = ()) -> Recipe:
    settings = with_overrides(_settings(name, Path(), ()), overrides)
    return validated(Recipe, merged(settings, {"data": {"paths": list(data)}} if data else {}), f"recipe {name}: ")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would quietly keep only the last of two equal keys."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _settings(name: str, beside: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    path = (built_in().get(name.lower()) or beside / name).resolve()
    if not path.is_file():
        raise TurncueError(f"{name}: no such recipe file, and the built-in ones are {', '.join(built_in())}")
    if path in children:
        raise TurncueError(f"{name}: extends itself")
    try:
        settings = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        raise TurncueError(
            f"{name} line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
        ) from None
    except yaml.YAMLError:
        raise TurncueError(f"{name}: not UTF-8 text") from None
    if not isinstance(settings, dict):
        raise TurncueError(f"{name}: a recipe is a YAML mapping of keys to values, and this file holds none")
    if isinstance(data := settings.get("data"), dict) and isinstance(data.get("paths"), list):
        data["paths"] = [
            entry if s3.is_uri(entry) else path.parent / Path(str(entry)).expanduser() for entry in data["paths"]
        ]
    parent = _settings(str(settings.pop("extends")), path.parent, (*children, path)) if "extends" in settings else {}
    return merged(parent, {"name": path.stem, "description": ""} | settings)
