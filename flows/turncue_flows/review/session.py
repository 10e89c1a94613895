"""One sitting: the cases that are still open, and each verdict as it is given."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from turncue import TurncueError
from turncue.corpus.corrections import VERDICTS, CorrectionFile, Verdict
from turncue.corpus.forgotten import COLUMNS, keys_of, marked_in
from turncue.corpus.labelling.checking import Corrections, audio_md5, correction_of
from turncue.corpus.notices import one_line
from turncue_flows.review.cases import Case
from turncue_flows.review.excerpts import Excerpt, excerpt_of


class Session:
    def __init__(self, cases: Sequence[Case], file: CorrectionFile, workdir: Path, user_channel: int | None) -> None:
        self.file, self._workdir, self._user_channel = file, workdir, user_channel
        self._corrections, self._saving = Corrections(file.read()), threading.Lock()
        self._given: dict[int, Verdict] = {}
        self.cases = [case for case in cases if self._is_open(case)]
        for case in cases:
            if self._corrections.of(case.row):
                self._update_gate_set(case)  # the file may have been edited since

    def progress(self, after: int = -1) -> dict[str, Any]:
        """`next` is the first open case after that one, or else before it."""
        numbers = [*range(after + 1, len(self.cases)), *range(after + 1)]
        return {
            "next": next((number for number in numbers if self._is_open(self.cases[number])), None),
            "cases": len(self.cases),
            "checked": len(self._given),
            "corrected": sum(self._corrects(number) for number in self._given),
            "gate_set": len(self.file.gate_files()),
            "file": one_line(str(self.file.path)),
        }

    def describe(self, number: int) -> dict[str, Any]:
        case, excerpt = self.cases[number], self.excerpt(number)
        return case.row.model_dump(include={"id", "source", "text", "label_by", "label_how"}) | {
            "number": number,
            "kind": case.question.kind,
            "labelled": case.question.labelled(case.row),
            "doubt": round(case.doubt, 2),
            "held_out": case.held_out,
            "verdict": self._given.get(number),
            **{name: getattr(excerpt, name) for name in ("start", "end", "speech", "playback")},
        }

    def excerpt(self, number: int) -> Excerpt:
        return excerpt_of(self._still_there(number), self._user_channel)

    def save(self, number: int, verdict: Verdict) -> dict[str, Any]:
        case = self._still_there(number)
        if verdict not in VERDICTS[case.question.kind]:
            raise TurncueError(f"{verdict} is no verdict on a {case.question.kind}")
        with self._saving:
            self.file.add(correction := correction_of(case.row, case.question, verdict, case.held_out))
            self._corrections.add(correction)
            self._given[number] = verdict
            self._update_gate_set(case)
            return self.progress(number) | {"corrects": self._corrects(number)}

    def _corrects(self, number: int) -> bool:
        case = self.cases[number]
        return self._given[number] not in ("unsure", case.question.labelled(case.row))

    def _is_open(self, case: Case) -> bool:
        """One that a person could not decide is not asked again."""
        was_asked = case.question in self._corrections.of(case.row)
        return not was_asked and case.question in self._corrections.undecided(case.row)

    def _update_gate_set(self, case: Case) -> None:
        """A turn belongs there only when people have answered every question about it."""
        if case.held_out:
            rows = [] if self._corrections.undecided(case.row) else self._corrections.applied(case.row)
            self.file.keep_in_gate_set(audio_md5(case.row), rows)

    def _still_there(self, number: int) -> Case:
        """A caller may be forgotten while the page is open, and must not come back through it."""
        case = self.cases[number]
        keys = keys_of(case.row.model_dump(include=set(COLUMNS)))
        if not case.origin.file.exists() or keys & marked_in(self._workdir):
            raise TurncueError("this recording has been deleted")
        return case
