"""How likely each label is to be wrong, by what a model makes of the same audio."""

from collections.abc import Iterator, Sequence

import numpy as np

from turncue.core.clock import STEP_S, to_samples
from turncue.corpus.labelling.checking import Question, questions_about
from turncue.corpus.schema import Row
from turncue.evaluation.reports.report import MODEL
from turncue.evaluation.traces import Trace, trace
from turncue.streaming.detector import Detector
from turncue.streaming.events import Frame

_AFTER_AN_END_S = 0.8  # by when a model that thinks the turn is over has said so
_OVERLAP_HEARD_S = 2.0


def doubts(rows: Sequence[Row], detector: Detector) -> Iterator[dict[Question, float]]:
    """For each of the rows, which must have speech: from 0 to 1 for each question about it."""
    for row, heard in zip(rows, trace(rows, {MODEL: detector}), strict=True):
        found = {}
        for question in questions_about(row):
            is_pause, labelled = question.kind == "pause", question.labelled(row)
            chance = _p_end(row, question, heard) if is_pause else _p_interrupt(row, question, detector)
            if labelled == "unsure":
                # A missing label does less harm than a wrong one, and is missed most where the model is unsure too.
                found[question] = 0.5 - abs(chance - 0.5) / 2
            else:
                found[question] = 1 - chance if labelled in ("end", "interrupt") else chance
        yield found


def _p_end(row: Row, question: Question, heard: Trace) -> float:
    """Its highest in the pause. It rises with the silence, so long holds are doubted, as they should be."""
    start, following = question.end(row), row.spans[question.spans.stop :]
    stop = following[0][0] if following else start + _AFTER_AN_END_S
    chance = float(heard.p_end_at(MODEL, np.arange(start, stop, STEP_S / 2)).max())
    teacher = row.teacher[question.spans[-1]] if row.teacher else None
    return chance if teacher is None else (chance + teacher) / 2


def _p_interrupt(row: Row, question: Question, detector: Detector) -> float:
    heard_s = min(question.end(row), question.start(row) + _OVERLAP_HEARD_S) + _AFTER_AN_END_S
    with detector.stream(frames=True) as stream:
        stream.playback = True
        outputs = stream.push(row.samples()[: to_samples(heard_s)])
    return max((one.beliefs.p_interrupt for one in outputs if isinstance(one, Frame)), default=0)
