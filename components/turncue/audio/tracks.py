"""An audio track's frames, each with its time by whatever clock its format has."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import av

from turncue.audio.containers import Part, end_of_headers
from turncue.audio.timing import ByteClock, Timed, Timeline

MPEG_STREAMS = ("mp3", "aac")
_WITH_TIMESTAMPS = frozenset({"flac", "ogg", "mov", "matroska", "asf"})
_MPEG_TAGS = (b"TAG", b"APETAGEX", b"LYRICS", b"ID3")
_MPEG_HEADER_BYTES, _RESYNC_BYTES = 3000, 2**17
_END_SLACK_S = 0.5  # by which an undamaged file's first and last times may be off

Warn = Callable[[str], None]


@dataclass
class Track:
    file: Part
    stream: av.AudioStream
    timeline: Timeline  # told of audio that is lost from the end, where no later frame shows it
    warn: Warn

    def frames(self) -> Iterator[Timed[av.AudioFrame]]:
        if self._format in MPEG_STREAMS:
            return self._timed_by_bytes()
        return self._timed_by_stamps() if self._format in _WITH_TIMESTAMPS else self._timed_by_count()

    @property
    def _format(self) -> str:
        return self.stream.container.format.name.split(",")[0]

    def _decoder(self) -> av.AudioCodecContext:
        decoder = own = self.stream.codec_context
        if own.name == "opus":
            # FFmpeg's own Opus decoder turns some valid speech into bursts far above full scale.
            decoder = av.CodecContext.create("libopus", "r")
            decoder.extradata, decoder.layout = own.extradata, own.layout
        decoder.open(strict=False)
        return decoder

    def _packets(self) -> Iterator[tuple[av.Packet, list[av.AudioFrame] | None]]:
        """Each with its frames, or None if it is damaged."""
        decoder = self._decoder()
        with suppress(IndexError):  # PyAV's, at the end of a file in which a track appeared late
            for packet in self.stream.container.demux(self.stream):
                if not packet.size and packet.pts is not None:
                    continue  # the decoder would take it for the end
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    yield packet, None
                else:
                    yield packet, frames if all(frame.sample_rate > 0 for frame in frames) else None

    def _timed_by_stamps(self) -> Iterator[Timed[av.AudioFrame]]:
        container, tick = self.stream.container, float(self.stream.time_base or 0)
        # As in a player, time 0 is the start of the file's first track, which may be its video.
        origin, reached, is_first = max(0, container.start_time or 0) / av.time_base, 0.0, True
        for packet, frames in self._packets():
            if frames and is_first:
                is_first = False
                if origin and self._is_late_by_damage(packet):
                    origin = 0
                    continue
                if origin > _END_SLACK_S:
                    self.warn(f"its timestamps begin at {origin:.1f} s, which counts as 0")
            for frame in frames or ():
                start = None if frame.pts is None else frame.pts * tick - origin
                duration = frame.samples / frame.sample_rate
                reached = (reached if start is None else start) + duration
                yield Timed(frame, start, duration)
        is_alone = len(container.streams) == 1
        stated = (container.duration or 0) / av.time_base if is_alone else (self.stream.duration or 0) * tick
        if (shortfall := stated - origin - reached) > _END_SLACK_S:
            self.timeline.lose(shortfall)

    def _is_late_by_damage(self, first: av.Packet) -> bool:
        """Rather than because the file was cut from a longer one."""
        if self._format == "flac" and bytes(first)[4:5] == b"\0":  # frame 0, with the time of what follows the damage
            return True
        offset = end_of_headers(self.file)
        return offset is not None and len(self.stream.container.streams) == 1 and (first.pos or 0) > offset

    def _timed_by_bytes(self) -> Iterator[Timed[av.AudioFrame]]:
        clock, offset = ByteClock(self.stream.codec_context.bit_rate), 0
        for packet, frames in self._packets():
            data = bytes(packet)
            # FFmpeg drops some rubbish without a word, and its packets' positions do not show it.
            skipped = 0
            if self.file.at(offset, len(data)) != data:
                skipped = max(0, self.file.at(offset, _RESYNC_BYTES).find(data))
                if offset == 0 and skipped > _MPEG_HEADER_BYTES:
                    self.warn(f"its first {skipped} bytes are not audio, and times count from after them")
                if not self.file.at(offset, skipped).startswith(_MPEG_TAGS):
                    clock.lose(skipped)
            offset += skipped + len(data)
            if data.startswith(_MPEG_TAGS):
                continue
            # Other rubbish comes with the next frame, and the decoder skips zeros without complaint.
            if frames is None or (data and not data.startswith(b"\xff")):
                clock.lose(len(data))
                continue
            for frame in frames:
                duration = frame.samples / frame.sample_rate
                yield Timed(frame, clock.start_of(len(data), duration), duration)
        if clock.roughly_lost_s > _END_SLACK_S:
            self.timeline.lose(clock.roughly_lost_s)

    def _timed_by_count(self) -> Iterator[Timed[av.AudioFrame]]:
        """These formats' packets follow one another, and each states its duration."""
        now = reached = 0.0
        for packet, frames in self._packets():
            if frames is None:
                now += float((packet.duration or 0) * (self.stream.time_base or 0))
            for frame in frames or ():
                yield Timed(frame, now, duration := frame.samples / frame.sample_rate)
                reached = now = now + duration
        if now - reached > _END_SLACK_S:
            self.timeline.lose(now - reached)
