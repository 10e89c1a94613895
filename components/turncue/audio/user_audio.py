"""The user's side of a recording, as a stream needs it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from turncue.audio.channels import ChannelSurvey, mix, mix_weights
from turncue.audio.files import at_model_rate, check_channel, name_of, no_longer_than, read_blocks
from turncue.audio.resample import is_streamable
from turncue.audio.tracks import Warn
from turncue.core.clock import SAMPLE_RATE, Samples, Span
from turncue.core.errors import TurncueError


@dataclass(frozen=True)
class ReadOptions:
    channel: int | None = None
    user_channel: int | None = None  # of a call, whose other channel is then playback
    name: str | None = None  # for its suffix, if the file has no name of its own
    max_s: float = math.inf

    def __post_init__(self) -> None:
        if self.channel is not None and self.user_channel is not None:
            raise TurncueError("give the channel to hear alone or the user's channel of a call, not both")


@dataclass(frozen=True)
class UserAudio:
    rate: int
    playback: list[Span]
    blocks: Iterator[Samples]


def read_user_audio(
    file: BinaryIO, options: ReadOptions, warn: Warn | None = None, on_progress: Callable[[], None] = lambda: None
) -> UserAudio:
    """Unless `channel` is given, a file with several is read twice: first to see what they hold, with `on_progress`.

    The file must be seekable.
    """
    name = options.name or name_of(file)
    rate, channels, blocks = read_blocks(file, name, warn)
    chosen = options.channel if options.user_channel is None else options.user_channel
    if options.user_channel is not None and channels != 2:
        raise TurncueError(f"has no user's channel: a call has 2 channels, and this has {channels}")
    check_channel(chosen or 0, channels)
    weights, playback = np.eye(channels, dtype=np.float32)[chosen or 0], []
    if channels > 1 and options.channel is None:
        survey = ChannelSurvey.of(_first_pass(file, name, options.max_s, on_progress), rate, channels)
        if options.user_channel is None:
            _check_one_talker(survey)
            weights = mix_weights(survey.covariances)
        elif survey.is_one_sound:
            raise TurncueError("has no user's channel: both carry the same sound, so they are not the sides of a call")
        else:
            playback = survey.playback(1 - options.user_channel)
    blocks = (mix(block, weights)[None] for block in no_longer_than(blocks, rate, options.max_s))
    if not is_streamable(rate):
        blocks, rate = at_model_rate(blocks, rate, 1), SAMPLE_RATE
    return UserAudio(rate, playback, (block[0] for block in blocks))


def _first_pass(file: BinaryIO, name: str, max_s: float, on_progress: Callable[[], None]) -> Iterator[np.ndarray]:
    rate, _, blocks = read_blocks(file, name, warn=lambda _: None)
    for block in no_longer_than(_until_damage(blocks), rate, max_s):
        on_progress()
        yield block


def _until_damage(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    with suppress(TurncueError):  # the second pass reports it, after the audio before it
        yield from blocks


def _check_one_talker(survey: ChannelSurvey) -> None:
    if not survey.has_separate_talkers:
        return
    if len(survey.levels) > 2:
        raise TurncueError(
            "its channels hold different talkers; choose one with --channel N (in an upload, ?channel=N)"
        )
    raise TurncueError(
        "is a two-channel call; say which side is the user's with --user-channel 0 for the left or 1 for the right "
        "(in an upload, ?user_channel=), or hear one alone with --channel"
    )
