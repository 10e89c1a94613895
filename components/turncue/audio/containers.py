"""The bytes of audio files: what kind they are, where joined files meet, and how long their audio really is."""

import io
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO, Literal

# Each is long enough not to occur in audio by chance.
_SIGNATURES = {
    "WAV": rb"RIF[FX]....WAVE",
    "RF64": rb"(?:RF|BW)64....WAVE",
    "Wave64": rb"riff\x2e\x91\xcf\x11",
    "AIFF": rb"FORM....AIF[FC]",
    "AU": rb"\.snd\x00\x00...{4}\x00\x00\x00",
    "CAF": rb"caff\x00\x01\x00\x00",
    "SPHERE": rb"NIST_1A\n",
    "FLAC": rb"fLaC[\x00\x80]\x00\x00\x22",
    "Ogg": rb"OggS\x00\x02\x00{8}",
    "MP3": rb"ID3[\x02-\x04]\x00[\x00\x10\x20\x40\x80\xc0][\x00-\x7f]{4}",
    "M4A or MP4": rb"\x00\x00\x00.ftyp[ -~]{4}",
    "WebM or Matroska": rb"\x1aE\xdf\xa3.{1,8}B[\x82\x86][\x81\x84\x88]",
    "AMR": rb"#!AMR(?:-WB)?\n",
    "WMA": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "AVI": rb"RIFF....AVI ",
    "FLV": rb"FLV\x01.\x00\x00\x00\x09",
    "MPEG-TS": rb"G@[\x00\x11][\x10-\x1f]\x00[\x00B][\xb0\xf0]",
    "WavPack": rb"wvpk...\x00.\x04",
}
SIGNATURE_BYTES = 16
_SCAN_BYTES = 2**20
_ID3_HEADER_BYTES, _OGG_HEADER_BYTES = 10, 27
_METADATA = re.compile(
    rb"LIST|list|id3 |ID3.|cue |bext|iXML|axml|_PMX|smpl|inst|fact|PEAK|JUNK|junk|PAD |cart|DISP|COMM|MARK|ANNO|NAME"
)
_MAX_CHUNKS = 1000

ByteOrder = Literal["little", "big"]


class Part:
    """A stretch of a file, as a file. It never raises on a wild offset, which PyAV would print as a traceback."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._position = file, start, 0
        self.size, self.name = end - start, "audio"
        self.patches: dict[int, bytes] = {}  # what is read in place of the file's own bytes, by offset

    def at(self, offset: int, size: int) -> bytes:
        if not 0 <= offset < self.size:
            return b""
        self._file.seek(self._start + offset)
        data = self._file.read(min(size, self.size - offset))
        for place, patch in self.patches.items():
            first, last = max(place, offset), min(place + len(patch), offset + len(data))
            if first < last:
                data = data[: first - offset] + patch[first - place : last - place] + data[last - offset :]
        return data

    def read(self, size: int) -> bytes:
        data = self.at(self._position, size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_CUR: self._position, io.SEEK_END: self.size}.get(whence, 0)
        if not 0 <= position < 2**62:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


def kind_of(head: bytes) -> str | None:
    """The kind of file that begins with these `SIGNATURE_BYTES`."""
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), None)


def whole(file: BinaryIO) -> Part:
    return Part(file, 0, file.seek(0, io.SEEK_END))


def parts_of(file: BinaryIO) -> Iterator[Part]:
    """The files that were joined to make this one, by `cat` or as a chained Ogg. FFmpeg would stop after the first."""
    everything = whole(file)
    kind = kind_of(everything.at(0, SIGNATURE_BYTES))
    if kind is None and everything.at(0, 1) == b"\xff":  # MP3 or AAC with no tag, though the next may have one
        kind = "MP3"
    for start, end in pairwise(_edges(everything, kind)):
        if kind == "MP3":
            start += _id3_bytes(everything.at(start, _ID3_HEADER_BYTES))
        if start < end:
            part = Part(file, start, end)
            if kind in ("WAV", "RF64", "AIFF"):
                _mend_length(part)
            yield part


def _edges(file: Part, kind: str | None) -> Iterator[int]:
    yield 0
    header_end = 0
    for start in _occurrences(file, _SIGNATURES[kind]) if kind else ():
        # Tracks that play together open with adjacent Ogg pages, and an ID3 tag may hold anything.
        if start > header_end or (kind == "MP3" and start == header_end):
            yield start
        if kind == "Ogg":
            header_end = start + _ogg_page_bytes(file, start)
        elif kind == "MP3" and start >= header_end:
            header_end = start + _id3_bytes(file.at(start, _ID3_HEADER_BYTES))
    yield file.size


def _occurrences(file: Part, signature: bytes) -> Iterator[int]:
    for offset in range(0, file.size, _SCAN_BYTES):
        for match in re.finditer(signature, file.at(offset, _SCAN_BYTES + SIGNATURE_BYTES), re.DOTALL):
            if match.start() < _SCAN_BYTES:
                yield offset + match.start()


def _ogg_page_bytes(file: Part, start: int) -> int:
    segments = int.from_bytes(file.at(start + _OGG_HEADER_BYTES - 1, 1))
    return _OGG_HEADER_BYTES + segments + sum(file.at(start + _OGG_HEADER_BYTES, segments))


def end_of_headers(file: Part) -> int | None:
    """Where the audio of a FLAC or Ogg file should begin."""
    kind = kind_of(file.at(0, SIGNATURE_BYTES))
    if kind == "FLAC":
        offset = 4
        while block := file.at(offset, 4):
            offset += 4 + int.from_bytes(block[1:])
            if block[0] & 0x80:  # the last
                return offset
    if kind == "Ogg":
        offset = 0
        # Pages of headers have no position in time.
        while (page := file.at(offset, 14)).startswith(b"OggS") and page[6:] in (bytes(8), b"\xff" * 8):
            offset += _ogg_page_bytes(file, offset)
        return offset
    return None


def _id3_bytes(header: bytes) -> int:
    if not re.match(_SIGNATURES["MP3"], header):
        return 0
    body = sum(seven_bits << 7 * place for place, seven_bits in enumerate(reversed(header[6:])))
    footer = _ID3_HEADER_BYTES if header[5] & 0x10 else 0
    return _ID3_HEADER_BYTES + body + footer


def _chunks(file: Part, offset: int, order: ByteOrder) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and stated end of each WAV or AIFF chunk's body."""
    for _ in range(_MAX_CHUNKS):
        if len(header := file.at(offset, 8)) < 8 or not re.fullmatch(rb"[ -~]{4}", header[:4]):
            return
        size = int.from_bytes(header[4:], order)
        yield header[:4], offset + 8, offset + 8 + size
        offset += 8 + size + size % 2


def _only_chunks_follow(file: Part, offset: int, order: ByteOrder) -> bool:
    return any(0 <= file.size - end <= 1 for _, _, end in _chunks(file, offset, order))


def _mend_length(file: Part) -> None:
    """A recorder that is killed, or writes to a pipe, never puts the audio's length in the header."""
    magic = file.at(0, 4)
    order: ByteOrder = "big" if magic in (b"FORM", b"RIFX") else "little"
    audio = next(((start, end) for name, start, end in _chunks(file, 12, order) if name in (b"data", b"SSND")), None)
    if audio is None:
        return
    start, end = audio
    length_at, width = start - 4, 4
    if file.at(12, 4) == b"ds64":  # RF64 states it there
        length_at, width = 28, 8
        end = start + int.from_bytes(file.at(length_at, width), order)
    for after in (end, end + (end - start) % 2):
        follows = file.at(after, 4)
        has_id3v1 = follows.startswith(b"TAG") and file.size - after == 128
        if after == file.size or has_id3v1 or _METADATA.match(follows) or _only_chunks_follow(file, after, order):
            return
    tail = max(start, file.size - _SCAN_BYTES)
    named = (tail + match.start() for match in _METADATA.finditer(file.at(tail, _SCAN_BYTES)))
    file.size = next((offset for offset in named if _only_chunks_follow(file, offset, order)), file.size)
    file.patches[length_at] = min(file.size - start, 256**width - 1).to_bytes(width, order)
    if width == 4:
        file.patches[4] = min(file.size - 8, 2**32 - 1).to_bytes(4, order)
