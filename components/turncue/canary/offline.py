"""The offline gate: both models on the same clips, first a test set's and then those of the fixed sets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil, isnan
from pathlib import Path

import pyarrow.parquet as pq

from turncue.canary.config import CanaryConfig, Comparison, Tolerances
from turncue.core.errors import ModelFailure, TurncueError
from turncue.corpus.notices import BadRow, Notice
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row, read_rows
from turncue.evaluation.metrics.intervals import Scores, estimate
from turncue.evaluation.reports import balance
from turncue.evaluation.reports.report import counts, scores_by_slice
from turncue.evaluation.scoring import labelled_rows
from turncue.evaluation.traces import Trace, thinned, trace
from turncue.streaming.detector import Detector

CHALLENGER, CHAMPION = "challenger", "champion"
_ENOUGH = 20
_UNSEEN_CASES = 4  # two models that agree on n cases may still differ by this many in n
_LEAST_ROOM = 0.001
_MORE_IS_BETTER = ("turns_ended",)
# These must be shown to be within their tolerances. It is not enough that nothing shows otherwise.
_TO_PROVE = ("cutoffs", "mean_wait_s")
_PAUSES, _TURNS = "pauses inside turns", "finished turns"
_RESTS_ON = {
    "cutoffs": _PAUSES,
    "cutoffs_at_300ms": _PAUSES,
    "mean_wait_s": _TURNS,
    "turns_ended": _TURNS,
    "noise_accepted": "noises",
    "missed_interrupts": "turns of 1 s or more",
    "false_interrupts": "backchannels and noises",
}


def dataset_rows(shards: Sequence[Path], most: int) -> Iterator[Row]:
    total = sum(pq.read_metadata(shard).num_rows for shard in shards)
    return thinned((row for shard in shards for row in read_rows(shard)), min(1, most / max(1, total)))


def compare(
    bundles: Mapping[str, Path],
    rows: Iterable[Row],
    reference: Sequence[Path],
    config: CanaryConfig,
    data: DataConfig,
    gate_set: Sequence[Row] = (),
    forgotten: frozenset[str] = frozenset(),
) -> Comparison:
    """`data` says how to read the reference set. It and `gate_set` are scored if the test set lets the model go on."""
    detectors = {role: Detector.load(folder) for role, folder in bundles.items()}
    try:
        found = _on_the_test_set(_scored(rows, detectors, "the test set"), config)
        if gate_set and not (found.failures or found.shortages):
            overall = next(_scored(gate_set, detectors, "the gate set"))
            failures = [f"on the gate set {failure}" for failure in _reference_failures(overall, config.tolerances)]
            summary = {"clips": overall.counts["clips"], "worse_by": overall.worse_by}
            found = found.model_copy(update={"failures": failures, "gate_set": summary})
        if found.failures or found.shortages or not reference:
            return found
        notices: list[Notice] = []
        rows = labelled_rows(reference, data, None, notices.append, lambda *_: None, forgotten=forgotten)
        overall = next(_scored(rows, detectors, "the reference set"))
    except ModelFailure as error:
        return Comparison(failures=[f"a model fails: {error}"])
    failures = [f"on the reference set {failure}" for failure in _reference_failures(overall, config.tolerances)]
    bad_rows = sum(isinstance(notice, BadRow) for notice in notices)
    summary = {"clips": overall.counts["clips"], "bad_rows": bad_rows, "worse_by": overall.worse_by}
    return found.model_copy(update={"failures": failures, "reference": summary})


class _Slice:
    """Both models' figures on one slice of the clips."""

    def __init__(self, name: str, traces: Sequence[Trace], scores: Mapping[str, Scores]) -> None:
        self.name, self.old, self.new = name, scores[CHAMPION].figures, scores[CHALLENGER].figures
        self._scores = scores
        self.counts = counts([one.clip for one in traces])
        should_stop = [one.clip.should_stop_the_agent for one in traces]
        self.cases = {
            **dict.fromkeys(("cutoffs", "cutoffs_at_300ms"), self.counts["holds"]),
            **dict.fromkeys(("mean_wait_s", "turns_ended"), self.counts["ends"]),
            "noise_accepted": self.counts["noises"],
            "missed_interrupts": should_stop.count(True),
            "false_interrupts": should_stop.count(False),
        }
        known = [name for name in self.cases if name in self.old and name in self.new and not isnan(self.old[name][0])]
        self.lost = [name for name in known if isnan(self.new[name][0])]
        self.worse_by = {name: self._worse_by(name) for name in known if name not in self.lost}

    def _worse_by(self, figure: str) -> dict[str, float]:
        difference = self.new[figure] - self.old[figure]
        return estimate(-difference if figure in _MORE_IS_BETTER else difference)

    def is_beyond(self, figure: str, tolerance: float, least_cases: int = _ENOUGH) -> bool:
        """Whether the whole interval of the difference is beyond the tolerance."""
        if self.cases[figure] < least_cases or figure not in self.worse_by:
            return False
        return self.worse_by[figure]["low"] > tolerance

    def describe(self, figure: str) -> str:
        where = "" if self.name == "all" else f" where {self.name}"
        return f"{figure}{where} is {self.new[figure][0]:.3f}, against {self.old[figure][0]:.3f}"

    def verdict(self, slack: float = 0) -> str:
        return balance.weigh(self.new, self.old, self.counts, slack)

    def judgement(self) -> balance.Judgement:
        return balance.judge(self._scores[CHALLENGER], self._scores[CHAMPION], self.counts)

    def describe_balance(self) -> str:
        return ", and ".join(self.describe(figure) for figure in balance.WEIGHED if figure in self.worse_by)


def _scored(rows: Iterable[Row], detectors: dict[str, Detector], title: str) -> Iterator[_Slice]:
    """All clips first, and then each slice."""
    if not (traces := list(trace(rows, detectors, over_the_agent=True))):
        raise TurncueError(f"{title} has no rows to score")
    policies = {role: detector.manifest.thresholds["medium"] for role, detector in detectors.items()}
    for name, chosen, scores in scores_by_slice(traces, policies, candidate=CHALLENGER):
        yield _Slice(name, chosen, scores)


def _on_the_test_set(scored: Iterable[_Slice], config: CanaryConfig) -> Comparison:
    overall, *slices = scored
    least = {"cutoffs": config.min_pauses, "mean_wait_s": config.min_turns}
    wanted = {figure: cases for figure, cases in least.items() if overall.cases[figure] < cases}
    is_too_small, (verdict, more_turns, tie) = bool(wanted), overall.judgement()
    if "cutoffs" in wanted:
        wanted["cutoffs"] = max(config.min_pauses, ceil(_UNSEEN_CASES / max(config.tolerances.cutoffs, _LEAST_ROOM)))
    failures = []
    # A model has no wait only if it ends no turn, which `turns_ended` catches.
    if "cutoffs_at_300ms" in overall.lost and overall.cases["cutoffs_at_300ms"] >= _ENOUGH:
        failures.append("it cannot answer within 300 ms at any threshold")
    for figure, tolerance in config.tolerances:
        if not (worse_by := overall.worse_by.get(figure)):
            continue
        cases = overall.cases[figure]
        seems_worse = cases >= _ENOUGH and worse_by["value"] > tolerance
        is_beyond = overall.is_beyond(figure, tolerance, _ENOUGH if is_too_small else 1)
        if is_beyond or (seems_worse and worse_by["low"] > 0):
            failures.append(overall.describe(figure))
        elif seems_worse or (figure in _TO_PROVE and cases >= _ENOUGH and worse_by["high"] > tolerance):
            wanted[figure] = max(wanted.get(figure, 0), _cases_to_tell(worse_by, tolerance, cases))
        # One of many slices would often seem worse by chance.
        failures += [one.describe(figure) for one in slices if one.is_beyond(figure, tolerance)]
    # Whoever sets tolerances has said what loss they accept.
    if not failures and verdict == balance.WORSE and config.tolerances == Tolerances():
        failures.append(f"on balance, as {overall.describe_balance()}")
    # Of two figures that rest on the same cases, the one that wants more comes last, and stays.
    shortages = {
        _RESTS_ON[figure]: f"about {wanted[figure] - overall.cases[figure]} more {_RESTS_ON[figure]} "
        f"(it has {overall.cases[figure]})"
        for figure in sorted(wanted, key=wanted.__getitem__)
    }
    return Comparison(
        failures=failures,
        shortages=list(shortages.values()),
        verdict=verdict,
        more_turns=more_turns,
        tie=tie,
        clips=overall.counts["clips"],
        worse_by={one.name: one.worse_by for one in (overall, *slices)},
    )


def _cases_to_tell(worse_by: Mapping[str, float], tolerance: float, cases: int) -> int:
    """An interval narrows with the root of the cases. A difference that is near the tolerance may take more."""
    half_width = (worse_by["high"] - worse_by["low"]) / 2
    room = max(abs(tolerance - worse_by["value"]), tolerance / 2, _LEAST_ROOM)
    return ceil(cases * max(1.2, (half_width / room) ** 2))


def _reference_failures(overall: _Slice, tolerances: Tolerances) -> list[str]:
    """Only clear damage counts, since thresholds that suit a team's callers may trade cut-offs for wait here."""
    failures = [
        overall.describe(figure)
        for figure, tolerance in tolerances
        if figure not in _TO_PROVE and overall.is_beyond(figure, tolerance)
    ]
    if overall.verdict(tolerances.cutoffs) == balance.WORSE:
        failures.insert(0, overall.describe_balance())
    return failures
