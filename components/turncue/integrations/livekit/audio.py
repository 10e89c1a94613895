"""The caller's audio on its way into the session."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from livekit import rtc
from livekit.agents.voice import io

from turncue.core.clock import STEP_S

PRE_ROLL_S = 0.5  # before the detected start of speech, as LiveKit's own VAD keeps
_KEPT_S = 30
_ROUNDING_S = 1e-5


class RecentAudio:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._frames = deque[tuple[float, float, rtc.AudioFrame]]()  # each with its end, and when it came
        self._step, self._steps = list[rtc.AudioFrame](), 0.0

    def add(self, frame: rtc.AudioFrame) -> list[rtc.AudioFrame] | None:
        """If it completes one of the detector's steps, returns the frames since the last."""
        self.seconds += frame.duration
        self._frames.append((self.seconds, time.time(), frame))
        self._step.append(frame)
        if (steps := (self.seconds + _ROUNDING_S) // STEP_S) == self._steps:
            return None
        while self._frames[0][0] < self.seconds - _KEPT_S:
            self._frames.popleft()
        frames, self._step, self._steps = self._step, [], steps
        return frames

    @property
    def rest_of_step_s(self) -> float:
        return (self._steps + 1) * STEP_S - self.seconds - _ROUNDING_S

    def between(self, start: float, end: float) -> list[rtc.AudioFrame]:
        return [frame for seconds, _, frame in self._frames if start < seconds <= end]

    def since(self, start: float) -> list[rtc.AudioFrame]:
        return self.between(start, self.seconds)

    def clock_time(self, ago_s: float) -> float:
        """Of the audio that is `ago_s` before the latest. Frames may come late, or not at all for a while."""
        came_at = next((at for seconds, at, _ in self._frames if seconds >= self.seconds - ago_s), time.time())
        return min(came_at, time.time() - ago_s)

    def after(self, last: rtc.AudioFrame | None) -> list[rtc.AudioFrame]:
        return self.since(next((seconds for seconds, _, frame in self._frames if frame is last), self.seconds))


class Tap(io.AudioInput):
    """Hears each frame just as the session does. Between two agents it holds them back, or they would be dropped.

    It gathers `slack_s` of frames before it passes any on, which spares every task behind it most of its wake-ups.
    """

    def __init__(
        self,
        source: io.AudioInput,
        hear: Callable[[rtc.AudioFrame], None],
        has_listener: asyncio.Event,
        slack_s: Callable[[], float],
    ) -> None:
        super().__init__(label="turncue", source=source)
        self._next, self._hear, self._has_listener, self._slack_s = source.__anext__, hear, has_listener, slack_s
        self._gathered = deque[rtc.AudioFrame]()

    async def __anext__(self) -> rtc.AudioFrame:
        if not self._gathered:
            slack_s = self._slack_s()
            while slack_s > 0 or not self._gathered:
                self._gathered.append(frame := await self._next())
                slack_s -= frame.duration
        if not self._has_listener.is_set():
            await self._has_listener.wait()
        self._hear(frame := self._gathered.popleft())
        return frame
