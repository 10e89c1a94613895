"""What `turncue detect` does with one input."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turncue import Detector, Event, Frame, TurncueError
from turncue.audio.containers import SIGNATURE_BYTES, kind_of
from turncue.audio.decoder_process import DecoderProcess
from turncue.audio.decoding import is_mpeg_stream
from turncue.audio.envelope import Envelope
from turncue.audio.files import open_file, seekable
from turncue.audio.pcm import Encoding, decode_chunk
from turncue.audio.user_audio import ReadOptions, UserAudio, read_user_audio
from turncue.bundle.policy import Eagerness, Expect
from turncue.core.clock import Samples, Span
from turncue.core.runtime import require_extra
from turncue.evaluation.reports.labels import writer_for
from turncue.streaming.recordings import detect_pieces, pieces_of
from turncue_flows.core import console

if TYPE_CHECKING:
    from turncue.client import Client

STANDARD_INPUT = Path("-")
_READ_BYTES = 2**16
_THREE_MPEG_FRAMES_BYTES = 6000


def source_of(model: str | None, url: str | None) -> "Detector | Client":
    if not url:
        return Detector.load(model)
    if model:
        raise TurncueError("a server has its own model, so give --url or --model")
    from turncue.client import Client

    return Client(url, patience_s=10)


class Inputs:
    """The files of one command, and the raw audio on its pipe."""

    def __init__(self, paths: list[Path], options: ReadOptions, raw_rate: int, raw_encoding: Encoding) -> None:
        self._options, self._raw_rate, self._raw_encoding = options, raw_rate, raw_encoding
        # A decoder that crashes must not lose the other files. With only one, a process is not worth its start-up.
        self._decoder = DecoderProcess() if len(paths) > 1 and os.name == "posix" else None

    @contextmanager
    def open(self, path: Path) -> Iterator[UserAudio]:
        if path == STANDARD_INPUT:
            if self._options.channel or self._options.user_channel is not None:
                raise TurncueError("raw audio on a pipe is mono, so it has no channel to choose")
            yield UserAudio(self._raw_rate, [], self._piped())
            return
        read = self._decoder.read if self._decoder else read_user_audio
        warnings: list[str] = []
        with open_file(path) as opened, seekable(opened) as file:
            yield read(file, replace(self._options, name=path.name), warnings.append)
        if warnings:
            console.say(f"turncue: {path}: {'; '.join(warnings)}")

    def _piped(self) -> Iterator[Samples]:
        """Each piece as soon as it comes."""
        if sys.stdin.isatty():
            raise TurncueError("pipe raw mono audio in, as in: arecord -t raw -f S16_LE -r 16000 | turncue detect -")
        data, partial = sys.stdin.buffer.read(SIGNATURE_BYTES), b""
        if not data:
            raise TurncueError("contains no audio")
        kind = kind_of(data)
        if b"\xff\xe0" <= data[:2] < b"\xff\xfe":  # as an MPEG frame begins
            data += sys.stdin.buffer.read(_THREE_MPEG_FRAMES_BYTES)
            kind = "MP3 or AAC" if is_mpeg_stream(data) else None
        if kind:
            raise TurncueError(f"is an audio file ({kind}), not raw samples; give its name instead")
        while data:
            samples, partial = decode_chunk(data, self._raw_encoding, partial)
            yield samples
            data = sys.stdin.buffer.read1(_READ_BYTES)  # type: ignore[union-attr]


@dataclass
class Detection:
    source: "Detector | Client"
    eagerness: Eagerness
    playback: list[Span]
    frames: bool
    expect: Expect | None = None

    def outputs(self, audio: UserAudio, is_live: bool) -> Iterator[Event | Frame]:
        pieces = pieces_of(audio, self.playback)
        options: dict[str, Any] = {"eagerness": self.eagerness, "expect": self.expect, "frames": self.frames}
        if isinstance(self.source, Detector) and not is_live:
            yield from detect_pieces(self.source, audio.rate, pieces, **options)
            return
        with self.source.stream(audio.rate, keep_expect=bool(self.expect), **options) as stream:
            for samples, stream.playback in pieces:
                yield from stream.push(samples)
            yield from stream.close()


@dataclass
class Exports:
    plot: Path | None
    labels: Path | None

    def check(self, files: list[Path]) -> None:
        for target in filter(None, (self.plot, self.labels)):
            if len(files) > 1 or files[0] == STANDARD_INPUT:
                raise TurncueError("--plot and --labels are for one file at a time")
            if not target.absolute().parent.is_dir():
                raise TurncueError(f"{target.parent}: no such folder")
        if self.labels:
            writer_for(self.labels)
        if self.plot:
            require_extra("plot", "--plot")
            from turncue.evaluation.reports.plot import check_suffix

            check_suffix(self.plot)

    def written_after(self, path: Path, audio: UserAudio, detection: Detection) -> Iterator[Event | Frame]:
        """The file's outputs. The exports are written after the last."""
        envelope, outputs = Envelope(audio.rate), []
        for output in detection.outputs(replace(audio, blocks=envelope.measuring(audio.blocks)), is_live=False):
            outputs.append(output)
            yield output
        if self.labels:
            events = [output for output in outputs if isinstance(output, Event)]
            self.labels.write_text(writer_for(self.labels)(events, round(envelope.seconds, 6)), "utf-8")
        if self.plot:
            from turncue.evaluation.reports.plot import save_plot

            save_plot(self.plot, path.name, envelope.levels(), outputs, [*audio.playback, *detection.playback])
