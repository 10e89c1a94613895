"""A recipe's settings for TurnFSM's three objectives. Reading them needs no torch."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from turncue.core.config import Config
from turncue.training.config import Schedule


class TargetSteps(Config):
    """The heuristics of targets.py. `false` switches one off."""

    voice_edges: bool = True
    teacher_only_holds: bool = True
    teacher_fade: bool = True
    early_hold_bias: bool = True
    pause_onset: bool = True
    balance_holds: bool = True
    discount_cut_pauses: bool = True
    verdict_window: bool = True
    far_field_unaddressed: bool = True
    boost_unaddressed: bool = True
    boost_backchannels: bool = True
    ambiguous_words: bool = True
    skip_short_holds: bool = True
    intent_margin: bool = True
    intent_onset: bool = True
    forget_ended_turns: bool = True


class TargetSchedule(Schedule):
    targets: TargetSteps = TargetSteps()
    teacher_weight: float = Field(0.35, ge=0, le=1, description="The label teacher's share of a target that it has.")
    pause_weights: dict[str, NonNegativeFloat] = Field({}, description="How much each source's pauses count.")
    pauses_count_after_s: dict[str, NonNegativeFloat] = Field(
        {}, description="By source, how much of the start of each pause teaches nothing about ends."
    )


class DistilConfig(TargetSchedule):
    cue_weight: float = Field(0.05, ge=0, description="Of the side task of predicting states from single steps.")
    crop_steps: int = Field(80, ge=1, le=375, description="Whisper hears at most 30 s.")


class AlignConfig(Schedule):
    languages: list[str] = Field([], description="Align only on these; by default on every row with text.")


class StateConfig(TargetSchedule):
    feature_dropout: float = Field(0.1, ge=0, lt=1)
    max_scene_steps: PositiveInt = Field(600, description="Longer scenes are trained on in pieces.")
    tasks: Literal["both", "completeness", "rejection"] = Field("both", description="The other gets a fixed answer.")
    single_path: bool = Field(False, description="Ask about ends and validity only along the labelled path.")


class TuneConfig(StateConfig):
    share: float = Field(1, gt=0, le=1, description="Of the tuned weights in the model; the rest is as before tuning.")
