"""What a person can be asked about a labelled turn, and what their verdicts make of it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from turncue.core.clock import to_samples
from turncue.corpus.corrections import Correction, Kind, Verdict
from turncue.corpus.labelling.calls import AFTER_TURN_S, BEFORE_TURN_S, UNDECIDED
from turncue.corpus.schema import Label, Row, flac_audio, intervals
from turncue.corpus.splits import group_of

BY_REVIEW = "turncue review"
CHECKED = "turns have verdicts from people"  # printed after their count
_SHORTEST_PAUSE_S = 0.2  # as in evaluation, which scores none that is shorter
_SAME_MOMENT_S = 0.12  # another release may find the edge of the same speech a little elsewhere
_CUT_FROM_A_CALL = re.compile(r"(.*)@(\d+\.\d\d)", re.DOTALL)
_FLAC_MD5 = slice(26, 42)
_APART: dict[Verdict | None, Label] = {"backchannel": Label.BACKCHANNEL, "not_addressed": Label.NOT_ADDRESSED}


class Question(NamedTuple):
    """About a stretch of speech with no pause in it: what the pause after it is, or what it is over the agent."""

    kind: Kind
    spans: range

    def start(self, row: Row) -> float:
        return row.spans[self.spans[0]][0]

    def end(self, row: Row) -> float:
        return row.spans[self.spans[-1]][1]

    def labelled(self, row: Row) -> Verdict:
        """The answer that the row's label gives."""
        if self.kind == "overlap":
            is_backchannel = row.label is Label.BACKCHANNEL
            return "unsure" if row.label_how == UNDECIDED else "backchannel" if is_backchannel else "interrupt"
        if self.spans.stop < len(row.spans) or (row.label and row.label.is_unfinished):
            return "hold"
        return "unsure" if row.label is Label.HOLDS else "end"


def questions_about(row: Row) -> list[Question]:
    if not row.spans or row.label is Label.NOT_ADDRESSED:
        return []
    if row.label is Label.BACKCHANNEL:
        return [Question("overlap", range(len(row.spans)))]
    spans = row.spans
    resumes = [index for index in range(1, len(spans)) if spans[index][0] - spans[index - 1][1] >= _SHORTEST_PAUSE_S]
    stretches = list(map(range, [0, *resumes], [*resumes, len(spans)]))
    overlaps = [Question("overlap", stretches[0])] if row.begins_in_playback else []
    return overlaps + [Question("pause", stretch) for stretch in stretches]


def audio_md5(row: Row) -> str:
    """FLAC's header has that of the samples, which is the same whichever library encoded them."""
    audio = row.audio.bytes
    return audio[_FLAC_MD5].hex() if audio.startswith(b"fLaC") else hashlib.md5(audio).hexdigest()


def place_in_call(row: Row) -> tuple[str, float] | None:
    """For a turn that was cut from a call: the call's id, and when in it the turn's clip starts."""
    named = _CUT_FROM_A_CALL.fullmatch(row.id)
    return (named[1], float(named[2]) - row.spans[0][0]) if named and row.spans else None


def correction_of(row: Row, question: Question, verdict: Verdict, held_out: bool) -> Correction:
    time, place = question.end(row), place_in_call(row)
    return Correction(
        kind=question.kind,
        verdict=verdict,
        was=question.labelled(row),
        time=time,
        call_time=round(place[1] + time, 3) if place else None,
        audio_md5=audio_md5(row),
        held_out=held_out,
        at=datetime.now(UTC).isoformat(timespec="seconds"),
        **row.model_dump(include=set(Correction.model_fields) - {"label_by"}),
    )


class Corrections:
    """Finds a turn's verdicts by its audio, so files may be renamed or moved.

    A turn from a call is also found by the call's name and the time, so the call may be cut into other turns.
    """

    def __init__(self, corrections: Iterable[Correction] = ()) -> None:
        self.all: list[Correction] = []
        self._places: dict[object, list[int]] = defaultdict(list)
        for correction in corrections:
            self.add(correction)

    def add(self, correction: Correction) -> None:
        self._places[correction.audio_md5].append(len(self.all))
        if correction.call_time is not None:
            self._places[correction.source, correction.id.rpartition("@")[0]].append(len(self.all))
        self.all.append(correction)

    def of(self, row: Row) -> dict[Question, Correction]:
        """The latest on each question that has one."""
        times = {place: self.all[place].time for place in self._places.get(audio_md5(row), [])}
        if call := place_in_call(row):
            for place in self._places.get((row.source, call[0]), []):
                times.setdefault(place, (self.all[place].call_time or 0) - call[1])
        return {
            question: self.all[place]
            for question in (questions_about(row) if times else [])
            for place in sorted(times)
            if self.all[place].kind == question.kind and abs(times[place] - question.end(row)) <= _SAME_MOMENT_S
        }

    def verdicts(self, row: Row) -> dict[Question, Verdict]:
        return {question: one.verdict for question, one in self.of(row).items() if one.verdict != "unsure"}

    def decides(self, row: Row) -> bool:
        return bool(self.verdicts(row))

    def undecided(self, row: Row) -> list[Question]:
        """Nothing more is asked about speech that was found to be no part of a turn."""
        verdicts = self.verdicts(row)
        apart = [question.spans for question, verdict in verdicts.items() if verdict == "noise" or verdict in _APART]
        return [one for one in questions_about(row) if one not in verdicts and one.spans not in apart]

    def on_undecided_overlaps(self) -> "Corrections":
        """Those that can bring in a row which reading a call would leave out."""
        return Corrections(one for one in self.all if one.kind == "overlap" and one.was == "unsure")

    def held_out_groups(self) -> set[str]:
        """The speakers and recordings of the gate set, which stay in the test split."""
        return {group_of(one.model_dump()) for one in self.all if one.held_out}

    def identity(self) -> list[dict[str, object]]:
        """All that their effect on rows depends on."""
        return [one.model_dump(exclude={"at"}) for one in self.all]

    def applied(self, row: Row) -> list[Row]:
        """The row as people labelled it. It becomes several where they found that a turn ended inside it."""
        if not (verdicts := self.verdicts(row)):
            return [row]
        if any(one.held_out for one in self.of(row).values()):
            row = row.model_copy(update={"split": "test"})
        if not (parts := list(_parts(row, verdicts))):
            return [row.model_copy(update=_by_people(Label.NOISE) | {"speech": [], "teacher": None, "words": None})]
        checked = {question.spans[-1] for question in verdicts if question.kind == "pause"}
        teacher = row.teacher and [None if index in checked else score for index, score in enumerate(row.teacher)]
        row = row.model_copy(update={"teacher": teacher})
        return [_cut_out(row, spans).model_copy(update=labelled) for spans, labelled in parts]


def _by_people(label: Label) -> dict[str, object]:
    return {"label": label, "label_by": "people", "label_how": BY_REVIEW}


def _parts(row: Row, verdicts: Mapping[Question, Verdict]) -> Iterator[tuple[list[int], dict[str, object]]]:
    """The spans of each turn that the row really holds, and that turn's label."""
    turn: list[int] = []
    last_pause: Verdict | None = None
    in_part: dict[str, object] = {"label_how": f"{row.label_how or row.label_by}; in part by people, in {BY_REVIEW}"}
    for stretch in dict.fromkeys(question.spans for question in questions_about(row)):
        overlap, pause = (verdicts.get(Question(kind, stretch)) for kind in ("overlap", "pause"))
        if "noise" in (overlap, pause):
            continue
        if apart := _APART.get(overlap) or _APART.get(pause):
            if turn:
                yield turn, _by_people(Label.INCOMPLETE) if last_pause else in_part | {"label": Label.HOLDS}
            yield list(stretch), _by_people(apart)
            turn = []
            continue
        turn, last_pause = [*turn, *stretch], pause
        if row.label is Label.BACKCHANNEL:  # and a person heard a wish for the floor in it
            yield turn, _by_people(Label.RESPONSE)
            turn = []
        elif pause == "end":
            is_as_labelled = row.label is Label.RESPONSE and stretch.stop == len(row.spans)
            yield turn, _by_people(Label.RESPONSE if is_as_labelled else Label.COMPLETE)
            turn = []
    if turn:
        unfinished = Label.INTERRUPTION if row.label is Label.INTERRUPTION else Label.INCOMPLETE
        yield turn, _by_people(unfinished) if last_pause == "hold" else in_part


def _cut_out(row: Row, kept: list[int]) -> Row:
    """A row with only these spans, and none of the audio of those before and after them."""
    spans = row.spans
    if len(kept) == len(spans):
        return row
    onset, finish = spans[kept[0]][0], spans[kept[-1]][1]
    first = max(spans[kept[0] - 1][1], onset - BEFORE_TURN_S) if kept[0] else 0
    last = min(spans[kept[-1] + 1][0], finish + AFTER_TURN_S) if kept[-1] + 1 < len(spans) else row.duration

    def moved(time: float) -> float:
        return round(min(max(time, first), last) - first, 3)

    words = [
        word.model_copy(update={"start": moved(word.start), "end": moved(word.end)})
        for word in row.words or []
        if first <= (word.start + word.end) / 2 < last
    ]
    call, offset = place_in_call(row) or (row.id, 0)
    samples = row.samples()[to_samples(first) : to_samples(last)]
    playback = [(moved(one.start), moved(one.end)) for one in row.playback or []]
    return row.model_copy(
        update={
            "id": f"{call}@{offset + onset:.2f}" if kept[0] else row.id,
            "recording": row.recording or row.id,  # so that all the parts fall in one split
            "audio": flac_audio(samples),
            "duration": last - first,
            "speech": intervals((moved(spans[index][0]), moved(spans[index][1])) for index in kept),
            "playback": row.playback and intervals((start, end) for start, end in playback if start < end),
            "words": words or None,
            "text": " ".join(word.word for word in words) or None,
            "teacher": row.teacher and [row.teacher[index] for index in kept],
            "intent_time": moved(row.intent_time) if row.intent_time and onset <= row.intent_time <= finish else None,
        }
    )
