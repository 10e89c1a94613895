"""The many names that a manifest's columns go by."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from turncue.core.errors import TurncueError
from turncue.corpus.notices import first_few

_OTHER_NAMES = {
    "audio": "audio_filepath audio_path audio_file audio_filename file_name filename file file_path filepath path "
    "wav wav_path wav_file wav_filename clip",
    "id": "key",
    "text": "sentence transcript transcription txt spoken_text",
    "label": "labels turn_label",
    "is_complete": "endpoint_bool endpoint end_of_turn is_eot eot complete is_finished finished",
    "speaker": "speaker_id client_id speaker_name spk spk_id caller_id",
    "recording": "recording_id source_id call_id",
    "language": "lang locale language_code",
    "start": "offset start_time start_s",
    "end": "end_time end_s",
}
_PLAIN_NAMES = (
    "label_by label_how split source channel duration sample_rate words speech playback intent_time silence_spans "
    "pause_start pause_end"
)
_NAMES = {field: [field, *_OTHER_NAMES.get(field, "").split()] for field in (*_OTHER_NAMES, *_PLAIN_NAMES.split())}
# Values that give a column of labels away. Left unread, its rows would all be trained on as complete turns.
LABEL_WORDS = frozenset({"incomplete", "unfinished", "hold", "eot", "backchannel", "interruption", "not_addressed"})

Fields = dict[str, Any]


def normalised(name: str) -> str:
    """`Start Time (s)` and `startTime` are `start_time`."""
    bare = re.sub(r"\s*[(\[](s|sec|secs|seconds)[)\]]$", "", name.strip(), flags=re.IGNORECASE)
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z][a-zD])", "_", bare).lower()


@lru_cache(maxsize=64)
def _known(names: tuple[str, ...]) -> dict[str, str]:
    given = {normalised(name): name for name in names}
    found = {field: [given[alias] for alias in aliases if alias in given] for field, aliases in _NAMES.items()}
    return {field: columns[0] for field, columns in found.items() if columns}


def known_columns(names: Iterable[str]) -> Mapping[str, str]:
    """For each field that the columns supply, the column that supplies it. Earlier names win."""
    return _known(tuple(names))


def fields_of(row: Mapping[str, Any]) -> Fields:
    return {field: row[column] for field, column in known_columns(row).items()}


def unread_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The columns that supply no field. Refuses rows that seem to keep their labels in one."""
    unread: dict[str, None] = {}
    for row in rows:
        known = known_columns(row)
        for name in (name for name in row if name.strip() and name not in known.values()):
            unread[name] = None
            holds_a_label = isinstance(row[name], str) and row[name].strip().lower() in LABEL_WORDS
            if holds_a_label and not {"label", "is_complete", "silence_spans"} & known.keys():
                raise TurncueError(f"the column {name!r} holds labels, such as {row[name]!r}; call it label")
    # Turncue's own datasets have a teacher's scores, which each run makes afresh.
    return [name for name in unread if name != "teacher"]


def no_audio_column(names: Iterable[str]) -> str:
    found = first_few(map(repr, names), 8) or "none"
    return f"no header names an audio column (audio, path or file_name); it has {found}"
