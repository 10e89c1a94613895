"""Dialogues into stored tapes: Parquet, with one row for each."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from turncue.core.errors import TurncueError, describe
from turncue.core.formats import refuse_if_newer
from turncue.corpus.notices import BadRow
from turncue.llm.judge import Judge
from turncue.tape.config import CallConfig, Perception, SpeechConfig
from turncue.tape.data.calls import call_tape
from turncue.tape.data.chats import chat_tapes
from turncue.tape.data.dialogues import Chat
from turncue.tape.data.punctuator import Punctuator
from turncue.tape.data.sources import Part
from turncue.tape.format.entries import Entry, Kind, Tape

FORMAT_VERSION = 1
_VERSION_KEY = b"turncue.tape_version"

Origin = Literal["call", "chat"]


class StoredTape(NamedTuple):
    id: str
    source: str
    origin: Origin
    entries: Tape

    @property
    def group(self) -> str:
        """What decides its split. A chat has no lasting name, and two copies of one must stay together."""
        return self.id if self.origin == "call" else hashlib.sha256(json.dumps(self.entries).encode()).hexdigest()


@dataclass
class Made:
    tapes: list[StoredTape] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)
    filtered: Counter[str] = field(default_factory=Counter)  # chats, by the reason
    tally: Counter[str] = field(default_factory=Counter)  # calls with audio, by the user's channel


def make_tapes(
    part: Part,
    config: CallConfig,
    speech: SpeechConfig,
    rewriter: Judge | None = None,
    *,
    perception: Perception = "pause",
    punctuator: Punctuator | None = None,
) -> Made:
    """A chat's tape is the same in either `perception`, so that it keeps its split. It is cut into words later."""
    made, chats = Made(), []
    for name, reader in part.readers().items():
        try:
            if isinstance(dialogue := part.read(reader), Chat):
                chats.append(dialogue)
            else:
                _, entries = call_tape(dialogue, config, speech, perception, punctuator)
                made.tapes.append(StoredTape(name, part.source, "call", entries))
                if heard := dialogue.audio.get(dialogue.roles()[0]):
                    made.tally[f"calls have the user on channel {heard[1]}"] += 1
        except (TurncueError, UnicodeDecodeError, ValidationError) as error:
            cause = describe(error) if isinstance(error, ValidationError) else str(error)
            made.bad.append(BadRow(f"{part.source} {name}", cause))
    for chat, tape in zip(chats, chat_tapes(chats, rewriter), strict=True):
        if isinstance(tape, str):
            made.filtered[tape] += 1
        else:
            made.tapes.append(StoredTape(chat.id, part.source, "chat", tape))
    return made


def write_tapes(tapes: Iterable[StoredTape], path: Path) -> None:
    columns = dict.fromkeys(("id", "source", "origin", "group", "split"), pa.string())
    columns |= {"kinds": pa.list_(pa.int8()), "texts": pa.list_(pa.string())}
    rows = [
        tape._asdict()
        | {"group": tape.group, "kinds": [e.kind for e in tape.entries], "texts": [e.text for e in tape.entries]}
        for tape in tapes
    ]
    schema = pa.schema(columns, metadata={_VERSION_KEY: str(FORMAT_VERSION)})
    pq.write_table(pa.Table.from_pylist(rows, schema), path)


def read_tapes(path: Path) -> Iterator[StoredTape]:
    kinds = list(Kind)
    with pq.ParquetFile(path) as file:
        refuse_if_newer(str(path), int(file.schema_arrow.metadata[_VERSION_KEY]), FORMAT_VERSION)
        for batch in file.iter_batches(64):
            for row in batch.to_pylist():
                entries = [Entry(kinds[kind], text) for kind, text in zip(row["kinds"], row["texts"], strict=True)]
                yield StoredTape(row["id"], row["source"], row["origin"], entries)
