"""A recording through a stream, exactly as if it were live."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from turncue.audio.files import at_model_rate, mono, read_blocks
from turncue.audio.resample import is_streamable
from turncue.audio.spans import merge
from turncue.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.errors import TurncueError
from turncue.streaming.detector import Detector
from turncue.streaming.events import Event, Frame
from turncue.streaming.policy import Eagerness

_READ_AHEAD = 58_000_000  # samples: a longer backlog runs faster, and takes 4 bytes for each

Piece = tuple[Samples, bool]  # samples, and whether the agent speaks during them


def parse_playback(text: str) -> list[Span]:
    spans = []
    for part in filter(str.strip, re.split("[,;]", text)):
        match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*[-\u2013]\s*(\d+\.?\d*|\.\d+)\s*", part)
        if not match or float(match[2]) <= float(match[1]):
            raise TurncueError(f"playback {part.strip()!r} is not START-END in seconds, as in 0-3.5,8-9")
        spans.append((float(match[1]), float(match[2])))
    return spans


def read_pieces(file: BinaryIO, channel: int | None, playback: Sequence[Span]) -> tuple[int, Iterator[Piece]]:
    """The sample rate, and the audio cut wherever playback changes."""
    rate, channels, blocks = read_blocks(file)
    if not is_streamable(rate):
        blocks, rate = at_model_rate(blocks, rate, channels), SAMPLE_RATE
    return rate, cut_at((mono(block, channel) for block in blocks), playback, rate)


def cut_at(blocks: Iterator[Samples], playback: Sequence[Span], rate: int) -> Iterator[Piece]:
    edges, heard = np.array([to_samples(edge, rate) for span in merge(playback, 0) for edge in span], np.int64), 0
    for block in blocks:
        inside = edges[(edges > heard) & (edges < heard + len(block))] - heard
        for start, end in pairwise([0, *inside, len(block)]):
            yield block[start:end], bool(np.searchsorted(edges, heard + start, side="right") % 2)
        heard += len(block)


def detect_file(
    detector: Detector,
    file: BinaryIO,
    *,
    channel: int | None = None,
    playback: Sequence[Span] = (),
    eagerness: Eagerness = "medium",
    frames: bool = False,
    max_s: float = np.inf,
) -> Iterator[Event | Frame]:
    rate, pieces = read_pieces(file, channel, playback)
    with detector.stream(rate, eagerness=eagerness, frames=frames) as stream:
        try:
            for samples, playing in pieces:
                if playing != stream.playback or stream.waiting_steps * stream.resampler.step_samples > _READ_AHEAD:
                    yield from detector.advance([stream])[0]
                stream.playback = playing
                stream.feed(samples)
                if stream.seconds > max_s:
                    stream.abandon()
                    raise TurncueError(f"longer than {max_s / 3600:g} hours")
        except TurncueError:
            if stream.is_open:
                yield from detector.advance([stream])[0]  # what came before the damage still counts
            raise
        yield from stream.close()
