"""Which channel of a call's audio is which side of its transcript."""

from pathlib import Path

import numpy as np

from turncue.audio.files import mono, open_file, read_recording
from turncue.audio.spans import LEVEL_FRAME_S, levels_db, within
from turncue.core.errors import TurncueError
from turncue.corpus.notices import errors_about
from turncue.tape.data.dialogues import MAX_CALL_S, Call
from turncue.tape.format.events import ticks

_CLEAR_DB = 6


def read_channels(path: Path) -> np.ndarray:
    with errors_about(path), open_file(path) as file:
        return read_recording(file, MAX_CALL_S)[0]


def sides_by_channel(call: Call, path: Path) -> list[str]:
    """The sides of channels 0 and 1. Each channel is loud while its own side has words."""
    sides, channels = list(call.roles()), read_channels(path)
    if len(channels) < 2:
        raise TurncueError(f"{path}: has one channel, and each side needs its own")
    balance = levels_db(mono(channels, 0)) - levels_db(mono(channels, 1))
    times = (np.arange(len(balance)) + 0.5) * ticks(LEVEL_FRAME_S)
    first, second = (within(times, [(chunk.start, chunk.end) for chunk in call.sides[side]]) for side in sides)
    alone = [balance[first & ~second], balance[second & ~first]]
    if not all(map(len, alone)) or abs(lead := alone[0].mean() - alone[1].mean()) < _CLEAR_DB:
        raise TurncueError(f"{path}: the transcript's times fit neither order of its channels; set data.user_channel")
    return sides if lead > 0 else sides[::-1]
