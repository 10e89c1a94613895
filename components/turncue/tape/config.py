"""A tape recipe's settings. Reading them needs no torch."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from turncue.core.config import Config
from turncue.training.config import Schedule

PROMPT = (
    "You are a voice assistant that runs a machine with two states, LISTEN and SPEAK, by writing a tape. "
    "What the user says follows {user}, and {user}{silence} is 0.64 s of silence. Your own words stand bare. "
    "In LISTEN, write {continue_listening} to stay quiet or {start_speaking} to begin talking. "
    "In SPEAK, write {continue_speaking} to carry on, {finish} when you have finished, "
    "or {yield} when you are interrupted. Write a stretch of tape."
)

Perception = Literal["pause", "word"]


class TapeFormat(Config):
    """What training and the runtime must agree on."""

    spelling: Literal["short", "long"] = Field("long", description="[S.LISTEN.N], or [S.LISTEN.NATURAL].")
    perception: Perception = Field("pause", description="A user chunk is all the words up to a pause, or one word.")
    prompt: str = PROMPT
    window: int = Field(1024, ge=128, description="Tokens, the prompt's included.")
    chat_overlaps: float = Field(0, ge=0, le=1, description="The share of chats' clauses that the user speaks over.")


class SpeechConfig(Config):
    recogniser: str = Field("openai/whisper-base", description="A Whisper model, for training and for the runtime.")
    language: str | None = Field("en", description="None lets Whisper decide for each span.")
    beams: PositiveInt = 5
    voice: str = Field("en_US-ljspeech-medium", description="A Piper voice, or a Kokoro .bin file.")
    temperature: NonNegativeFloat = 1.0
    top_p: float = Field(0.95, gt=0, le=1)
    yield_bias: float = Field(0, description="Added to the logit of yielding. Higher stops it sooner, and for more.")
    look_ahead: PositiveInt = Field(2, description="The most clauses that are dispatched and not yet played.")
    max_turn_clauses: PositiveInt = Field(24, description="A model that goes on past this is made to finish.")


class CallConfig(Config):
    max_word_error_rate: NonNegativeFloat = Field(0.3, description="On either channel of a call that has audio.")
    punctuator: str | None = Field(None, description="A FullStop model, for an agent's side with no punctuation.")
    learn_punctuator: bool = Field(False, description="With no `punctuator`, learns one from the data's own text.")
    trim_slight_overlaps: bool = Field(False, description="Removes overlaps of under 50 ms.")

    @property
    def learns_punctuator(self) -> bool:
        return self.learn_punctuator and not self.punctuator


class TapeSchedule(Schedule):
    tokens: PositiveInt = Field(1_345_000, description="In the mixture: one epoch.")
    max_repeats: float = Field(10, ge=1, description="A small source gives no more than this many times itself.")
    call_share: float = Field(0.5, ge=0, le=1, description="Of those tokens. Chats have the rest.")
    source_weights: dict[str, NonNegativeFloat] = Field({}, description="Among calls, or chats. The default is 1.")
    alpha: float = Field(0.6, ge=0.5, le=1, description="The weight of calls' transitions and of chats' text.")
    tau: NonNegativeFloat = Field(1, description="0, with an alpha of 0.5, is plain cross-entropy.")
    cancel_leaning: bool = Field(False, description="Keeps a high alpha from making transitions too likely in calls.")
    min_transition_recall: float = Field(0.25, ge=0, le=1, description="A checkpoint with less is never the best.")


class TapeEvaluation(Config):
    max_call_tokens: PositiveInt = Field(500_000, description="Of each source's test split.")
    max_chat_tokens: PositiveInt = 100_000
    max_untuned_call_tokens: PositiveInt = Field(500_000, description="A lower limit for the model before training.")


class TapeGate(Config):
    min_turn_taking_f1: float = Field(0.3, ge=0, le=1)
