"""Captured calls by time, id or trouble. Their files' names say enough, so only those that are shown are opened."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import soundfile

from turncue.core.errors import TurncueError
from turncue.corpus.captures import SUFFIX, Capture, CaptureName, capture_in, open_flac
from turncue.corpus.notices import errors_about
from turncue.streaming.events import TROUBLES
from turncue_flows.core.threads import on_threads
from turncue_flows.serving.capture import PARTIAL_NAME
from turncue_flows.storage.places import Place
from turncue_flows.storage.workdir import Workdir


class CapturedFile(NamedTuple):
    """One connection. A call whose client reconnected has several."""

    place: Place
    name: CaptureName

    @classmethod
    def at(cls, path: Path) -> "CapturedFile":
        name = CaptureName.parse(path.name) or CaptureName(path.name, int(path.stat().st_mtime), "", None, "")
        return cls(Place.at(path.parent), name)

    @property
    def path(self) -> str:
        return self.place.path_of(self.name.text)

    @contextmanager
    def opened(self) -> Iterator[tuple[soundfile.SoundFile, Capture]]:
        with errors_about(self.path), self.place.open(self.name.text) as file, open_flac(file) as flac:
            if not (capture := capture_in(flac)):
                raise TurncueError("is not a captured call")
            yield flac, capture


class Query(NamedTuple):
    since: float = 0
    until: float = float("inf")
    call_key: str | None = None
    caller_key: str | None = None
    troubles: Sequence[str] = ()  # any one is enough

    def matches(self, name: CaptureName) -> bool:
        return (
            int(self.since) <= name.started < self.until
            and self.call_key in (None, name.call_key)
            and self.caller_key in (None, name.caller_key)
            and (not self.troubles or any(trouble[0] in name.trouble_letters for trouble in self.troubles))
        )


def capture_places(given: Sequence[str], workdir: Workdir) -> list[Place]:
    """Those that are given, or else every one that a server of this workdir has captured to."""
    places = [Place.at(location) for location in dict.fromkeys(given or workdir.capture_places())]
    for place in places:
        if given and place.is_local and not Path(place.location).is_dir():
            raise TurncueError(f"{place}: no such folder")
    return places


def captured_files(place: Place, *, with_partial: bool = False) -> list[CapturedFile]:
    """`with_partial` adds those that a server began to write and never named."""
    files, unnamed = [], []
    for text in place.names():
        if name := CaptureName.parse(text):
            files.append(CapturedFile(place, name))
        elif text.endswith(SUFFIX) or (with_partial and PARTIAL_NAME.fullmatch(text)):
            unnamed.append(text)
    return files + list(filter(None, on_threads(lambda text: _by_its_comment(place, text), unnamed)))


def _by_its_comment(place: Place, text: str) -> CapturedFile | None:
    with place.open(text) as file, suppress(TurncueError), open_flac(file) as flac:
        if (capture := capture_in(flac)) and capture.live:
            return CapturedFile(place, CaptureName.new(capture.live)._replace(text=text))
    return None


def find_calls(places: Iterable[Place], query: Query) -> list[list[CapturedFile]]:
    """The newest first. A call is whole even if only one of its connections matches."""
    files = [file for place in places for file in captured_files(place)]
    wanted = {file.name.call_key for file in files if query.matches(file.name)}
    by_call = defaultdict(list)
    for file in sorted((file for file in files if file.name.call_key in wanted), key=lambda file: file.name.started):
        by_call[file.name.call_key].append(file)
    return list(reversed(by_call.values()))


def started_at(file: CapturedFile) -> float:
    """More exactly than its name says, since a client may reconnect within the second."""
    with file.opened() as (_, capture):
        return capture.live.started if capture.live else file.name.started


def heading_of(file: CapturedFile, capture: Capture | None) -> dict[str, Any]:
    live = capture.live if capture else None
    started = datetime.fromtimestamp(live.started if live else file.name.started, UTC)
    return {
        "call_id": live.call_id if live else PurePosixPath(file.name.text).stem,
        "caller_id": live.caller_id if live else None,
        "started": started.isoformat(timespec="milliseconds"),
    }


def summary_of(files: Sequence[CapturedFile]) -> dict[str, Any]:
    """A file that cannot be read is a `problem` of its call, and no reason to list none."""
    summary, captures, ends_s = heading_of(files[0], None), list[Capture](), [0.0]
    for file in files:
        try:
            with file.opened() as (flac, capture):
                summary |= {} if captures else heading_of(file, capture)
                ends_s.append(flac.frames / flac.samplerate + (capture.live.offset if capture.live else 0))
                captures.append(capture)
        except (TurncueError, OSError) as error:
            summary["problem"] = str(error)
    lives = [capture.live for capture in captures if capture.live]
    turns = sum(event.get("type") == "turn_end" for live in lives for event in live.events)
    return summary | {
        "seconds": round(max(ends_s), 3),
        "turns": turns if lives else None,
        "troubles": [trouble for trouble in TROUBLES if any(trouble in live.troubles for live in lives)],
        "models": list(dict.fromkeys(capture.model for capture in captures)),
        "files": [file.path for file in files],
    }
