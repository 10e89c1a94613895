"""The settings of HiThink's labelling and of its model. Reading them needs no torch."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from turncue.bundle.policy import Probability
from turncue.core.config import Config
from turncue.llm.config import JudgeConfig
from turncue.training.config import Schedule

CHUNK_STEPS = 3  # 240 ms


class IntentConfig(Config):
    """Labels from transcripts: completeness, intent, and the prefix that first shows it."""

    judge: JudgeConfig = JudgeConfig()
    scorer: str = Field("HuggingFaceTB/SmolLM2-135M-Instruct", description="The chat model that scores completeness.")
    complete_above: Probability = 0.25
    incomplete_below: Probability = 0.01

    @model_validator(mode="after")
    def _thresholds_are_in_order(self) -> Self:
        if self.incomplete_below > self.complete_above:
            raise ValueError("incomplete_below is above complete_above")
        return self


class SampleConfig(Config):
    truncations: int = Field(1, ge=0, description="Cuts of each utterance, at chunk boundaries.")
    noise_clip_s: tuple[float, float] = (0.5, 4)
    max_alike: PositiveInt = Field(200, description="Samples that share a transcript, a label and a playback state.")


class DetectionConfig(Config):
    """What training and detection must agree on, and how labels become events."""

    language: str = Field("en", description="The model's prompt names it.")
    max_audio_s: float = Field(28, ge=2, le=28, description="A longer turn is heard in parts.")
    playback: bool = Field(True, description="Whether the model is told that the agent is speaking.")
    stop_on: Literal["prefix", "response"] = Field("prefix", description="`response` waits for the whole request.")


class AudioModelConfig(Config):
    name: str = Field("openai/whisper-tiny", description="A Whisper or Qwen3-ASR model, by name or folder.")
    lora_rank: PositiveInt = 32
    hearing: DetectionConfig = DetectionConfig()


class LabelSchedule(Schedule):
    label_weight: float = Field(1, gt=0, description="Of the label, against each token of the transcript.")
    noisy_share: Probability = Field(0, description="Samples heard in a room, with noise, or on a telephone line.")


class HiThinkEvaluation(Config):
    max_test_rows: PositiveInt = 5000


class HiThinkGate(Config):
    min_label_accuracy: Probability = 0.5
