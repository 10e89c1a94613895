"""People's verdicts on pauses and overlaps, and the plain file that keeps them."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import Field, model_validator

from turncue.core.config import Config
from turncue.core.errors import TurncueError
from turncue.core.formats import read_record
from turncue.corpus.schema import Row, write_rows

FORMAT_VERSION = 1

Kind = Literal["pause", "overlap"]
Verdict = Literal["end", "hold", "backchannel", "interrupt", "not_addressed", "noise", "unsure"]
VERDICTS: dict[Kind, tuple[Verdict, ...]] = {
    "pause": ("end", "hold", "not_addressed", "noise", "unsure"),
    "overlap": ("backchannel", "interrupt", "not_addressed", "noise", "unsure"),
}


class Correction(Config, extra="ignore"):
    """One verdict. It holds no audio and no words."""

    format_version: int = FORMAT_VERSION
    kind: Kind
    verdict: Verdict
    was: Verdict = Field("unsure", description="What the label said.")
    id: str
    time: float = Field(ge=0, description="When the speech in question ends, from the start of the turn's clip.")
    audio_md5: str = Field(pattern="^[0-9a-f]{32}$", description="Of that clip's samples.")
    call_time: float | None = Field(None, description="The same moment in the call that the turn was cut from.")
    source: str
    recording: str | None = None
    speaker: str | None = None
    held_out: bool = Field(False, description="Its turn is for the gate set, so no run trains on its speaker.")
    label_by: Literal["people"] = "people"
    at: str | None = Field(None, description="When it was given.")

    @model_validator(mode="after")
    def _answers_its_question(self) -> Self:
        if self.verdict not in VERDICTS[self.kind]:
            raise ValueError(f"the verdict on a {self.kind} is one of {', '.join(VERDICTS[self.kind])}")
        return self


class CorrectionFile:
    """JSON lines, of which the last on a question counts. The folder `gate_set` beside it has a file for each turn."""

    def __init__(self, path: Path) -> None:
        self.path, self.gate_set = path, path.with_name(f"{path.stem}-gate-set")

    def read(self) -> list[Correction]:
        return [correction for _, correction in self._lines()]

    def add(self, correction: Correction) -> None:
        """It is on the disk when this returns."""
        with self._lock(), self.path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            unfinished_line = b"" if file.read() in (b"", b"\n") else b"\n"
            file.write(unfinished_line + correction.model_dump_json(exclude_none=True).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def remove(self, is_unwanted: Callable[[Correction], bool]) -> int:
        """Removes those corrections, and their turns from the gate set. Returns how many there were."""
        if not self.path.exists():
            return 0
        with self._lock():
            lines = self._lines()
            if unwanted := [correction for _, correction in lines if is_unwanted(correction)]:
                # The audio goes first, since only these lines say whose it is.
                for correction in unwanted:
                    self._gate_file(correction.audio_md5).unlink(missing_ok=True)
                partial = self._partial()
                partial.write_text("".join(f"{line}\n" for line, one in lines if not is_unwanted(one)), "utf-8")
                shutil.copymode(self.path, partial)
                partial.replace(self.path)
        return len(unwanted)

    def keep_in_gate_set(self, audio_md5: str, rows: Sequence[Row]) -> None:
        """`rows` are what the verdicts made of one turn. With none, the turn is taken out."""
        with self._lock():
            if not rows:
                self._gate_file(audio_md5).unlink(missing_ok=True)
                return
            self.gate_set.mkdir(0o700, exist_ok=True)
            write_rows(rows, partial := self.gate_set / ".partial")
            partial.replace(self._gate_file(audio_md5))

    def gate_files(self) -> list[Path]:
        return sorted(self.gate_set.glob("*.parquet"))

    def _gate_file(self, audio_md5: str) -> Path:
        return self.gate_set / f"{audio_md5}.parquet"

    def _partial(self) -> Path:
        return self.path.with_name(f".{self.path.name}.partial")

    def _lock(self) -> FileLock:
        return FileLock(self.path.with_name(f".{self.path.name}.lock"))

    def _lines(self) -> list[tuple[str, Correction]]:
        try:
            lines = self.path.read_text("utf-8-sig").split("\n") if self.path.exists() else []
        except UnicodeDecodeError:
            raise TurncueError(f"{self.path}: not UTF-8 text") from None
        return [
            (line, read_record(Correction, line, f"{self.path} line {number}"))
            for number, line in enumerate(lines, 1)
            if line.strip()
        ]
