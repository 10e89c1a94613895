"""Finds the rows of those who are to be forgotten, reading no audio."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from turncue.corpus.forgotten import COLUMNS, keys_of
from turncue_flows.core.threads import on_threads
from turncue_flows.storage.places import Place


class Step(NamedTuple):
    """One line of a plan. Doing it twice, or after it was half done, is safe."""

    what: str
    do: Callable[[], object]


class FoundRow(NamedTuple):
    id: str
    source: str
    recording: str | None


@dataclass
class Subjects:
    keys: frozenset[str]
    rows: set[FoundRow] = field(default_factory=set)  # all that `places_in` has found
    _answers: dict[tuple[str | None, str | None], bool] = field(default_factory=dict)

    def own(self, row: Mapping[str, Any]) -> bool:
        """A call has many rows, and is in many datasets, so each is judged once."""
        whose = (row.get("recording") or row.get("id"), row.get("speaker"))
        if whose not in self._answers:
            self._answers[whose] = bool(self.keys & keys_of(row))
        return self._answers[whose]

    def places_in(self, file: BinaryIO) -> list[int] | None:
        """The numbers of their rows in a Parquet file. None if it is not one, or not whole."""
        try:
            parquet = pq.ParquetFile(file)
            names = [one.name for one in parquet.schema_arrow if one.type == pa.string()]
            table = parquet.read([name for name in (*COLUMNS, "source") if name in names], use_threads=False)
        except pa.ArrowInvalid:
            return None
        found = {place: row for place, row in enumerate(table.to_pylist()) if self.own(row)}
        self.rows.update(FoundRow(*map(row.get, FoundRow._fields)) for row in found.values())
        return list(found)

    def holding_them(self, place: Place, names: Sequence[str]) -> list[str]:
        """Of Parquet files that turncue wrote. One that a crash left half written may hold anyone."""

        def may_hold_them(name: str) -> bool:
            with place.open(name) as file:
                return self.places_in(file) != []

        return list(compress(names, on_threads(may_hold_them, names)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
