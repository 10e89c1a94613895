"""Audio files of any common format, as samples."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soxr

from turncue.audio.pcm import to_float, to_int16
from turncue.clock import SAMPLE_RATE, Samples
from turncue.errors import TurncueError

SUFFIXES = frozenset(
    [".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".mp4", ".aac", ".webm", ".mka", ".aif", ".aiff", ".au"]
) | {".caf", ".amr", ".sph", ".wma"}
# FFmpeg also reads playlists, which would make it open other files and hosts.
_FORMATS = "wav,w64,flac,ogg,mp3,mov,aac,matroska,aiff,au,caf,amr,nistsphere,asf"
_BLOCK_SAMPLES = 32_768


def open_file(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except (OSError, ValueError) as error:
        raise TurncueError((getattr(error, "strerror", None) or str(error)).lower()) from None


def read_blocks(file: BinaryIO) -> tuple[int, int, Iterator[np.ndarray]]:
    """The sample rate, the number of channels, and float blocks of (channels, samples)."""
    blocks = _blocks(file)
    first, rate = next(blocks)
    return rate, len(first), chain([first], (block for block, _ in blocks))


def _blocks(file: BinaryIO) -> Iterator[tuple[np.ndarray, int]]:
    empty = True
    try:
        with av.open(
            file, "r", container_options={"format_whitelist": _FORMATS}, metadata_errors="ignore"
        ) as container:
            if not container.streams.audio:
                raise TurncueError("has no audio track")
            converter = av.AudioResampler(format="fltp", frame_size=_BLOCK_SAMPLES)
            for frame in _frames(container):
                for block in converter.resample(frame):
                    empty = False
                    yield block.to_ndarray(), block.sample_rate
    except TurncueError:
        raise
    except (av.FFmpegError, ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise TurncueError("not an audio file" if empty else f"damaged audio ({cause})") from None
    if empty:
        raise TurncueError("contains no audio")


def _frames(container: av.container.InputContainer) -> Iterator[av.AudioFrame | None]:
    """Ends with None, which flushes a converter."""
    track = container.streams.audio[0]
    decoder = track.codec_context
    if decoder is None:
        raise TurncueError("its audio codec is not supported")
    if decoder.name == "opus":
        # FFmpeg's own Opus decoder turns some valid speech into bursts far above full scale.
        decoder = av.CodecContext.create("libopus", "r")
        decoder.extradata, decoder.layout = track.codec_context.extradata, track.codec_context.layout
    for packet in container.demux(track):
        yield from decoder.decode(packet)
    yield None


def mono(channels: np.ndarray, channel: int | None) -> Samples:
    """One channel, counting from 0, or else the mean of all."""
    if channel is not None and not 0 <= channel < len(channels):
        raise TurncueError(f"has no channel {channel}: it has {len(channels)}, counted from 0")
    chosen = channels if channel is None else channels[channel : channel + 1]
    return sum(map(to_float, chosen[1:]), to_float(chosen[0])) / np.float32(len(chosen))


def at_model_rate(blocks: Iterable[np.ndarray], rate: int, channels: int) -> Iterator[np.ndarray]:
    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, channels)
    for block in blocks:
        yield resampler.resample_chunk(np.ascontiguousarray(block.T)).T
    yield resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True).T


def read_recording(file: BinaryIO, max_s: float) -> tuple[np.ndarray, int]:
    """The whole file as int16 (channels, samples) at 16 kHz, and its own sample rate."""
    rate, channels, blocks = read_blocks(file)
    kept, size = [], 0
    for block in blocks if rate == SAMPLE_RATE else at_model_rate(blocks, rate, channels):
        kept.append(to_int16(np.array([to_float(channel) for channel in block])))
        if (size := size + block.shape[1]) > max_s * SAMPLE_RATE:
            raise TurncueError(f"longer than {max_s / 3600:g} hours")
    return np.concatenate(kept, axis=1), rate
