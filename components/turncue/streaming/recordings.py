"""A recording through a stream, exactly as if it were live."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from turncue.audio.files import seekable
from turncue.audio.spans import merge
from turncue.audio.user_audio import ReadOptions, UserAudio, read_user_audio
from turncue.bundle.policy import Eagerness, Expect
from turncue.core.clock import Samples, Span, to_samples
from turncue.core.errors import TurncueError
from turncue.streaming.detector import Detector
from turncue.streaming.events import Event, Frame

_READ_AHEAD = 58_000_000  # samples: a longer backlog runs faster, and takes 4 bytes for each
_LATEST_S = 10**9

Piece = tuple[Samples, bool]  # samples, and whether the agent speaks during them


def parse_playback(text: str) -> list[Span]:
    spans = []
    for part in filter(str.strip, re.split("[,;]", text)):
        match = re.fullmatch(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*[-\u2013]\s*(\d+(?:\.\d*)?|\.\d+)\s*", part)
        if not match or float(match[2]) <= float(match[1]):
            raise TurncueError(f"playback {part.strip()!r} is not START-END in seconds, as in 0-3.5,8-9")
        if float(match[2]) > _LATEST_S:
            raise TurncueError(f"playback {part.strip()!r} ends too late: times go up to {_LATEST_S:,} s")
        spans.append((float(match[1]), float(match[2])))
    return spans


def pieces_of(audio: UserAudio, playback: Sequence[Span]) -> Iterator[Piece]:
    """The audio, cut wherever its own playback or the given one changes."""
    spans = merge([*audio.playback, *playback], 0)
    edges, heard = np.array([to_samples(edge, audio.rate) for span in spans for edge in span], np.int64), 0
    for block in audio.blocks:
        inside = edges[(edges > heard) & (edges < heard + len(block))] - heard
        for start, end in pairwise([0, *inside, len(block)]):
            yield block[start:end], bool(np.searchsorted(edges, heard + start, side="right") % 2)
        heard += len(block)


def detect_pieces(
    detector: Detector,
    rate: int,
    pieces: Iterable[Piece],
    *,
    eagerness: Eagerness = "medium",
    expect: Expect | None = None,
    frames: bool = False,
    read_ahead: int = _READ_AHEAD,
) -> Iterator[Event | Frame]:
    """At most about `read_ahead` samples are run between one piece and the next. `expect` holds for every turn."""
    stream = detector.stream(rate, eagerness=eagerness, expect=expect, keep_expect=True, frames=frames)
    try:
        for samples, playing in pieces:
            # During playback no step can run early, so a backlog would gain nothing.
            if playing or stream.playback or stream.waiting_steps * stream.resampler.step_samples > read_ahead:
                yield from detector.advance([stream])[0]
            stream.playback = playing
            stream.feed(samples)
        yield from stream.close()
    except TurncueError:
        if stream.is_open:
            yield from detector.advance([stream])[0]  # what came before the damage still counts
        raise
    finally:
        stream.abandon()


def detect_file(
    detector: Detector,
    file: BinaryIO,
    *,
    channel: int | None = None,
    user_channel: int | None = None,
    playback: Sequence[Span] = (),
    eagerness: Eagerness = "medium",
    expect: Expect | None = None,
    frames: bool = False,
    max_s: float = math.inf,
) -> Iterator[Event | Frame]:
    """Decodes in this process."""
    with seekable(file) as source:
        audio = read_user_audio(source, ReadOptions(channel=channel, user_channel=user_channel, max_s=max_s))
        pieces = pieces_of(audio, playback)
        yield from detect_pieces(detector, audio.rate, pieces, eagerness=eagerness, expect=expect, frames=frames)
