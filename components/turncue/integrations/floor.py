"""Who has the floor, from the detector's events and an STT service's transcripts, which come in any order.

The agent listens, speaks, or is busy with a reply or a tool. While it listens, any speech takes the floor. While it
speaks, the detector's `interrupt` does. While it is busy, a mistake costs a tool call and waiting costs little, so the
reply is held until the words show whether the sound was a request.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Unpack

from turncue.bundle.policy import Eagerness
from turncue.core.clock import STEP_S
from turncue.integrations.call_audio import CallAudio, Source
from turncue.integrations.patience import Patience
from turncue.integrations.transcripts import Transcript, Words, words_of_request
from turncue.integrations.voice import Voice, VoiceActivity
from turncue.streaming.controls import Changes
from turncue.streaming.events import CLOSERS, Event, Frame

_END_SLACK_S = 0.15  # a transcript may be final a little before the detector's end of speech
_EARLY_FINAL_S = 0.7  # one that is final up to this long before it is probably the last
_USUAL_STT_DELAY_S = 1.0
_STRAGGLER_S = 3  # how long a sound's words may come after it
_MISSED_AFTER_S = 0.3  # words with no sound wait this long for the detector to find it
_LAG_POLL_S = 0.05
_LONGEST_HOLD_S = 3  # for a sound that does not even ask for the floor, such as a television
_WORDS_OF_A_NOISE, _WORDS_OF_A_BACKCHANNEL = 2, 4

Move = Literal[
    "hold",  # begin no reply, since a sound has yet to be judged
    "release",
    "start",  # the user has the floor: stop speaking, and drop any reply that is not yet spoken
    "draft",  # they have probably finished, with these words
    "drop_draft",
    "stop",  # they have finished, with these words or none
    "go_on",  # follows a stop: they cut the agent off, and said nothing
    "forget",  # what was transcribed was not for the agent
]


class Report(NamedTuple):
    """A sound that is over, as a `turn_end`, a `backchannel` or a `turn_rejected`, and its words."""

    event: Event
    text: str


News = Event | Voice | Transcript | Report  # transcripts are passed on only once the user has the floor
Act = Callable[[Move, str], Awaitable[None]]
Tell = Callable[[News], Awaitable[None]]


@dataclass
class _Sound:
    """One of the detector's turns, which may never get the floor."""

    event: Event  # its latest
    began_at: float  # this and the next are by `time.monotonic`
    ended_at: float = math.inf
    asks_for_floor: bool = False
    met_speech: bool = False
    met_work: bool = False
    follows_unjudged: bool = False  # so the words that come may be that sound's
    is_reported: bool = False
    has_had_words: bool = False

    @property
    def is_open(self) -> bool:
        return self.event.type not in CLOSERS

    @property
    def closed_at(self) -> float:
        return self.ended_at + self.event.time - self.event.end

    @property
    def awaits_words(self) -> bool:
        """Only they can say what it was."""
        return self.met_work and not self.is_reported and (self.follows_unjudged or self.event.type != "turn_rejected")

    def explains(self, text: str) -> bool:
        """Whether these words, which came with it or soon after, may be dropped as its own."""
        count = len(words_of_request(text))
        if self.awaits_words:
            return count == 0
        if self.event.type == "turn_rejected" and (self.met_speech or self.event.reason == "not_addressed"):
            return True
        if self.has_had_words or self.event.type == "turn_end":
            return count == 0
        if self.event.type == "backchannel":
            return count <= _WORDS_OF_A_BACKCHANNEL and not any(map(str.isdigit, text))
        return count <= _WORDS_OF_A_NOISE


class Floor:
    def __init__(
        self,
        act: Act,
        source: Source,
        eagerness: Eagerness,
        transcript_timeout_s: float,
        *,
        auto_expect: bool = True,
        tell: Tell | None = None,
        encoding: Literal["pcm16", "mulaw"] = "pcm16",
    ) -> None:
        self.stt_delay_s = 0.0  # from the end of speech to its last transcript, if known
        self.has_transcripts = transcript_timeout_s > 0  # before a turn ends, that is. A realtime model's come after
        self.audio = CallAudio(source, eagerness, self._on_output, encoding, self._on_output)
        self._act, self._tell, self._timeout_s = act, tell or _tell_nobody, transcript_timeout_s
        self._voice, self._patience = VoiceActivity(), Patience(self.audio, auto_expect)
        self._inbox, self._has_news = deque[Event | Voice | Transcript](), asyncio.Event()
        self._running: asyncio.Task[None] | None = None
        self._review_at, self._listens_since = math.inf, -math.inf
        self._is_speaking = self._is_busy = self._is_holding = False
        self._sound: _Sound | None = None  # the latest, until it has been answered
        self._draft: str | None = None
        self._clear()

    def _clear(self) -> None:
        self.is_users = self._has_cut_off = False
        self._words, self._words_at = Words(), -math.inf
        self._ended: _Sound | None = None  # the user's turn is over, but for its words

    def start(self) -> None:
        self._running = self._running or asyncio.create_task(self._run())

    async def close(self) -> None:
        await self.audio.close()
        if running := self._running:
            self._running = None
            running.cancel()
            await asyncio.wait([running])

    def agent_speaks(self, speaks: bool) -> None:
        self._follow_agent(speaks, self._is_busy)

    def agent_is_busy(self, is_busy: bool) -> None:
        """With a reply that it has yet to speak, or with a tool that an interruption would cancel."""
        self._follow_agent(self._is_speaking, is_busy)

    def agent_said(self, text: str) -> None:
        self._patience.agent_said(text)

    def update(self, **changes: Unpack[Changes]) -> None:
        self._patience.update(**changes)

    def transcribed(self, transcript: Transcript) -> None:
        if self.has_transcripts or transcript.is_typed:
            self._inbox.append(transcript._replace(text=transcript.text.strip()))
            self._has_news.set()

    def discard_words(self) -> None:
        """Those of the turn so far."""
        self._words = Words()
        self._has_news.set()

    def _follow_agent(self, is_speaking: bool, is_busy: bool) -> None:
        if (is_speaking, is_busy) != (self._is_speaking, self._is_busy):
            self._is_speaking, self._is_busy = is_speaking, is_busy
            self.audio.playback = is_speaking or is_busy  # so the detector tells requests from the rest
            self._listens_since = self.audio.seconds
            self._has_news.set()

    def _on_output(self, output: Event | Frame) -> None:
        was_for_agent = self._voice.is_for_agent
        voice = self._voice.take(output, self.audio.seconds)
        if voice and not voice.is_speaking:
            self._inbox.append(voice)
        if isinstance(output, Event):
            self._inbox.append(output)
        if voice and voice.is_speaking:
            self._inbox.append(voice)
        if self._inbox or self._voice.is_for_agent != was_for_agent:
            self._has_news.set()

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            if not self._inbox:
                wait_s = self._review_at - time.monotonic()
                timer = loop.call_later(wait_s, self._has_news.set) if wait_s < math.inf else None
                await self._has_news.wait()
                if timer:
                    timer.cancel()
            self._has_news.clear()
            self._review_at = math.inf
            try:
                if self._inbox:
                    await self._take(self._inbox.popleft())
                await self._review()
            except Exception:
                logging.getLogger("turncue").exception("a turn went wrong, and the call goes on")

    def _is_due(self, moment: float) -> bool:
        """If it is not, there will be another review then."""
        if time.monotonic() >= moment:
            return True
        self._review_at = min(self._review_at, moment)
        return False

    async def _take(self, news: Event | Voice | Transcript) -> None:
        if isinstance(news, Event):
            await self._on_event(news)
        elif isinstance(news, Voice):
            if news.is_speaking:
                await self._drop_draft()
                self._words.is_last = False
            await self._tell(news)
        else:
            self._words.add(news, self.audio.seconds)
            self._words_at = time.monotonic()
            if self._words.are_final:
                self._patience.user_said(self._words.text)
            if self.is_users and news.text:
                await self._tell(news)

    async def _on_event(self, event: Event) -> None:
        if event.type == "turn_start" or not self._sound:
            last, self._sound = self._sound, _Sound(event, time.monotonic())
            if last and last.awaits_words:
                self._sound.follows_unjudged = self._sound.met_work = True
            elif last:
                await self._dismiss(last)
        await self._tell(event)
        sound = self._sound
        if event.type != "interrupt":
            sound.event, sound.ended_at = event, time.monotonic() - max(0, self.audio.seconds - event.end)
        sound.asks_for_floor |= event.type == "interrupt"
        if event.type == "turn_end":
            self._patience.turn_ended(was_answer=False)
            if self.is_users or not sound.awaits_words:
                self._ended, self._sound = sound, None
                await self._give_to_user()
        elif not sound.is_open and self._ended:  # an earlier turn is still waiting for its words
            await self._report_dismissed(sound, "")
        elif not sound.is_open and self.is_users:
            await self._drop_draft()
            has_cut_off, self.is_users, self._has_cut_off = self._has_cut_off, False, False
            await self._dismiss(sound)
            await self._stop("", has_cut_off)

    async def _review(self) -> None:
        sound = self._sound
        if sound and sound.is_open and not self.is_users:
            sound.met_speech |= self._is_speaking
            sound.met_work |= self._is_busy and self.has_transcripts
            if self._takes_floor(sound):
                await self._give_to_user()
        if not self.is_users:
            await self._review_unclaimed_words()
        await self._hold(not self.is_users and self._is_busy and self._is_unjudged(self._sound))
        if self.is_users:
            await self._review_turn()

    def _takes_floor(self, sound: _Sound) -> bool:
        if self._is_busy and self.has_transcripts:
            return sound.asks_for_floor and self._words.are_a_request
        if sound.asks_for_floor:
            return True
        if self.audio.playback or self._inbox or not self._voice.is_for_agent:
            return False
        return not self._detector_lags(self._listens_since + STEP_S)  # it may yet call the sound a backchannel

    def _is_unjudged(self, sound: _Sound | None) -> bool:
        if sound and sound.is_open:
            return sound.asks_for_floor or not self._is_due(sound.began_at + _LONGEST_HOLD_S)
        return bool(sound and sound.awaits_words and not self._is_due(sound.ended_at + self._words_take_s))

    @property
    def _words_take_s(self) -> float:
        return self.stt_delay_s + _END_SLACK_S if self.stt_delay_s else _USUAL_STT_DELAY_S

    async def _review_unclaimed_words(self) -> None:
        """They are a dismissed sound's, or a turn of their own: late, typed, or missed by the detector."""
        words, sound = self._words, self._sound
        if words.are_typed:
            return await self._answer_words(None)
        if self._inbox or (sound and sound.is_open):
            return
        if sound and not sound.is_reported and not words.finals and self._is_due(sound.closed_at + self._wait_s):
            await self._report_dismissed(sound, words.text)
        if not words.text:
            return
        is_stale = self._is_due(self._words_at + _STRAGGLER_S)
        if not words.finals:
            if is_stale:
                self._words = Words()
            return
        if not is_stale and (words.interim or self._detector_lags(words.final_at)):
            return
        if sound and self._words_at > sound.closed_at + _STRAGGLER_S:
            sound = None
        if sound and sound.explains(words.text):
            await self._dismiss(sound)
        elif sound and sound.awaits_words:
            await self._answer_words(sound)
        elif self._is_busy and not words.are_a_request:
            await self._forget()
        elif self._is_due(self._words_at + _MISSED_AFTER_S):
            await self._answer_words(None)

    @property
    def _wait_s(self) -> float:
        return self._timeout_s if self.has_transcripts else 0

    def _detector_lags(self, seconds: float) -> bool:
        return not self.audio.has_decided(seconds) and not self._is_due(time.monotonic() + _LAG_POLL_S)

    async def _answer_words(self, sound: _Sound | None) -> None:
        if sound:
            sound.event, self._sound = replace(sound.event, type="turn_end", reason="complete"), None
        else:
            now = self.audio.seconds
            sound = _Sound(Event("turn_end", 0, now, 0, 0, 1), -math.inf, -math.inf, is_reported=True)
        self._ended = sound
        await self._give_to_user()

    async def _review_turn(self) -> None:
        is_open = self._sound is not None and self._sound.is_open
        last, words = self._sound if is_open else self._ended, self._words
        seems_over = last is not None and last.event.type in ("turn_ending", "turn_end") and not self._voice.is_speaking
        if not seems_over or self._draft != words.text:
            await self._drop_draft()
        if not last or (is_open and not seems_over):
            return
        has_words = self._has_all_words(last)
        if is_open:
            if has_words and self._draft is None:
                self._draft = words.text
                await self._act("draft", self._draft)
        elif has_words or self._is_due(last.closed_at + self._wait_s):
            has_cut_off = self._has_cut_off
            self._clear()
            self._patience.turn_ended(was_answer=bool(words.text) or not self.has_transcripts)
            await self._report(last, Report(last.event, words.text))
            await self._stop(words.text, has_cut_off)

    def _has_all_words(self, sound: _Sound) -> bool:
        words = self._words
        if not words.are_final:
            return False
        early_s = sound.event.end - words.final_at
        if early_s <= _END_SLACK_S:
            return words.is_last or self._is_due(sound.ended_at + self.stt_delay_s)
        if early_s <= _EARLY_FINAL_S and words.final_at <= sound.event.start + _END_SLACK_S:
            return True  # the words overtook their audio
        # The end of the sound may have had no words.
        return bool(self.stt_delay_s or early_s <= _EARLY_FINAL_S) and self._is_due(sound.ended_at + self._words_take_s)

    async def _give_to_user(self) -> None:
        if self.is_users:
            return
        self.is_users, self._has_cut_off = True, self.audio.playback
        await self._act("start", self._words.text)
        await self._hold(False)
        for transcript in self._words.transcripts:
            await self._tell(transcript)

    async def _stop(self, text: str, has_cut_off: bool) -> None:
        self._draft = None
        await self._act("stop", text)
        if has_cut_off and not text and self.has_transcripts:
            await self._act("go_on", "")

    async def _dismiss(self, sound: _Sound) -> None:
        """With its words, unless a turn is waiting for them or they may be a request."""
        is_its = not self.is_users and sound.explains(self._words.text)
        await self._report_dismissed(sound, self._words.text if is_its else "")
        if is_its and self._words.text:
            sound.has_had_words = True
            await self._forget()

    async def _forget(self) -> None:
        self._words = Words()
        await self._act("forget", "")

    async def _report_dismissed(self, sound: _Sound, text: str) -> None:
        event = sound.event
        if event.type == "turn_end":  # its words overruled the detector
            event = replace(event, type="backchannel" if text else "turn_rejected", reason=None if text else "noise")
        await self._report(sound, Report(event, text))

    async def _report(self, sound: _Sound, report: Report) -> None:
        if not sound.is_reported:
            sound.is_reported = True
            await self._tell(report)

    async def _hold(self, holds: bool) -> None:
        if holds != self._is_holding:
            self._is_holding = holds
            await self._act("hold" if holds else "release", "")

    async def _drop_draft(self) -> None:
        if self._draft is not None:
            self._draft = None
            await self._act("drop_draft", "")


async def _tell_nobody(_: News) -> None:
    pass
