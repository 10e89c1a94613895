"""Which questions to ask, and in what order."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from turncue import Detector, TurncueError
from turncue.corpus.labelling.checking import Corrections, Question, audio_md5
from turncue.corpus.readers.newest import Origin
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row
from turncue.corpus.splits import COLUMNS, assign_splits, group_of
from turncue.evaluation.doubt import doubts
from turncue_flows.core import console


class Case(NamedTuple):
    row: Row
    origin: Origin
    question: Question
    doubt: float
    held_out: bool  # its turn is for the gate set


def cases_of(turns: Sequence[tuple[Row, Origin]], detector: Detector, corrections: Corrections) -> list[Case]:
    """The most doubtful first. After every second one comes a held-out turn, with all its questions in a row."""
    turns = list({audio_md5(row): (row, origin) for row, origin in turns if row.spans}.values())
    rows = [row for row, _ in turns]
    for_training: list[Case] = []
    for_the_gate: list[list[Case]] = []
    with console.progress("listen", "turns") as advance:
        found = zip(turns, doubts(rows, detector), _held_out(rows, corrections), strict=True)
        for done, ((row, origin), own, held_out) in enumerate(found, 1):
            advance(done, len(rows))
            cases = [Case(row, origin, question, doubt, held_out) for question, doubt in own.items()]
            if not held_out:
                for_training += cases
            elif cases:
                for_the_gate.append(cases)
    for_training.sort(key=lambda case: -case.doubt)
    for_the_gate.sort(key=lambda cases: -max(case.doubt for case in cases))
    pairs = [for_training[first : first + 2] for first in range(0, len(for_training), 2)]
    return [case for pair, turn in zip_longest(pairs, for_the_gate, fillvalue=list[Case]()) for case in (*pair, *turn)]


def _held_out(rows: Sequence[Row], corrections: Corrections) -> Iterator[bool]:
    """Those that a run would put in its test split, so that models have not trained on them."""
    described, groups = [row.model_dump(include=set(COLUMNS)) for row in rows], corrections.held_out_groups()
    with suppress(TurncueError):  # too few speakers to split
        groups |= {group for group, split in assign_splits(described, DataConfig()).items() if split == "test"}
    return (group_of(row) in groups for row in described)
