"""Whether a replica can take another stream, by how far it lags."""

import asyncio
import math
import time
from collections import deque

from turncue_flows.serving.settings import ServerSettings

# The quick mean catches a rise. The slow one keeps a replica from filling up in a moment when few callers speak.
_QUICK_MEAN_S, _SLOW_MEAN_S = 0.5, 5
_FEW_STREAMS = 25  # a lag with so few is not their doing, and refusing more would not cure it
_MOST_LOAD = 2  # so that one stall is soon forgotten, and one stalled replica does not call for many more
_NEW_FOR_S = 0.5  # until a stream's cost shows in the lag
_MOST_NEW_STREAMS = 100  # at no lag at all
_WAIT_S, _LOOK_EVERY_S = 1, 0.05
_IDLE_S = 3


class Admission:
    def __init__(self, settings: ServerSettings) -> None:
        self._max_streams, self._max_lag_s = settings.max_streams, settings.max_lag_s
        self.open_streams = self._waiting = 0
        self._quick_s, self._slow_s, self._measured_at = 0.0, 0.0, time.monotonic()
        self._opened_at: deque[float] = deque(maxlen=_MOST_NEW_STREAMS)

    def measured(self, lag_s: float) -> None:
        """Of the tick that has just ended. Each counts for the time since the one before."""
        since_s, self._measured_at = (now := time.monotonic()) - self._measured_at, now
        self._quick_s += (lag_s - self._quick_s) * (1 - math.exp(-since_s / _QUICK_MEAN_S))
        lag_s = min(lag_s, _MOST_LOAD * self._max_lag_s)
        self._slow_s += (lag_s - self._slow_s) * (1 - math.exp(-since_s / _SLOW_MEAN_S))

    @property
    def lag_s(self) -> float:
        """With no audio there are no ticks to correct it."""
        return max(self._quick_s, self._slow_s) if time.monotonic() - self._measured_at < _IDLE_S else 0

    @property
    def load(self) -> float:
        """At 1, new streams are refused. Autoscaling follows it."""
        return max(self.open_streams / self._max_streams, min(self._lag_share, _MOST_LOAD))

    async def wait_for_room(self) -> bool:
        """False at once if it is full or behind. A burst is let in by parts, as the lag shows that there is room."""
        deadline = time.monotonic() + _WAIT_S
        while self.load < 1:
            room = _MOST_NEW_STREAMS * (1 - self._lag_share)
            if self._new_streams < room:
                return True
            if self._waiting >= room or time.monotonic() > deadline:
                break
            self._waiting += 1
            try:
                await asyncio.sleep(_LOOK_EVERY_S)
            finally:
                self._waiting -= 1
        return False

    def opened(self) -> None:
        self.open_streams += 1
        self._opened_at.append(time.monotonic())

    def closed(self) -> None:
        self.open_streams -= 1

    @property
    def _lag_share(self) -> float:
        return self.lag_s / self._max_lag_s if self.open_streams >= _FEW_STREAMS else 0

    @property
    def _new_streams(self) -> int:
        while self._opened_at and time.monotonic() - self._opened_at[0] > _NEW_FOR_S:
            self._opened_at.popleft()
        return min(len(self._opened_at), self.open_streams)
