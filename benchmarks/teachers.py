"""How well teachers tell ends from inner pauses: python benchmarks/teachers.py SPEECH_FOLDER CACHE_FOLDER

The first folder holds getgoing, phone_sentences and dictation as Parquet. Their dev rows give the regressions in
`turncue/corpus/labelling/teachers.py`, and their train rows the AUCs. Test rows are not read.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from scipy.optimize import minimize

from turncue.core.device import choose_here
from turncue.corpus.labelling.rows import LabelConfig, TeacherName, label
from turncue.corpus.labelling.score_cache import ScoreCache
from turncue.corpus.labelling.teachers import Pause, log_odds, open_teachers, pauses_of, probability
from turncue.corpus.schema import Label, Row
from turncue.evaluation.metrics.intervals import estimate, resampling_weights

_MAX_ROWS = {"getgoing": 2100, "phone_sentences": 300, "dictation": 100}  # of a split
_CHOICES: list[tuple[TeacherName, ...]] = [("smart-turn",), ("whisper",), ("smart-turn", "whisper")]
_EXACT_PAUSES = 256


class Case(NamedTuple):
    source: str
    speaker: str
    is_end: bool
    pause: Pause


def cases_in(folder: Path, source: str, split: str) -> list[Case]:
    columns = ["id", "audio", "duration", "speaker", "language"]
    rows = pq.read_table(folder / f"{source}.parquet", columns=columns, filters=[("split", "=", split)]).to_pylist()
    cases = []
    for given in Random(0).sample(rows, min(len(rows), _MAX_ROWS[source])):
        if isinstance(row := label(Row(**given, source=source, label=Label.COMPLETE), LabelConfig()), Row):
            last = len(row.spans) - 1
            cases += [Case(source, row.speaker or row.id, pause.span == last, pause) for pause in pauses_of(row)]
    return cases


def regression(cases: Sequence[Case], answers: np.ndarray) -> np.ndarray:
    """The weights and the bias. Each source's ends weigh as much as its inner pauses, so 0.5 means no opinion."""
    answered = ~np.isnan(answers).any(axis=1)
    sources = np.array([case.source for case in cases])[answered]
    ends = np.array([case.is_end for case in cases])[answered]
    weights = np.array([np.mean(ends[sources == source] != end) for source, end in zip(sources, ends, strict=True)])
    signed = np.column_stack([answers[answered], np.ones(len(ends))]) * np.where(ends, 1, -1)[:, None]
    return minimize(lambda fit: weights @ np.logaddexp(0, -signed @ fit), np.zeros(signed.shape[1])).x


def aucs(cases: Sequence[Case], scores: np.ndarray) -> np.ndarray:
    """In the cases, and then in resamples of their speakers. Ends are compared with pauses of their own source."""
    speakers, whose = np.unique([f"{case.source} {case.speaker}" for case in cases], return_inverse=True)
    counts, ends = resampling_weights(len(speakers))[:, whose], np.array([case.is_end for case in cases])
    sources = np.array([case.source for case in cases])
    pairs = sources[ends, None] == sources[~ends]
    wins = pairs * (np.sign(scores[ends, None] - scores[~ends]) + 1) / 2
    won, compared = ((counts[:, ends] @ table * counts[:, ~ends]).sum(axis=1) for table in (wins, pairs))
    return won / compared


def probabilities(answers: dict[TeacherName, list[float | None]], names: Sequence[TeacherName]) -> np.ndarray:
    """No answer counts as no opinion."""
    found = [probability({name: answers[name][index] for name in names}) for index in range(len(answers[names[0]]))]
    return np.nan_to_num(np.array(found, float), nan=0.5)


def shown(resampled: np.ndarray) -> str:
    return "{value:.3f} [{low:.3f}, {high:.3f}]".format(**estimate(resampled))


def main(folder: Path, scores: ScoreCache) -> None:
    teachers = open_teachers(LabelConfig(teacher=("smart-turn", "whisper")), choose_here())

    def ask(cases: Sequence[Case]) -> dict[TeacherName, list[float | None]]:
        return {name: log_odds(one, [case.pause for case in cases], scores) for name, one in teachers.items()}

    answers = ask(dev := [case for source in _MAX_ROWS for case in cases_in(folder, source, "dev")])
    for names in _CHOICES[1:]:
        fit = regression(dev, np.array([answers[name] for name in names], float).T)
        print(f"{' and '.join(names)}: weights {fit[:-1].round(2)}, bias {fit[-1]:.2f}, from {len(dev)} pauses")

    train = {source: cases_in(folder, source, "train") for source in _MAX_ROWS}
    everything = [case for cases in train.values() for case in cases]
    print("source | ends | inner | whisper has no answer | smart-turn | whisper | both | both - whisper")
    for source, cases in (train | {"all": everything}).items():
        answers, ends = ask(cases), sum(case.is_end for case in cases)
        found = [aucs(cases, probabilities(answers, names)) for names in _CHOICES]
        counts = ends, len(cases) - ends, answers["whisper"].count(None)
        print(source, *counts, *map(shown, [*found, found[2] - found[1]]), sep=" | ", flush=True)

    # Whole padding is slow, so this is a sample. It would hold too few of GetGoing's inner pauses, so all are added.
    drawn = set(Random(0).sample(range(len(everything)), _EXACT_PAUSES))
    scarce = {index for index, case in enumerate(everything) if case.source == "getgoing" and not case.is_end}
    some = [everything[index] for index in sorted(drawn | scarce)]
    whole = open_teachers(LabelConfig(teacher=("whisper",), padding_stride=1), choose_here())["whisper"]
    exact = probabilities({"whisper": log_odds(whole, [case.pause for case in some], scores)}, ["whisper"])
    thinned = probabilities(ask(some), ["whisper"])
    print(f"thinned padding against whole: correlation {np.corrcoef(thinned, exact)[0, 1]:.3f}")
    for source in [*train, "all"]:
        own = [index for index, case in enumerate(some) if source in (case.source, "all")]
        cases = [some[index] for index in own]
        change = aucs(cases, thinned[own]) - aucs(cases, exact[own])
        print(f"{source}: {len(own)} pauses, AUC changes by {shown(change)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), ScoreCache(Path(sys.argv[2])))
