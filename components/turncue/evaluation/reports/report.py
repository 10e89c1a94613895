"""Every figure for every detector, overall and by slice, with bootstrap intervals over clips."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from turncue.bundle.policy import Policy
from turncue.corpus.schema import Label
from turncue.evaluation.metrics import behaviour, eot
from turncue.evaluation.metrics.intervals import (
    Estimate,
    Figures,
    Scores,
    estimate,
    estimates,
    resampling_weights,
)
from turncue.evaluation.metrics.wording import is_time
from turncue.evaluation.reports.balance import WEIGHED, judge
from turncue.evaluation.traces import TRAILING_S, Clip, Ending, Trace
from turncue.pretrained.smart_turn import SCORE_POINT_S

MODEL, BEFORE, TIMER, SMART_TURN = "turncue", "before", "silence_timer", "smart_turn"
_TIMER_DELAY_S = 0.6
_MAX_SLICES_OF_A_KIND = 12
_COMPARED = ("cutoffs_at_300ms", "cutoffs_at_600ms")
_NOISY_BELOW_DB, _QUIET_FROM_DB = 20, 35

Report = dict[str, Any]


def build_report(traces: Sequence[Trace], policies: Mapping[str, Policy]) -> Report:
    """`policies` holds the settings of each traced model."""
    report: Report = {}
    for name, chosen, scores in scores_by_slice(traces, policies):
        systems = {system: estimates(own.figures, own.cases) for system, own in scores.items()}
        for baseline in scores.keys() & {SMART_TURN, BEFORE}:
            systems[baseline] |= _saved(scores[MODEL], scores[baseline])
        report[name] = {"counts": counts([trace.clip for trace in chosen]), "systems": systems}
        if name == "all":
            report[name] |= compared(scores, report[name]["counts"])
    return report


def report_of_endings(clips: Sequence[Clip], endings: Mapping[str, Sequence[Sequence[Ending]]]) -> Report:
    """From when each system ended turns in each clip, beside a timer that waits as long as the model does."""
    weights, scores = resampling_weights(len(clips)), dict[str, Scores]()

    def add(system: str, per_clip: list[dict[str, behaviour.Ratio]]) -> None:
        figures, cases = behaviour.pooled(per_clip, weights), behaviour.case_counts(per_clip)
        scores[system] = Scores.of(figures, cases, is_baseline=system != MODEL)

    for system, own in endings.items():
        add(system, list(map(behaviour.clip_ratios, clips, own)))
    add(TIMER, [_timer_ratios(clip, scores[MODEL].figures["mean_wait_s"][0]) for clip in clips])
    systems = {system: estimates(own.figures, own.cases) for system, own in scores.items()}
    return {"all": {"counts": counts(clips), "systems": systems} | compared(scores, counts(clips))}


def compared(scores: Mapping[str, Scores], found: Mapping[str, int]) -> Report:
    """The model against each other system. `found` is the counts of the clips."""
    ours, others = scores[MODEL], {system: own for system, own in scores.items() if system != MODEL}
    judged = {system: judge(ours, own, found) for system, own in others.items()}
    return {
        "verdicts": {system: one.verdict for system, one in judged.items()},
        "more_turns": {system: one.more_turns for system, one in judged.items()},
        "ties": {system: one.tie for system, one in judged.items()},
        "differences": {system: _differences(ours.figures, own.figures) for system, own in others.items()},
    }


def against(overall: Report) -> dict[str, Any]:
    """The same by system, with only the differences that a verdict weighs."""
    return {
        system: {
            "verdict": overall["verdicts"][system],
            "more_turns": overall["more_turns"][system],
            "tie": overall["ties"][system],
            "differences": {name: differences[name] for name in WEIGHED if name in differences},
        }
        for system, differences in overall["differences"].items()
    }


def scores_by_slice(
    traces: Sequence[Trace], policies: Mapping[str, Policy], candidate: str = MODEL
) -> Iterator[tuple[str, list[Trace], dict[str, Scores]]]:
    """Each slice, `all` first, with its traces and each system's scores.

    A paired difference must have `candidate` on one side, or its interval is too narrow on few cases.
    """
    systems = [*policies, TIMER, *([SMART_TURN] if traces[0].baseline_endings is not None else [])]
    ratios = {system: [_ratios(trace, system, policies) for trace in traces] for system in systems}
    for name, members in _slices([trace.clip for trace in traces]).items():
        chosen, weights, scores = [traces[index] for index in members], resampling_weights(len(members)), {}
        for system in systems:
            figures, cases = _scores(chosen, system, [ratios[system][index] for index in members], weights)
            scores[system] = Scores.of(figures, cases, is_baseline=system != candidate)
        yield name, chosen, scores


def _scores(
    traces: Sequence[Trace], system: str, per_clip: Sequence[dict[str, behaviour.Ratio]], weights: np.ndarray
) -> tuple[Figures, dict[str, int]]:
    figures, cases = behaviour.pooled(per_clip, weights), behaviour.case_counts(per_clip)
    if not (pauses := list(_pauses(traces, system))):
        return figures, cases
    best = eot.Curve.of(pauses, weights, timer=system == TIMER).figures()
    ends = sum(pause.is_end for pause in pauses)
    holds = len(pauses) - ends
    return best | figures, {name: min(holds, ends) if is_time(name) else holds for name in best} | cases


def _differences(ours: Figures, theirs: Figures) -> dict[str, Estimate]:
    return estimates({name: ours[name] - theirs[name] for name in ours if name in theirs}, cases={})


def _saved(ours: Scores, theirs: Scores) -> dict[str, Estimate]:
    """The share of a baseline's cut-offs that the model avoids."""
    saved = {}
    for name in _COMPARED:
        if name in theirs.figures and theirs.figures[name][0] > 0 and not np.isnan(ours.figures[name][0]):
            # Resamples in which the baseline has none are the model's worst, so they must not drop out as infinite.
            half_a_case = 0.5 / theirs.cases[name]
            saved[f"{name}_saved"] = estimate(1 - ours.figures[name] / np.maximum(theirs.figures[name], half_a_case))
    return saved


def pause_by_pause(traces: Sequence[Trace], policies: Mapping[str, Policy]) -> dict[str, int]:
    """How many pauses both of two models cut off, and how many only one did."""

    def cut_off(model: str) -> np.ndarray:
        each = (behaviour.holds_cut_off(one.clip, one.endings(model, policies[model])) for one in traces)
        return np.array([cut for own in each for cut in own], bool)

    first, second = cut_off(BEFORE), cut_off(MODEL)
    found = {"both": first & second, "only_first": first & ~second, "only_second": second & ~first}
    return {name: int(pauses.sum()) for name, pauses in found.items()}


def frontier(traces: Sequence[Trace], system: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Mean latencies in rising order, and the fewest cut-offs within each. None without both holds and ends."""
    pauses = list(_pauses(traces, system))
    if {pause.is_end for pause in pauses} != {True, False}:
        return None
    curve = eot.Curve.of(pauses, np.ones((1, len(traces))), timer=system == TIMER)
    order = np.argsort(curve.latency_s[0])
    return curve.latency_s[0, order], np.minimum.accumulate(curve.cutoffs[0, order])


def headline(report: Report) -> dict[str, Any]:
    """The overall figures without their intervals: the model's, and under its name each baseline's."""
    values = {
        system: {name: estimate["value"] for name, estimate in figures.items()}
        for system, figures in report["all"]["systems"].items()
    }
    return values.pop(MODEL) | values | {"counts": report["all"]["counts"]}


def _timer_ratios(clip: Clip, delay_s: float) -> dict[str, behaviour.Ratio]:
    return behaviour.clip_ratios(clip, behaviour.timer_endings(clip, delay_s)) if clip.spans else {}


def _ratios(trace: Trace, system: str, policies: Mapping[str, Policy]) -> dict[str, behaviour.Ratio]:
    clip = trace.clip
    if system == TIMER:
        return _timer_ratios(clip, _TIMER_DELAY_S)
    endings = trace.baseline_endings or [] if system == SMART_TURN else trace.endings(system, policies[system])
    ratios = behaviour.clip_ratios(clip, endings)
    if clip.label in (Label.COMPLETE, Label.RESPONSE) or clip.label.is_unfinished:
        asked_at = np.array(clip.end + SCORE_POINT_S)
        p_end = trace.baseline_scores[clip.end] if system == SMART_TURN else trace.p_end_at(system, asked_at)
        ratios["utterance_accuracy"] = (float((p_end > 0.5) == clip.label.is_finished_turn), 1)
    if system in trace.stops_the_agent and (should := clip.should_stop_the_agent) is not None:
        ratios["missed_interrupts" if should else "false_interrupts"] = (trace.stops_the_agent[system] != should, 1)
    return ratios


def _pauses(traces: Sequence[Trace], system: str) -> Iterator[eot.Pause]:
    for index, trace in enumerate(traces):
        clip = trace.clip
        pauses = [(start, resume - start, False) for start, resume in behaviour.scored_holds(clip)]
        if clip.label.is_finished_turn:
            pauses.append((clip.end, TRAILING_S, True))
        for start, length_s, is_end in pauses:
            if system == SMART_TURN:
                times, scores = np.array([SCORE_POINT_S]), np.array([trace.baseline_scores[start]])
            else:
                times = eot.scored_times(length_s)
                scores = times if system == TIMER else trace.p_end_at(system, start + times)
            yield eot.Pause(index, length_s, is_end, times, scores)


def _slices(clips: Sequence[Clip]) -> dict[str, list[int]]:
    kinds: dict[str, list[Any]] = {
        "source": [clip.source for clip in clips],
        "language": [clip.spans and (clip.language or "unknown") for clip in clips],
        "sample_rate": [clip.spans and clip.sample_rate for clip in clips],
        "noise": [clip.spans and _noisiness(clip) for clip in clips],
        "kind": [_kind(clip) for clip in clips],
    }
    slices = {"all": list(range(len(clips)))}
    for kind, values in kinds.items():
        common = Counter(filter(None, values)).most_common(_MAX_SLICES_OF_A_KIND)
        for value, _ in common if len(common) > 1 else []:
            slices[f"{kind}={value}"] = [index for index, other in enumerate(values) if other == value]
    return slices


def _noisiness(clip: Clip) -> str:
    return "loud" if clip.snr_db < _NOISY_BELOW_DB else "moderate" if clip.snr_db < _QUIET_FROM_DB else "quiet"


def _kind(clip: Clip) -> str:
    if not clip.spans:
        return "noise"
    return "short_answer" if clip.is_short else "longer_turn"


def counts(clips: Sequence[Clip]) -> dict[str, int]:
    return {
        "clips": len(clips),
        "holds": sum(len(behaviour.scored_holds(clip)) for clip in clips),
        "ends": sum(clip.label.is_finished_turn for clip in clips),
        "noises": sum(not clip.spans for clip in clips),
    }
