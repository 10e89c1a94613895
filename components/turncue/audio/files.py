"""Audio files of any common format, as samples."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path, PurePath
from typing import BinaryIO, cast

import numpy as np
import soxr

from turncue.audio.channels import covariance, mix, mix_weights
from turncue.audio.decoding import HEADERLESS, decode
from turncue.audio.pcm import to_float, to_int16
from turncue.audio.tracks import Warn
from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.errors import TurncueError

SUFFIXES = frozenset(
    [".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".mp4", ".aac", ".webm", ".mka", ".aif", ".aiff", ".au"]
) | {".caf", ".amr", ".sph", ".wma", *HEADERLESS}

log = logging.getLogger("turncue")


def open_file(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except (OSError, ValueError) as error:
        raise TurncueError((getattr(error, "strerror", None) or str(error)).lower()) from None


@contextmanager
def seekable(file: BinaryIO) -> Iterator[BinaryIO]:
    """The file, or a copy of what comes through a pipe."""
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield cast(BinaryIO, copy)


def name_of(file: BinaryIO) -> str:
    name = getattr(file, "name", None)
    return str(name) if isinstance(name, str | PurePath) else ""


def read_blocks(
    file: BinaryIO, name: str | None = None, warn: Warn | None = None
) -> tuple[int, int, Iterator[np.ndarray]]:
    """The sample rate, the number of channels, and float blocks of (channels, samples).

    A file that changes its rate or channels is converted to those that it began with. The suffix of `name`, by default
    the file's own, tells the format of headerless audio. `warn` is told of what is missing, and by default logs it.
    """
    name, said = name or name_of(file), set()

    def warn_once(message: str) -> None:
        if message in said:
            return
        said.add(message)
        if warn:
            warn(message)
        else:
            log.warning("%s: %s", name or "audio", message)

    blocks = _blocks(file, PurePath(name).suffix.lower(), warn_once)
    first, rate = next(blocks)
    return rate, len(first), _uniform(chain([(first, rate)], blocks), rate, len(first), warn_once)


def _blocks(file: BinaryIO, suffix: str, warn: Warn) -> Iterator[tuple[np.ndarray, int]]:
    # In a thread, because on the main one PyAV swallows a Ctrl-C that comes during a read, and carries on without it.
    with seekable(file) as source, ThreadPoolExecutor(1, "turncue-decoder") as thread:
        blocks = decode(source, suffix, warn)
        while decoded := thread.submit(next, blocks, None).result():
            block, rate = decoded
            yield to_float(block.reshape(-1)).reshape(block.shape), rate


def _uniform(blocks: Iterable[tuple[np.ndarray, int]], rate: int, channels: int, warn: Warn) -> Iterator[np.ndarray]:
    def fitted(block: np.ndarray) -> np.ndarray:
        if len(block) == channels:
            return block
        if len(block) > 1:
            warn(f"changes from {channels} to {len(block)} channels, which are heard mixed")
        return np.tile(mono(block, None), (channels, 1))

    for own_rate, stretch in groupby(blocks, itemgetter(1)):
        same_channels = (fitted(block) for block, _ in stretch)
        yield from same_channels if own_rate == rate else _resampled(same_channels, own_rate, rate, channels)


def check_channel(channel: int, channels: int) -> None:
    if not 0 <= channel < channels:
        raise TurncueError(f"has no channel {channel}: it has {channels}, counted from 0")


def mono(channels: np.ndarray, channel: int | None) -> Samples:
    """One channel, counting from 0, or else a mix of all in which none cancels another."""
    if channel is None and len(channels) > 1 and channels.size:
        samples = to_float(channels.reshape(-1)).reshape(channels.shape)
        return mix(samples, mix_weights(covariance(samples)))
    check_channel(channel or 0, len(channels))
    return to_float(channels[channel or 0])


def _resampled(blocks: Iterable[np.ndarray], rate: int, new_rate: int, channels: int) -> Iterator[np.ndarray]:
    resampler = soxr.ResampleStream(rate, new_rate, channels)
    for block in chain(blocks, [None]):
        samples = np.zeros((0, channels), np.float32) if block is None else np.ascontiguousarray(block.T)
        if len(resampled := resampler.resample_chunk(samples, last=block is None)):
            yield resampled.T


def at_model_rate(blocks: Iterable[np.ndarray], rate: int, channels: int) -> Iterator[np.ndarray]:
    return _resampled(blocks, rate, SAMPLE_RATE, channels)


def no_longer_than(blocks: Iterable[np.ndarray], rate: int, max_s: float) -> Iterator[np.ndarray]:
    samples = 0
    for block in blocks:
        if (samples := samples + block.shape[1]) > max_s * rate:
            raise TurncueError(f"longer than {max_s / 3600:g} hours" if max_s >= 3600 else f"longer than {max_s:g} s")
        yield block


def read_recording(file: BinaryIO, max_s: float, warn: Warn | None = None) -> tuple[np.ndarray, int]:
    """The whole file as int16 (channels, samples) at 16 kHz, and its own sample rate."""
    rate, channels, blocks = read_blocks(file, warn=warn)
    blocks = no_longer_than(blocks, rate, max_s)
    kept = [to_int16(block) for block in (blocks if rate == SAMPLE_RATE else at_model_rate(blocks, rate, channels))]
    if not kept:
        raise TurncueError("contains no audio")
    return np.concatenate(kept, axis=1), rate
