"""Patience that follows the agent's last question."""

from typing import Unpack

from turncue.bundle.policy import Expect
from turncue.integrations.call_audio import CallAudio
from turncue.integrations.questions import expected_answer, is_whole_number
from turncue.streaming.controls import Changes

# The last group of a number often sounds like any other, so the model alone would go on waiting.
_AFTER_WHOLE_NUMBER_S = 0.96


class Patience:
    """Sets a call's `expect`, unless the app has set it for this answer."""

    def __init__(self, audio: CallAudio, is_automatic: bool) -> None:
        self._audio, self._is_automatic = audio, is_automatic
        self._question, self._is_apps = "", False
        self._expect: Expect | None = None
        self._whole_number: str | None = None  # the transcript for which the timeout is shortened

    def update(self, **changes: Unpack[Changes]) -> None:
        self._restore_timeout()
        self._audio.update(**changes)
        if "expect" in changes:
            self._expect, self._is_apps = changes["expect"], True

    def agent_said(self, text: str) -> None:
        self._question = text
        if self._is_automatic and not self._is_apps:
            self._set(expected_answer(text))

    def user_said(self, text: str) -> None:
        """`text` is their turn so far."""
        if text != self._whole_number:
            self._restore_timeout()
        settings = self._audio.settings
        may_change = self._is_automatic and not settings.keep_expect
        if may_change and self._expect == "digits" and is_whole_number(text, self._question):
            self._set(None)
            if settings.timeout_s is None and settings.min_silence_s is None:
                self._whole_number = text
                self._audio.update(timeout_s=_AFTER_WHOLE_NUMBER_S)

    def turn_ended(self, was_answer: bool) -> None:
        """The stream forgets `expect` at any `turn_end`, though a cough answers nothing."""
        self._restore_timeout()
        if not was_answer:
            self._set(self._expect)
        elif not self._audio.settings.keep_expect:
            self._is_apps = False
            self._set(None)

    def _restore_timeout(self) -> None:
        if self._whole_number is not None:
            self._whole_number = None
            self._audio.update(timeout_s=None)

    def _set(self, expect: Expect | None) -> None:
        self._expect = expect
        if expect != self._audio.settings.expect:
            self._audio.update(expect=expect)
