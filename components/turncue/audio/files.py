"""Audio files of any common format, as mono float samples."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soxr

from turncue.audio.pcm import to_float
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
    except OSError as error:
        raise TurncueError((error.strerror or str(error)).lower()) from None


def read_blocks(file: BinaryIO, channel: int | None = None) -> Iterator[tuple[Samples, int]]:
    """Blocks of samples, each with the sample rate. Channels are averaged unless one is chosen, counting from 0."""
    empty = True
    try:
        with av.open(file, "r", container_options={"format_whitelist": _FORMATS}, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise TurncueError("has no audio track")
            converter = av.AudioResampler(format="fltp", frame_size=_BLOCK_SAMPLES)
            for frame in _frames(container):
                for block in converter.resample(frame):
                    empty = False
                    yield _mono(block.to_ndarray(), channel), block.sample_rate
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


def _mono(channels: np.ndarray, channel: int | None) -> Samples:
    if channel is not None and not 0 <= channel < len(channels):
        raise TurncueError(f"has no channel {channel}: it has {len(channels)}, counted from 0")
    return to_float(channels.mean(axis=0) if channel is None else channels[channel])


def read_clip(
    file: BinaryIO, max_s: float, channel: int | None = None, start_s: float = 0, end_s: float | None = None
) -> tuple[Samples, int]:
    """A part of the file at 16 kHz, and the file's own sample rate."""
    kept: list[Samples] = []
    heard = size = 0
    for block, rate in read_blocks(file, channel):
        last = None if end_s is None else max(0, round(end_s * rate) - heard)
        kept.append(block[max(0, round(start_s * rate) - heard) : last].copy())
        heard, size = heard + len(block), size + len(kept[-1])
        if size > max_s * rate:
            raise TurncueError(f"longer than {max_s:g} s; give its turns as rows with start and end")
        if end_s is not None and heard >= end_s * rate:
            break
    if not size or (end_s or 0) > heard / rate + 0.1:
        raise TurncueError(f"start and end lie outside the audio, which lasts {heard / rate:.2f} s")
    samples = np.concatenate(kept)
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE), rate
