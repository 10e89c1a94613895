"""What may be changed on any stream, wherever its model runs."""

import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, NamedTuple, TypedDict, Unpack, get_args

import numpy as np

from turncue.bundle import DetectorManifest
from turncue.bundle.policy import AnswerPolicy, Eagerness, Expect, Policy
from turncue.core.errors import TurncueError


def _checked_eagerness(value: Eagerness) -> Eagerness:
    if not isinstance(value, str) or value not in get_args(Eagerness):
        raise TurncueError(f"eagerness must be one of {', '.join(get_args(Eagerness))}, not {value!r}")
    return value


def _checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TurncueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _checked_expect(value: Expect | None) -> Expect | None:
    if value is not None and (not isinstance(value, str) or value not in get_args(Expect)):
        raise TurncueError(f"expect must be one of {', '.join(get_args(Expect))} or None, not {value!r}")
    return value


def _checked_seconds(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise TurncueError(f"{name} must be a number of seconds, or None for the model's own, not {value!r}")
    return float(value)


class Changes(TypedDict, total=False):
    """Any of a stream's `Settings`."""

    eagerness: Eagerness
    expect: Expect | None
    min_silence_s: float | None
    timeout_s: float | None
    keep_expect: bool


class Settings(NamedTuple):
    eagerness: Eagerness = "medium"
    expect: Expect | None = None  # until the next `turn_end`
    min_silence_s: float | None = None  # this and the next replace what `eagerness` and `expect` would choose
    timeout_s: float | None = None
    keep_expect: bool = False  # for every turn

    def changed(self, changes: Changes) -> "Settings":
        """Checks them."""
        if unknown := changes.keys() - self._fields:
            raise TurncueError(f"{min(unknown)} is not a setting: there are {', '.join(self._fields)}")
        new = self._replace(**changes)
        min_silence_s = _checked_seconds("min_silence_s", new.min_silence_s)
        timeout_s = _checked_seconds("timeout_s", new.timeout_s)
        if timeout_s == 0:
            raise TurncueError("timeout_s must be more than 0")
        if timeout_s and min_silence_s and timeout_s < min_silence_s:
            raise TurncueError(f"timeout_s must be at least min_silence_s, and {timeout_s:g} < {min_silence_s:g}")
        eagerness, expect = _checked_eagerness(new.eagerness), _checked_expect(new.expect)
        return Settings(eagerness, expect, min_silence_s, timeout_s, _checked_flag("keep_expect", new.keep_expect))

    def policies(self, manifest: DetectorManifest) -> tuple[Policy, AnswerPolicy | None]:
        if (policy := manifest.thresholds.get(self.eagerness)) is None:
            raise TurncueError(f"{manifest.name} has no thresholds for {self.eagerness} eagerness")
        answer = manifest.answers[self.expect] if self.expect else None
        if self.min_silence_s is None and self.timeout_s is None:
            return policy, answer
        if answer:
            brief_silence_s = max(answer.brief_silence_s, self.min_silence_s or 0)
            answer = answer.model_copy(update=self._waits(answer.over(policy)) | {"brief_silence_s": brief_silence_s})
        return policy.model_copy(update=self._waits(policy)), answer

    def _waits(self, policy: Policy) -> dict[str, float]:
        min_silence_s = policy.min_silence_s if self.min_silence_s is None else self.min_silence_s
        return {"min_silence_s": min_silence_s, "timeout_s": self.timeout_s or max(policy.timeout_s, min_silence_s)}

    def after_turn_end(self) -> "Settings":
        return self if self.keep_expect else self._replace(expect=None)

    def as_options(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}


class StreamControls(ABC):
    """With slots, setting anything else, which would have no effect, raises."""

    __slots__ = ("__weakref__", "_playback", "_sample_rate")

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate, self._playback = sample_rate, False

    @property
    def sample_rate(self) -> int:
        return self._sample_rate

    @property
    def playback(self) -> bool:
        return self._playback

    @playback.setter
    def playback(self, value: bool) -> None:
        self._playback = _checked_flag("playback", value)

    @property
    @abstractmethod
    def settings(self) -> Settings: ...

    @property
    def eagerness(self) -> Eagerness:
        return self.settings.eagerness

    @eagerness.setter
    def eagerness(self, value: Eagerness) -> None:
        self.update(eagerness=value)

    @property
    def expect(self) -> Expect | None:
        return self.settings.expect

    @expect.setter
    def expect(self, value: Expect | None) -> None:
        self.update(expect=value)

    @abstractmethod
    def update(self, **changes: Unpack[Changes]) -> None:
        """Applies from the next step, to an open turn too. If any change is refused, none is made."""
