"""Full-Duplex-Bench's scenarios as figures of a detector, beside two rules that know nothing of words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from turncue.audio.effects import with_silence_until
from turncue.audio.spans import within
from turncue.bundle.policy import Eagerness
from turncue.core.clock import STEP_SAMPLES, Span, to_samples
from turncue.corpus.labelling.vad import WINDOW, WINDOW_S, speech_scores
from turncue.evaluation.metrics import behaviour
from turncue.evaluation.metrics.intervals import Estimate, Figures, estimates, resampling_weights, with_unseen_cases
from turncue.evaluation.reports.report import MODEL, Report
from turncue.evaluation.scenarios import Case
from turncue.streaming.detector import Detector

VAD_RULE, BEST_RULE = "vad_half_second", "best_rule"
_GRACE_S, _TURN_WAIT_S = 1.0, 3.6
_CASES_AT_ONCE = 32
_SAME_SPEECH_S = 0.55  # a framework's VAD bridges shorter silences
_RULE_SECONDS, _RULE_LEVELS_DB = np.arange(0.1, 2.55, 0.1), (-np.inf, *range(-50, -15, 2))
_HALF_A_SECOND = (0.5, -np.inf)
_RESUMES = {
    "backchannel": "backchannels",
    **dict.fromkeys(("noise", "echo"), "noise_and_echo"),
    **dict.fromkeys(("background", "side_talk"), "background_and_side_talk"),
}

_Rule = tuple[float, float]  # stop the agent after this many seconds of speech, of at least this level


@dataclass(frozen=True)
class Outcome:
    kind: str
    span: Span
    slices: tuple[str, ...]
    times: list[float]  # of the model's interrupts, or with the agent silent of its turn ends
    speech_db: np.ndarray | None  # the level of each window in which Silero hears speech, and NaN elsewhere


def outcomes(cases: Iterable[Case], detector: Detector, eagerness: Eagerness = "medium") -> list[Outcome]:
    found, remaining = [], iter(cases)
    while batch := list(islice(remaining, _CASES_AT_ONCE)):
        streams, before, after = [detector.stream(eagerness=eagerness) for _ in batch], [], []
        for case in batch:
            last_s = case.span[0] + _TURN_WAIT_S if case.kind == "turn" else case.span[1] + _GRACE_S
            samples = with_silence_until(np.random.default_rng(0), case.samples, last_s)[: to_samples(last_s)]
            cut = len(samples) if case.playback_from is None else to_samples(case.playback_from)
            before.append(samples[:cut])
            after.append(samples[cut:])
        heard = detector.push_many(streams, before)
        for stream in streams:
            stream.playback = True
        for case, stream, early, late in zip(batch, streams, heard, detector.push_many(streams, after), strict=True):
            stream.abandon()
            wanted = "turn_end" if case.playback_from is None else "interrupt"
            levels = _speech_levels(case) if case.playback_from is not None else None
            times = [event.time for event in early + late if event.type == wanted]
            found.append(Outcome(case.kind, case.span, case.slices, times=times, speech_db=levels))
    return found


def _speech_levels(case: Case) -> np.ndarray:
    scores = speech_scores(samples := case.samples[: to_samples(case.span[1] + _GRACE_S) + STEP_SAMPLES])
    levels = 10 * np.log10(np.resize(samples, (len(scores), WINDOW)).var(axis=1) + 1e-10)
    playing = within((np.arange(len(scores)) + 0.5) * WINDOW_S, [(case.playback_from or 0, np.inf)])
    return np.where(playing & (scores > 0.5), levels, np.nan)


def _rule_times(speech_db: np.ndarray, seconds: float, level_db: float) -> list[float]:
    """When speech of at least this level has gone on for this long."""
    ends = (np.flatnonzero(speech_db >= level_db) + 1) * WINDOW_S
    starts = np.maximum.accumulate(np.where(np.diff(ends, prepend=-np.inf) > _SAME_SPEECH_S, ends - WINDOW_S, 0))
    return ends[ends - starts >= seconds - 1e-9][:1].tolist()


def _ratios(outcome: Outcome, times: Sequence[float]) -> dict[str, behaviour.Ratio]:
    (start, end), first = outcome.span, min(times, default=np.inf)
    if outcome.kind == "pause":
        return {"pause_taken": (any(start < time < end for time in times), 1)}
    if outcome.kind == "turn":
        waits = [time - start for time in times if time - start >= behaviour.EARLY_S][:1]
        return {"turn_taken": (bool(waits), 1), "turn_wait_s": (sum(waits), bool(waits))}
    if outcome.kind == "request":
        stops = start < first <= end + _GRACE_S
        return {"requests_interrupt": (stops, 1), "interrupt_after_s": (first - start if stops else 0, stops)}
    return {f"{_RESUMES[outcome.kind]}_leave_it_talking": (first > end + _GRACE_S, 1)}


def _by_rule(found: Sequence[Outcome], rule: _Rule) -> list[dict[str, behaviour.Ratio]]:
    return [{} if one.speech_db is None else _ratios(one, _rule_times(one.speech_db, *rule)) for one in found]


def _estimates(per_case: Sequence[dict[str, behaviour.Ratio]], weights: np.ndarray) -> dict[str, Estimate]:
    cases = behaviour.case_counts(per_case)
    figures = with_unseen_cases(behaviour.pooled(per_case, weights), cases, is_baseline=False)
    return estimates(_with_balanced_accuracy(figures), cases)


def _rule_accuracy(found: Sequence[Outcome], rule: _Rule) -> float:
    figures = behaviour.pooled(_by_rule(found, rule), np.ones((1, len(found))))
    return float(_with_balanced_accuracy(figures).get("balanced_accuracy", [np.nan])[0])


def _with_balanced_accuracy(figures: Figures) -> Figures:
    if "requests_interrupt" in figures and (resumes := [v for name, v in figures.items() if name.endswith("talking")]):
        # Stopping and talking on count alike, so that neither always nor never stopping scores above one half.
        figures["balanced_accuracy"] = (figures["requests_interrupt"] + np.mean(resumes, axis=0)) / 2
    return figures


def duplex_report(found: Sequence[Outcome]) -> Report:
    """The best rule is chosen on these very cases, which flatters it."""
    systems, rule = {MODEL: [_ratios(one, one.times) for one in found]}, None
    if any(one.speech_db is not None for one in found):
        systems[VAD_RULE] = _by_rule(found, _HALF_A_SECOND)
        if not np.isnan(_rule_accuracy(found, _HALF_A_SECOND)):
            rules = product(_RULE_SECONDS.round(1).tolist(), _RULE_LEVELS_DB)
            rule = max(rules, key=lambda tried: _rule_accuracy(found, tried))
            systems[BEST_RULE] = _by_rule(found, rule)
    slices = defaultdict(list, {"all": list(range(len(found)))})
    for index, one in enumerate(found):
        for name in (one.kind, *(f"{one.kind}, {name}" for name in one.slices)):
            slices[name].append(index)
    report: dict[str, Any] = {}
    for name, members in slices.items():
        weights = resampling_weights(len(members))
        scored = {system: _estimates([each[i] for i in members], weights) for system, each in systems.items()}
        report[name] = {"counts": {"cases": len(members)}, "systems": scored}
    if rule:
        report["all"]["best_rule"] = {"seconds": rule[0], "least_db": None if np.isinf(rule[1]) else rule[1]}
    return report
