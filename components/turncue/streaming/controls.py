"""What may be changed on any stream, wherever its model runs."""

from typing import get_args

import numpy as np

from turncue.bundle.policy import Eagerness
from turncue.core.errors import TurncueError


def checked_playback(value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TurncueError(f"playback must be True or False, not {value!r}")
    return bool(value)


def checked_eagerness(value: Eagerness) -> Eagerness:
    if not isinstance(value, str) or value not in get_args(Eagerness):
        raise TurncueError(f"eagerness must be one of {', '.join(get_args(Eagerness))}, not {value!r}")
    return value


class StreamControls:
    """With slots, setting anything else, which would have no effect, raises."""

    __slots__ = ("__weakref__", "_eagerness", "_playback", "_sample_rate")

    def __init__(self, sample_rate: int, eagerness: Eagerness) -> None:
        self._sample_rate, self._eagerness, self._playback = sample_rate, checked_eagerness(eagerness), False

    @property
    def sample_rate(self) -> int:
        return self._sample_rate

    @property
    def playback(self) -> bool:
        return self._playback

    @playback.setter
    def playback(self, value: bool) -> None:
        self._playback = checked_playback(value)

    @property
    def eagerness(self) -> Eagerness:
        return self._eagerness

    @eagerness.setter
    def eagerness(self, value: Eagerness) -> None:
        self.update(eagerness=value)

    def update(self, *, eagerness: Eagerness) -> None:
        self._eagerness = checked_eagerness(eagerness)
