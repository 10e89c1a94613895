"""FFmpeg's decoders, through PyAV: all of a file's audio, at its true times."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import av
import numpy as np

from turncue.audio.containers import SIGNATURE_BYTES, Part, kind_of, parts_of, whole
from turncue.audio.pcm import MAX_FLOAT_SAMPLE
from turncue.audio.timing import Timeline
from turncue.audio.tracks import MPEG_STREAMS, Track, Warn
from turncue.core.errors import TurncueError

# Telephony files, named as Asterisk names them. Only the suffix tells their format and rate.
HEADERLESS: dict[str, tuple[str, int | None]] = {
    **dict.fromkeys([".ulaw", ".mulaw", ".ul", ".ulw"], ("mulaw", 8000)),
    **dict.fromkeys([".alaw", ".al", ".alw"], ("alaw", 8000)),
    **dict.fromkeys([".sln", ".slin"], ("s16le", 8000)),
    **{f".sln{khz}": ("s16le", 1000 * khz) for khz in (12, 16, 24, 32, 48, 96, 192)},
    ".sln44": ("s16le", 44100),
    ".gsm": ("gsm", None),
    ".g722": ("g722", None),
}
MIN_RATE, MAX_RATE, MAX_CHANNELS = 1000, 768_000, 64
# FFmpeg also reads playlists, which would make it open other files and hosts.
_FORMATS = "wav,w64,flac,ogg,mp3,mov,aac,matroska,aiff,au,caf,amr,nistsphere,asf"
_BLOCK_SAMPLES = 32_768
_MIN_REPORTED_LOSS_S = 0.1

Block = tuple[np.ndarray, int]  # float (channels, samples), and their rate


def decode(file: BinaryIO, suffix: str, warn: Warn) -> Iterator[Block]:
    """The rate and the number of channels may change from one block to the next."""
    timeline = Timeline()
    kind = kind_of(whole(file).at(0, SIGNATURE_BYTES))
    headerless = None if kind else HEADERLESS.get(suffix)
    try:
        for part in [whole(file)] if headerless else parts_of(file):
            if suffix[1:].isalnum() and suffix.isascii():
                part.name += suffix  # FFmpeg's hint for a file too short to recognise
            with _open(part, headerless) as container:
                track = _default_track(container, warn)
                frames = timeline.place(Track(part, track, timeline, warn).frames())
                for block, rate in _blocks(frames):
                    yield (block if track.codec_context.name.startswith("pcm") else _clipped(block, warn)), rate
    except TurncueError:
        raise
    except MemoryError:
        raise TurncueError("damaged audio: decoding it takes too much memory") from None
    except (av.FFmpegError, ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if timeline.now:
            raise TurncueError(f"damaged audio at {timeline.now:.1f} s ({cause})") from None
        raise TurncueError(f"damaged or unsupported {kind} ({cause})" if kind else "not an audio file") from None
    if not timeline.now:
        raise TurncueError("damaged audio: none of it can be decoded" if timeline.missing_s else "contains no audio")
    if timeline.missing_s >= _MIN_REPORTED_LOSS_S:
        warn(
            f"{timeline.missing_s:.1f} s of audio is missing or damaged, first at {timeline.first_missing:.1f} s; "
            "gaps are heard as silence"
        )


def is_mpeg_stream(head: bytes) -> bool:
    """Whether some kilobytes are MP3 or AAC frames. These have no signature, and raw samples can begin as they do."""
    for codec in MPEG_STREAMS:
        decoder = av.CodecContext.create(codec, "r")
        with suppress(av.FFmpegError):
            packets = decoder.parse(head)[:3]
            if len(packets) == 3 and all(bytes(one).startswith(b"\xff") and decoder.decode(one) for one in packets):
                return True
    return False


def _open(part: Part, headerless: tuple[str, int | None] | None) -> av.container.InputContainer:
    # PyAV 18 refuses tags that are not UTF-8 unless told otherwise. Later ones take them, and lack the argument.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    if headerless is None:
        return av.open(part, "r", container_options={"format_whitelist": _FORMATS}, **lenient)
    name, rate = headerless
    return av.open(part, "r", format=name, container_options={"sample_rate": str(rate)} if rate else {}, **lenient)


def _default_track(container: av.container.InputContainer, warn: Warn) -> av.AudioStream:
    if not (tracks := container.streams.audio):
        raise TurncueError("has no audio track")
    track = next((one for one in tracks if one.disposition & av.stream.Disposition.default), tracks[0])
    if len(tracks) > 1:
        warn(f"has {len(tracks)} audio tracks, and only the default, number {tracks.index(track) + 1}, is heard")
    if track.codec_context is None:
        raise TurncueError("its audio codec is not supported")
    return track


def _blocks(frames: Iterator[tuple[float, av.AudioFrame]]) -> Iterator[Block]:
    converter, form = None, None
    for gap_s, frame in frames:
        rate, channels = frame.sample_rate, frame.layout.nb_channels
        if gap_s or form != (rate, frame.layout.name, frame.format.name):
            yield from _converted(converter, None)
            _check_form(rate, channels)
            # Interleaved, because PyAV reads past the end of a frame that has eight planes or more.
            converter = av.AudioResampler(format="flt", frame_size=_BLOCK_SAMPLES)
            form = (rate, frame.layout.name, frame.format.name)
            for left in range(round(gap_s * rate), 0, -_BLOCK_SAMPLES):
                yield np.zeros((channels, min(left, _BLOCK_SAMPLES)), np.float32), rate
        frame.pts = None
        yield from _converted(converter, frame)
    yield from _converted(converter, None)


def _converted(converter: av.AudioResampler | None, frame: av.AudioFrame | None) -> Iterator[Block]:
    """No frame flushes the converter."""
    for block in converter.resample(frame) if converter else ():
        yield np.ascontiguousarray(block.to_ndarray().reshape(block.samples, -1).T), block.sample_rate


def _check_form(rate: int, channels: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise TurncueError(f"its sample rate is {rate} Hz, and must be from {MIN_RATE} to {MAX_RATE}")
    if channels > MAX_CHANNELS:
        raise TurncueError(f"has {channels} channels, and may have up to {MAX_CHANNELS}")


def _clipped(block: np.ndarray, warn: Warn) -> np.ndarray:
    """Damage that a lossy decoder does not notice can come out as any number."""
    if np.abs(block).max() <= MAX_FLOAT_SAMPLE:
        return block
    warn("some of it is damaged, and decodes as loud noise")
    return np.clip(np.nan_to_num(block), -1, 1)
