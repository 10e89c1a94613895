"""What `turncue detect` does with one input."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turncue import Detector, Event, Frame, TurncueError
from turncue.audio.files import open_file
from turncue.audio.pcm import Encoding, decode_chunk
from turncue.clock import Samples, Span
from turncue.pictures.labels import writer_for
from turncue.runtime import require_extra
from turncue.streaming.policy import Eagerness
from turncue.streaming.recordings import Piece, cut_at, detect_file, read_pieces

if TYPE_CHECKING:
    from turncue.client import Client

STANDARD_INPUT = Path("-")
_READ_BYTES = 2**16
_CONTAINERS = (b"RIFF", b"OggS", b"fLaC", b"ID3", b"\x1aE\xdf\xa3")


def source_of(model: str | None, url: str | None) -> "Detector | Client":
    if not url:
        return Detector.load(model)
    if model:
        raise TurncueError("a server has its own model, so give --url or --model")
    from turncue.client import Client

    return Client(url, patience_s=10)


@dataclass
class Hearing:
    source: "Detector | Client"
    eagerness: Eagerness
    channel: int | None
    playback: list[Span]
    raw: tuple[int, Encoding]

    def outputs(self, path: Path, frames: bool) -> Iterator[Event | Frame]:
        options: dict[str, Any] = {"eagerness": self.eagerness, "frames": frames}
        if path == STANDARD_INPUT:
            yield from self._streamed(self.raw[0], cut_at(self._piped(), self.playback, self.raw[0]), options)
            return
        with open_file(path) as file:
            if not isinstance(self.source, Detector):
                yield from self._streamed(*read_pieces(file, self.channel, self.playback), options)
            else:
                yield from detect_file(self.source, file, channel=self.channel, playback=self.playback, **options)

    def _streamed(self, rate: int, pieces: Iterator[Piece], options: dict[str, Any]) -> Iterator[Event | Frame]:
        with self.source.stream(rate, **options) as stream:
            for samples, stream.playback in pieces:
                yield from stream.push(samples)
            yield from stream.close()

    def _piped(self) -> Iterator[Samples]:
        """Each piece as soon as it comes."""
        if sys.stdin.isatty():
            raise TurncueError("pipe raw mono audio in, as in: arecord -t raw -f S16_LE -r 16000 | turncue detect -")
        data, partial = sys.stdin.buffer.read(4), b""
        if not data or data.startswith(_CONTAINERS):
            raise TurncueError(
                "is an audio file, not raw samples; give its name instead" if data else "contains no audio"
            )
        while data:
            samples, partial = decode_chunk(data, self.raw[1], partial)
            yield samples
            data = sys.stdin.buffer.read1(_READ_BYTES)  # type: ignore[union-attr]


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
            from turncue.pictures.plot import check_suffix

            check_suffix(self.plot)

    def write(self, path: Path, outputs: list[Event | Frame], hearing: Hearing) -> None:
        if self.labels:
            events = [output for output in outputs if isinstance(output, Event)]
            with open_file(path) as file:
                rate, pieces = read_pieces(file, hearing.channel, [])
                duration = round(sum(len(samples) for samples, _ in pieces) / rate, 6)
            self.labels.write_text(writer_for(self.labels)(events, duration), "utf-8")
        if self.plot:
            from turncue.pictures.plot import envelope, save_plot

            with open_file(path) as file:
                rate, pieces = read_pieces(file, hearing.channel, [])
                levels = envelope((samples for samples, _ in pieces), rate)
            save_plot(self.plot, path.name, levels, outputs, hearing.playback)
