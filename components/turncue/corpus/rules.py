"""How a recipe treats its data, as a whole and source by source."""

from collections.abc import Mapping
from fnmatch import fnmatch
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from turncue.core.config import Config

Value = TypeVar("Value")


class SourceRule(Config):
    role: Literal["holds", "noise", "impulse_response"] | None = Field(None, description="Replaces every row's label.")
    use: Literal["train", "dev", "test", "held_out"] | None = Field(
        None, description="One split for all rows; `held_out` makes its train rows dev, and the others test."
    )
    dev_share: float | None = Field(None, ge=0, lt=1)
    test_share: float | None = Field(None, ge=0, lt=1)
    teacher: bool = Field(True, description="Whether `label.teacher` is asked about it.")
    user_channel: Literal[0, 1] | None = Field(None, description="Replaces `data.user_channel`.")
    agent_ran_turncue: bool = Field(False, description="Its two-channel calls are then labelled as captured ones.")
    copies: int | None = Field(None, ge=0, description="Differently augmented copies to train on.")
    as_recorded: int = Field(0, ge=0, description="Further copies, which keep their own pauses, voice and room.")

    @model_validator(mode="after")
    def _has_a_copy(self) -> Self:
        if self.copies == self.as_recorded == 0:
            raise ValueError("copies is 0, so as_recorded must be at least 1")
        return self


class DataConfig(Config):
    paths: list[Annotated[str, BeforeValidator(str)]] = Field([], description="Local or s3://; none means the sample.")
    corrections: Annotated[str, BeforeValidator(str)] | None = Field(None, description="By default, the workdir's.")
    sources: dict[str, SourceRule] = Field({}, description="By source name; `*` matches anything. First match wins.")
    user_channel: Literal[0, 1] | None = Field(None, description="In two-channel calls; by default, found from them.")
    dev_share: float = Field(0.1, ge=0, lt=1)
    test_share: float = Field(0.1, ge=0, lt=1)
    max_bad_share: float = Field(0.25, ge=0, le=1, description="A run stops if more of the rows are bad.")

    @model_validator(mode="after")
    def _leaves_rows_to_train_on(self) -> Self:
        if self.dev_share + self.test_share >= 1:
            raise ValueError("dev_share and test_share leave nothing to train on")
        return self

    def rule(self, source: str) -> SourceRule:
        return first_match(source, self.sources, SourceRule())

    def user_channel_of(self, source: str) -> int | None:
        own = self.rule(source).user_channel
        return self.user_channel if own is None else own


def first_match(source: str, by_pattern: Mapping[str, Value], default: Value) -> Value:
    return next((value for pattern, value in by_pattern.items() if fnmatch(source.lower(), pattern.lower())), default)
