"""Where decoded audio belongs in time, when some before it is missing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

from turncue.core.errors import TurncueError

MAX_GAP_S = 600
_MAX_SILENCE_RATIO = 50  # Opus sends a frame in 20 while nobody speaks
_JITTER_S = 0.05
_CODEC_DELAY_S = 0.2
_STEP_BACK_S = 0.5

Frame = TypeVar("Frame")


class Timed(NamedTuple, Generic[Frame]):
    frame: Frame
    start: float | None  # by the file's own clock, if that says
    duration: float


@dataclass
class Timeline:
    """Of one file, which may be several joined."""

    now: float = 0.0
    filled_s: float = 0.0
    missing_s: float = 0.0  # what was filled, and what is known to be lost from an end
    first_missing: float | None = None

    def place(self, frames: Iterable[Timed[Frame]]) -> Iterator[tuple[float, Frame]]:
        """Each frame, after the seconds of silence that bring it to its time."""
        origin, filled_before, last_start = self.now, self.filled_s, 0.0
        for (frame, start, duration), following in pairwise(chain[Any](frames, [None])):
            gap = 0.0
            if start is not None:
                if self.now == origin and start < _CODEC_DELAY_S:
                    origin -= start
                # A timestamp counts only if the next agrees, so a lone wild one moves nothing.
                is_trusted = following is not None and (following.start is None or following.start >= start)
                if is_trusted and origin + start - self.now > _JITTER_S:
                    self._fill(gap := origin + start - self.now)
                if start < last_start - _STEP_BACK_S and self.filled_s - filled_before > _STEP_BACK_S:
                    raise TurncueError(f"damaged audio: its timestamps jump about, up to {self.now:.1f} s")
                if is_trusted:
                    last_start = start
            self.now += duration
            yield gap, frame

    def lose(self, seconds: float) -> None:
        self.missing_s += seconds
        if self.first_missing is None:
            self.first_missing = self.now

    def _fill(self, gap: float) -> None:
        heard_s = self.now - self.filled_s
        if gap > MAX_GAP_S or self.filled_s + gap > MAX_GAP_S + _MAX_SILENCE_RATIO * heard_s:
            raise TurncueError(f"its timestamps skip {gap:.0f} s at {self.now:.1f} s, too much to fill with silence")
        self.lose(gap)
        self.filled_s += gap
        self.now += gap


class ByteClock:
    """MP3 and raw AAC have no timestamps. After damage, only a constant bit rate tells the time."""

    def __init__(self, bit_rate: int | None) -> None:
        self._bytes_per_s = (bit_rate or 0) / 8
        self._now = self._last_duration = 0.0
        self._lost_bytes = self._largest = self._packets = self._packets_at_rate = 0

    def lose(self, size: int) -> None:
        self._lost_bytes += size

    def start_of(self, size: int, duration: float) -> float:
        """Of a packet that was decoded."""
        if self._lost_bytes and self._packets:
            self._now += self._lost_s()
        self._packets += 1
        if abs(size - self._bytes_per_s * duration) <= 1:  # some frames have a byte of padding
            self._packets_at_rate += 1
        self._lost_bytes, self._largest, self._last_duration = 0, max(self._largest, size), duration
        start, self._now = self._now, self._now + duration
        return start

    @property
    def roughly_lost_s(self) -> float:
        """Since the last packet that was decoded."""
        return self._lost_bytes / self._bytes_per_s if self._bytes_per_s else 0.0

    def _lost_s(self) -> float:
        if self._packets_at_rate > 0.95 * self._packets:
            return self.roughly_lost_s
        if self._lost_bytes <= 1.5 * self._largest:
            return self._last_duration
        raise TurncueError(f"damaged audio at {self._now:.1f} s, and this format cannot tell how much is lost")
