"""What a task knows of its earlier attempts. Ray retries one whose worker died for ever, and does not tell it."""

import json
from pathlib import Path

from turncue.core.errors import TurncueError
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import write_json

DEATH = "a crash in native code, or too little memory"
_DEATHS_TO_BLAME = 2  # one may be chance, such as a node that was taken away
_MAX_UNEXPLAINED_DEATHS, _MAX_DEATHS = 4, 24


class Attempt:
    """Leaves a note that it has begun. The next attempt, on any node, takes a note that it finds for a death."""

    def __init__(self, note: Path, mirror: Mirror, shard: str) -> None:
        self._note, self._mirror = note, mirror
        note.parent.mkdir(parents=True, exist_ok=True)
        mirror.pull(note)
        # For each, the file that it was reading, if it said.
        self.deaths: list[str | None] = json.loads(note.read_text("utf-8")) if note.exists() else []
        if self.deaths.count(None) >= _MAX_UNEXPLAINED_DEATHS or len(self.deaths) >= _MAX_DEATHS:
            raise TurncueError(
                f"{self.deaths[-1] or shard}: its worker died {len(self.deaths)} times, from {DEATH}; "
                "fewer data_workers leave each more"
            )
        self._write(None)

    def may_read(self, file: str) -> bool:
        """Call it before reading a file. False if that is what earlier attempts died of."""
        if self.deaths.count(file) >= _DEATHS_TO_BLAME:
            return False
        self._write(file)
        return True

    def _write(self, file: str | None) -> None:
        write_json(self._note, [*self.deaths, file])
        self._mirror.push(self._note)
