"""A recipe: one YAML file that says everything about a run, checked in full before any work starts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, PositiveInt, model_validator
from typing_extensions import TypeVar

from turncue.bundle import BUNDLED
from turncue.bundle.policy import SleepConfig
from turncue.canary.config import CanaryConfig
from turncue.core.config import Config
from turncue.core.errors import TurncueError
from turncue.corpus.labelling.rows import LabelConfig
from turncue.corpus.rules import DataConfig
from turncue.evaluation.config import EvaluationConfig, GateConfig
from turncue.hithink.config import (
    AudioModelConfig,
    HiThinkEvaluation,
    HiThinkGate,
    IntentConfig,
    LabelSchedule,
    SampleConfig,
)
from turncue.llm.config import JudgeConfig
from turncue.tape.config import CallConfig, SpeechConfig, TapeEvaluation, TapeFormat, TapeGate, TapeSchedule
from turncue.training.config import ComputeConfig, Schedule
from turncue.turnfsm.config import AlignConfig, DistilConfig, StateConfig, TuneConfig
from turncue.turnfsm.data.scene_config import SceneConfig
from turncue.turnfsm.model.config import ModelConfig
from turncue_flows.core.overrides import merged, validated, with_overrides
from turncue_flows.storage import s3


class BaseRecipe(Config):
    name: str
    kind: str
    description: str = ""
    ship: bool = Field(True, description="False makes the run an experiment, which is registered but moves no alias.")
    seed: int = Field(0, ge=0)
    storage: str | None = Field(None, description="A DVC remote. In S3 it also holds the stages' files.")
    cache_days: float = Field(14, ge=1, description="A stage that no run has used for this long is removed.")
    data_workers: PositiveInt | None = Field(None, description="Ray Data tasks at once; by default one per core.")
    check_room: bool = Field(True, description="Refuses a run that would not fit the cluster's memory or disks.")
    compute: ComputeConfig = ComputeConfig()
    data: DataConfig = DataConfig()

    @model_validator(mode="after")
    def _batches_divide(self) -> Self:
        for name in self.as_file():
            try:
                if isinstance(schedule := getattr(self, name), Schedule):
                    schedule.micro_batch(self.compute.workers)
            except ValueError as error:
                raise ValueError(f"{name}.{error}") from None
        return self

    def as_file(self) -> dict[str, Any]:
        """Every setting that applies, in a form that loads again."""
        return self.model_dump(mode="json")


class AudioRecipe(BaseRecipe):
    label: LabelConfig = LabelConfig()
    intent: IntentConfig | None = Field(None, description="Labels from transcripts, by a language model.")

    @model_validator(mode="after")
    def _intent_has_word_times(self) -> Self:
        if self.intent and not self.label.aligner:
            raise ValueError("intent needs a label.aligner, such as openai/whisper-base")
        return self


class Recipe(AudioRecipe):
    kind: Literal["turnfsm"] = "turnfsm"
    start_from: str | None = Field(None, description="A model to fine-tune, which skips `encoder` and `align`.")
    scenes: SceneConfig = SceneConfig()
    model: ModelConfig = ModelConfig()
    encoder: DistilConfig = DistilConfig()
    align: AlignConfig | None = AlignConfig()
    train: StateConfig | None = StateConfig()
    tune: TuneConfig | None = Field(None, description="Stage two's task again, with the encoder learning too.")
    export: Literal["int8", "float32", "bfloat16"] = "int8"
    sleep: SleepConfig | None = Field(None, description="By default, as in the model that it starts from.")
    evaluate: EvaluationConfig = EvaluationConfig()
    gate: GateConfig = GateConfig()
    canary: CanaryConfig = CanaryConfig()

    @model_validator(mode="after")
    def _has_one_model(self) -> Self:
        if self.start_from and "model" in self.model_fields_set:
            raise ValueError("model cannot be set together with start_from, which brings its own; set start_from=null")
        if not self.train and not self.tune:
            raise ValueError("train and tune are both null, which leaves nothing to train")
        return self

    def as_file(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"model", "encoder", "align"} if self.start_from else None)


class HiThinkRecipe(AudioRecipe):
    kind: Literal["hithink"] = "hithink"
    intent: IntentConfig = IntentConfig()
    samples: SampleConfig = SampleConfig()
    model: AudioModelConfig = AudioModelConfig()
    train: LabelSchedule = LabelSchedule()
    evaluate: HiThinkEvaluation = HiThinkEvaluation()
    gate: HiThinkGate = HiThinkGate()


class TapeRecipe(BaseRecipe):
    kind: Literal["tape"] = "tape"
    calls: CallConfig = CallConfig()
    rewrite: JudgeConfig | None = Field(None, description="Recasts chats as speech. Spoken text needs none.")
    model: str = Field("HuggingFaceTB/SmolLM2-135M-Instruct", description="A chat model, by name or folder.")
    tape: TapeFormat = TapeFormat()
    speech: SpeechConfig = SpeechConfig()
    train: TapeSchedule = TapeSchedule()
    evaluate: TapeEvaluation = TapeEvaluation()
    gate: TapeGate = TapeGate()


_KINDS: dict[str, type[BaseRecipe]] = {"turnfsm": Recipe, "hithink": HiThinkRecipe, "tape": TapeRecipe}
# Stages are the streaming detector's unless they say otherwise.
OfKind = TypeVar("OfKind", bound=BaseRecipe, default=Recipe)


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def load_recipe(name: str, overrides: Sequence[str] = (), data: Sequence[str | Path] = ()) -> Any:
    settings = with_overrides(_settings(name, Path(), ()), overrides)
    if (kind := _KINDS.get(str(settings.get("kind", "turnfsm")))) is None:
        raise TurncueError(f"recipe {name}: kind is one of {', '.join(_KINDS)}")
    return validated(kind, merged(settings, {"data": {"paths": list(data)}} if data else {}), f"recipe {name}: ")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would quietly keep only the last of two equal keys."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _beside(recipe: Path, place: Any) -> str | Path:
    return place if s3.is_uri(place) else recipe.parent / Path(str(place)).expanduser()


def _settings(name: str, beside: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    path = (built_in().get(name.lower()) or beside / name).resolve()
    if not path.is_file():
        raise TurncueError(f"{name}: no such recipe file, and the built-in ones are {', '.join(built_in())}")
    if path in children:
        raise TurncueError(f"{name}: extends itself")
    try:
        settings = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TurncueError(f"{name} line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise TurncueError(f"{name}: not UTF-8 text") from None
    if not isinstance(settings, dict):
        raise TurncueError(f"{name}: a recipe is a YAML mapping of keys to values, and this file holds none")
    if isinstance(data := settings.get("data"), dict) and isinstance(data.get("paths"), list):
        data["paths"] = [_beside(path, entry) for entry in data["paths"]]
    if isinstance(data, dict) and data.get("corrections"):
        data["corrections"] = _beside(path, data["corrections"])
    if isinstance(canary := settings.get("canary"), dict) and (places := canary.get("reference")):
        places = places if isinstance(places, list) else [places]
        canary["reference"] = [entry if entry == BUNDLED else _beside(path, entry) for entry in places]
    parent = _settings(str(settings.pop("extends")), path.parent, (*children, path)) if "extends" in settings else {}
    return merged(parent, {"name": path.stem, "description": ""} | settings)
