"""What `--data` may name for a tape recipe, cut into parts that can be read independently."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from turncue.core.errors import TurncueError
from turncue.corpus.notices import Tell, errors_about, tell_nobody
from turncue.corpus.readers import lhotse
from turncue.corpus.readers.batches import open_parquet
from turncue.corpus.readers.discovery import audio_among, source_in, tell_skipped, visible_files
from turncue.corpus.readers.manifests import read_text
from turncue.corpus.rules import DataConfig
from turncue.tape.data import transcripts
from turncue.tape.data.channels import sides_by_channel
from turncue.tape.data.dialogues import AGENT_NAMES, USER_NAMES, Call, Chat, Message

_CALLS_PER_PART, _RECORDED_CALLS_PER_PART, _CHATS_PER_PART = 200, 4, 1000
_SWITCHBOARD = re.compile(r"(.+)([AB])-ms98-a-word\.text", re.IGNORECASE)
_SIDE_OF_A_CALL = re.compile(r"(.+)[-_. ]([^-_. ]+)")
_TABLES = (".parquet", ".json", ".jsonl", ".ndjson")
_CHAT_COLUMNS = ("messages", "conversations")
_LAYOUTS = "messages, conversations, or else conversation, speaker, start, end and text"

Reader = Callable[[], Call | Chat]
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Part:
    source: str
    files: Sequence[Path]
    readers: Callable[[], Mapping[str, Reader]]  # by the dialogue's name
    audio: Mapping[str, Path]
    user_channel: int | None = None

    def read(self, reader: Reader) -> Call | Chat:
        dialogue = reader()
        if isinstance(dialogue, Chat) or dialogue.audio or not (path := self.audio.get(_key(dialogue.id))):
            return dialogue
        if self.user_channel is None:
            sides = sides_by_channel(dialogue, path)
        elif any(side.lower() in USER_NAMES + AGENT_NAMES for side in dialogue.sides):
            user, agent = dialogue.roles()
            sides = [agent, user] if self.user_channel else [user, agent]
        else:
            sides = sorted(dialogue.sides)
        return replace(dialogue, audio={side: (path, channel) for channel, side in enumerate(sides)})


def sample_dialogues() -> Path:
    return Path(__file__).parent / "sample"


def _key(name: str) -> str:
    """Switchboard's sw02005.sph is the audio of sw2005."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.lower())


def find_parts(paths: Sequence[Path], config: DataConfig | None = None, tell: Tell = tell_nobody) -> list[Part]:
    """Refuses at once any path that cannot be data. Audio is matched to a transcript by its name."""
    listed = {path: visible_files(path) if path.is_dir() else [path] for path in map(Path.absolute, paths)}
    audio = {_key(file.stem): file for found in listed.values() for file in audio_among(found)}
    parts: list[Part] = []
    for path, found in listed.items():
        if not path.exists():
            raise TurncueError(f"{path}: no such file or directory")
        made = list(_parts(path, found, _RECORDED_CALLS_PER_PART if audio else _CALLS_PER_PART))
        if not made and not any(file in audio.values() for file in found):
            raise TurncueError(f"{path}: holds no chats and no timed transcripts")
        for source, read, names, readers in made:
            heard = {key: audio[key] for key in map(_key, names) if key in audio}
            user_channel = config.user_channel_of(source) if config else None
            parts.append(Part(source, [*read, *heard.values()], readers, heard, user_channel))
    if not parts:
        raise TurncueError(f"{paths[0]}: a call's audio needs a timed transcript of the same name")
    used = {file for part in parts for file in part.files}
    for path, found in listed.items():
        skipped = [file for file in found if file not in used and not lhotse.kind_of(file)]
        tell_skipped(path if path.is_dir() else path.parent, skipped, "as neither a dialogue nor its audio", tell)
    return parts


_Found = tuple[str, Sequence[Path], Sequence[str], Callable[[], Mapping[str, Reader]]]


def _parts(path: Path, found: Sequence[Path], calls_per_part: int) -> Iterator[_Found]:
    side_files: dict[tuple[Any, str], dict[str, Path]] = defaultdict(dict)
    for file in found:
        with errors_about(file):
            if named := _SWITCHBOARD.fullmatch(file.name):
                side_files[transcripts.switchboard_call, named[1]][named[2].upper()] = file
            elif file.suffix.lower() == ".textgrid":
                is_whole = len(transcripts.speaker_tiers(file)) > 1
                name, side = (file.stem, "") if is_whole else _call_and_side(file)
                side_files[transcripts.textgrid_call, name][side] = file
            elif (kind := lhotse.kind_of(file)) in ("cuts", "supervisions"):
                yield from _lhotse_parts(file)
            elif not kind and file.suffix.lower() in _TABLES:
                yield from _table_parts(source_in(path, file), file, calls_per_part)
    for batch in _batched(list(side_files.items()), calls_per_part):
        if path.is_file():  # its other side lies beside it
            (_, name), sides = batch[0]
            sides |= _other_sides(path, name)
        readers = {name: partial(read, name, sides) for (read, name), sides in batch}
        read_files = [file for _, sides in batch for file in sides.values()]
        yield (path if path.is_dir() else path.parent).name, read_files, list(readers), readers.copy


def _call_and_side(file: Path) -> tuple[str, str]:
    if not (named := _SWITCHBOARD.fullmatch(file.name) or _SIDE_OF_A_CALL.fullmatch(file.stem)):
        raise TurncueError("has one speaker; give each a tier, or name the two files CALL_SPEAKER.TextGrid")
    return named[1], named[2]


def _other_sides(file: Path, name: str) -> dict[str, Path]:
    beside = (other for other in file.parent.iterdir() if other.suffix == file.suffix and other.name.startswith(name))
    named = ((_SWITCHBOARD.fullmatch(o.name) or _SIDE_OF_A_CALL.fullmatch(o.stem), o) for o in beside if o != file)
    return {match[2]: other for match, other in named if match and match[1] == name != file.stem}


def _batched(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[first : first + size] for first in range(0, len(items), size))


def _lhotse_parts(file: Path) -> Iterator[_Found]:
    calls = list(transcripts.lhotse_calls(file))
    audio = {
        one.id: [p for s in one.sources if s.type == "file" and (p := Path(s.source)).is_file()] for one, _ in calls
    }
    for batch in _batched(calls, _RECORDED_CALLS_PER_PART if any(audio.values()) else _CALLS_PER_PART):
        readers = {one.id: partial(transcripts.lhotse_call, one.id, one, segments) for one, segments in batch}
        read = [file, *(path.absolute() for name in readers for path in audio[name])]
        yield lhotse.source_of(file), read, list(readers), readers.copy


def _table_parts(source: str, file: Path, calls_per_part: int) -> Iterator[_Found]:
    if file.suffix.lower() == ".parquet":
        with open_parquet(file) as opened:
            columns = {name.strip().lower(): name for name in opened.schema_arrow.names}
        if column := columns.get("conversation") if "start" in columns else None:
            # Calls are large, so each part reads its own.
            for names in _batched(pq.read_table(file, columns=[column])[column].unique().to_pylist(), calls_per_part):
                yield source, [file], list(map(str, names)), partial(_parquet_calls, file, column, names)
            return
    rows = table_rows(file)
    if any(column in row for row in rows for column in _CHAT_COLUMNS):
        chats = [(f"{row.get('id') or file.stem}#{number}", row) for number, row in enumerate(rows, start=1)]
        for batch in _batched(chats, _CHATS_PER_PART):
            yield source, [file], [], {name: partial(chat_of, name, row) for name, row in batch}.copy
    elif rows and {"conversation", "start", "end"} <= rows[0].keys():
        for batch in _batched(list(_call_readers(rows).items()), calls_per_part):
            yield source, [file], list(dict(batch)), dict(batch).copy
    else:
        raise TurncueError(f"its rows must have {_LAYOUTS}")


def _lower(rows: Iterable[Row]) -> list[Row]:
    return [{str(name).strip().lower(): value for name, value in row.items()} for row in rows]


def _parquet_calls(file: Path, column: str, names: Sequence[Any]) -> dict[str, Reader]:
    return _call_readers(_lower(pq.read_table(file, filters=[(column, "in", names)]).to_pylist()))


def _call_readers(rows: Iterable[Row]) -> dict[str, Reader]:
    by_call = defaultdict(list)
    for row in rows:
        by_call[str(row.get("conversation")).strip()].append(row)
    return {name: partial(transcripts.table_call, name, own) for name, own in by_call.items()}


def table_rows(file: Path) -> list[Row]:
    """Of Parquet, of a JSON list, or of JSON objects one after another, as in JSON Lines."""
    if file.suffix.lower() == ".parquet":
        with open_parquet(file) as parquet:
            return _lower(parquet.read().to_pylist())
    text = read_text(file)
    rows, place, decoder, content = [], 0, json.JSONDecoder(), re.compile(r"\S")
    while start := content.search(text, place):
        try:
            value, place = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise TurncueError(f"line {error.lineno}: not JSON ({error.msg})") from None
        rows += value if isinstance(value, list) else [value]
    if not all(isinstance(row, dict) for row in rows):
        raise TurncueError("must hold JSON objects")
    return _lower(rows)


def chat_of(name: str, row: Row) -> Chat:
    """ShareGPT's layout, or `messages`. A system prompt is not part of what is said."""
    turns, messages = next((row[column] for column in _CHAT_COLUMNS if row.get(column)), None), []
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise TurncueError("has no list of messages")
    for turn in _lower(turns):
        role, text = str(turn.get("role") or turn.get("from")).strip().lower(), turn.get("content", turn.get("value"))
        if role in ("system", "developer"):
            continue
        if isinstance(text, list):
            text = " ".join(str(part.get("text", "")) for part in text if isinstance(part, dict))
        if role not in USER_NAMES + AGENT_NAMES:
            raise TurncueError(f"a message's role is {role!r}, not user or assistant")
        if not isinstance(text, str):
            raise TurncueError(f"a message from {role} has no text")
        messages.append(Message(role in USER_NAMES, text))
    return Chat(name, messages)
