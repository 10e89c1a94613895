"""What a person hears of a case: with what came before and after it in the call, where there is one."""

import io
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from turncue.core.clock import SAMPLE_RATE, Span, to_samples
from turncue.corpus.labelling.checking import place_in_call
from turncue.corpus.readers.recordings import Recording
from turncue_flows.review.cases import Case

_BEFORE_TURN_S, _BEFORE_OVERLAP_S, _LONGEST_S, _AFTER_S = 1.0, 2.5, 6.0, 3.0
_PEAK, _MOST_GAIN = 0.7, 10
_MOVES_THE_CLOCK = frozenset({"start", "channel", "label"})


class Excerpt(NamedTuple):
    """Times count from the start of the recording that it is from."""

    channels: np.ndarray  # the caller's, and then the agent's if it was recorded
    start: float
    speech: Span  # that the question is about
    playback: list[Span]

    @property
    def end(self) -> float:
        return self.start + self.channels.shape[1] / SAMPLE_RATE

    def as_wav(self) -> bytes:
        """Quiet callers are turned up."""
        gain = _PEAK / max(np.abs(self.channels).max(), _PEAK / _MOST_GAIN)
        soundfile.write(file := io.BytesIO(), gain * self.channels.T, SAMPLE_RATE, "PCM_16", format="WAV")
        return file.getvalue()


def excerpt_of(case: Case, user_channel: int | None) -> Excerpt:
    row, question = case.row, case.question
    channels, offset = row.samples()[None], 0.0
    playback = [(span.start, span.end) for span in row.playback or []]
    records = case.origin.batch.listed
    if (place := place_in_call(row)) and len(records) == 1 and not _MOVES_THE_CLOCK & records[0].fields.keys():
        call, offset = _recording(case.origin.file), place[1]
        is_on_the_right = 1 in (case.origin.batch.user_channel, user_channel)
        channels = call.channels[::-1] if is_on_the_right else call.channels
        playback = list(call.capture.playback) if call.capture else []
    start, end = offset + question.start(row), offset + question.end(row)
    if question.kind == "pause":
        first, last = max(offset + row.spans[0][0] - _BEFORE_TURN_S, end - _LONGEST_S), end + _AFTER_S
    else:
        first, last = start - _BEFORE_OVERLAP_S, min(end, start + _LONGEST_S) + _AFTER_S / 2
    first = max(0, first)
    heard = [(a, b) for a, b in playback if a < last and b > first]
    return Excerpt(channels[:, to_samples(first) : to_samples(last)].astype(np.float32), first, (start, end), heard)


@lru_cache(maxsize=2)  # the case that is shown, and the next
def _recording(file: Path) -> Recording:
    return Recording(file)
