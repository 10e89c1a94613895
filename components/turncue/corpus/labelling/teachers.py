"""Pretrained models' opinions of each pause: how likely is it that the turn ended there?"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit

from turncue.audio.effects import with_silence_until
from turncue.core.clock import Samples, to_samples
from turncue.core.device import Device
from turncue.corpus.labelling.rows import LabelConfig, TeacherName
from turncue.corpus.labelling.score_cache import ScoreCache
from turncue.corpus.schema import Row

# A teacher that hears only a word or two knows less than the label does.
_MIN_CONTEXT_S = 0.8
_BATCH = 32

# A logistic regression on the log odds of the teachers that answered: their weights, and its bias.
# benchmarks/teachers.py fits them. Being fixed, they make no score depend on the other rows.
_REGRESSIONS: list[tuple[dict[TeacherName, float], float]] = [
    ({"smart-turn": 1}, 0),
    ({"whisper": 0.54}, -1.97),
    ({"smart-turn": 0.15, "whisper": 0.44}, -1.71),
]


class Teacher(Protocol):
    identity: str  # changes whenever its scores would
    context_s: int  # how much it hears

    def knows(self, language: str | None) -> bool: ...

    def __call__(self, clips: Sequence[Samples], languages: Sequence[str | None]) -> list[float | None]:
        """For each clip, the log odds that it ends a turn, or None if there is no telling."""


class Pause(NamedTuple):
    span: int  # the one that it follows
    heard: Samples  # the turn so far, and the start of the pause
    language: str | None


def open_teachers(config: LabelConfig, device: Device) -> dict[TeacherName, Teacher]:
    return {
        name: _whisper(config.whisper, device, config.padding_stride) if name == "whisper" else _smart_turn()
        for name in config.teacher
    }


def check_teachers(config: LabelConfig) -> None:
    """Refuses a model that cannot be had, without the cost of loading it."""
    if "smart-turn" in config.teacher:
        from turncue.pretrained.smart_turn import model_file

        model_file()
    if "whisper" in config.teacher:
        from turncue.pretrained.whisper_teacher import generation_settings

        generation_settings(config.whisper)


@cache
def _smart_turn() -> Teacher:
    from turncue.pretrained.smart_turn import SmartTurnTeacher

    return SmartTurnTeacher()


@cache
def _whisper(name: str, device: Device, padding_stride: int) -> Teacher:
    from turncue.pretrained.whisper_teacher import WhisperTeacher

    return WhisperTeacher(name, device, padding_stride)


def with_teacher_scores(rows: Sequence[Row], teachers: Mapping[TeacherName, Teacher], scores: ScoreCache) -> list[Row]:
    """The same labelled rows, with `teacher` filled in. Many rows at once make for fuller batches."""
    pauses = [(place, pause) for place, row in enumerate(rows) for pause in pauses_of(row)]
    answers = {name: log_odds(one, [pause for _, pause in pauses], scores) for name, one in teachers.items()}
    found: list[list[float | None]] = [[None] * len(row.spans) for row in rows]
    for index, (place, pause) in enumerate(pauses):
        found[place][pause.span] = probability({name: own[index] for name, own in answers.items()})
    return [row.model_copy(update={"teacher": own}) if own else row for row, own in zip(rows, found, strict=True)]


def pauses_of(row: Row) -> list[Pause]:
    """Those that teachers are asked about. The silence after the last span is one too."""
    from turncue.pretrained.smart_turn import LEAD_S, SCORE_POINT_S

    if not (spans := row.spans):
        return []
    onset, language = spans[0][0], row.language.split("-")[0].lower() if row.language else None
    samples = with_silence_until(np.random.default_rng(0), row.samples(), spans[-1][1] + SCORE_POINT_S)
    resumes = [start for start, _ in spans[1:]] + [np.inf]
    return [
        Pause(index, samples[to_samples(max(0, onset - LEAD_S)) : to_samples(end + SCORE_POINT_S)], language)
        for index, ((_, end), resume) in enumerate(zip(spans, resumes, strict=True))
        if resume - end >= SCORE_POINT_S and end - onset >= _MIN_CONTEXT_S
    ]


def log_odds(teacher: Teacher, pauses: Sequence[Pause], scores: ScoreCache) -> list[float | None]:
    """Asks only about what the cache lacks, and keeps each batch's answers at once."""
    pauses = [pause._replace(heard=pause.heard[-to_samples(teacher.context_s) :]) for pause in pauses]
    keys = list(map(_key, pauses))
    asked = {key: pause for key, pause in zip(keys, pauses, strict=True) if teacher.knows(pause.language)}
    known = scores.find(teacher.identity, asked) if asked else {}
    # Clips of one length waste the least of a batch.
    missing = sorted(asked.keys() - known.keys(), key=lambda key: (len(asked[key].heard), key))
    for first in range(0, len(missing), _BATCH):
        batch = missing[first : first + _BATCH]
        answers = teacher([asked[key].heard for key in batch], [asked[key].language for key in batch])
        scores.add(teacher.identity, new := dict(zip(batch, answers, strict=True)))
        known |= new
    return [known.get(key) for key in keys]


def _key(pause: Pause) -> str:
    return hashlib.sha256(f"{pause.language}:".encode() + pause.heard.tobytes()).hexdigest()[:24]


def probability(answers: Mapping[TeacherName, float | None]) -> float | None:
    """From each teacher's log odds. One that had no answer is left out."""
    given = {name: answer for name, answer in answers.items() if answer is not None}
    if not given:
        return None
    weights, bias = next(regression for regression in _REGRESSIONS if regression[0].keys() == given.keys())
    return round(float(expit(bias + sum(weight * given[name] for name, weight in weights.items()))), 3)
