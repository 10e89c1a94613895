"""Every figure for every detector, overall and by slice, with bootstrap intervals over clips."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from turncue.corpus.schema import Label
from turncue.evaluation import behaviour, eot
from turncue.evaluation.traces import TRAILING_S, Clip, Trace
from turncue.streaming.policy import Policy

MODEL, BEFORE, TIMER, PEER = "turncue", "before", "silence_timer", "smart_turn"
ENOUGH_HOLDS = 20  # to decide anything by the share that is cut off
_RESAMPLES = 300
_TIMER_DELAY_S = 0.6
_MAX_SLICES_OF_A_KIND = 12
_COMPARED = ("cutoffs_at_300ms", "cutoffs_at_600ms")
_NOISY_BELOW_DB, _QUIET_FROM_DB = 20, 35

Report = dict[str, Any]


def build_report(traces: Sequence[Trace], policies: Mapping[str, Policy]) -> Report:
    """`policies` holds the default settings of each traced model."""
    report = {}
    for name, chosen, figures in figures_by_slice(traces, policies):
        for other, cutoffs in product(figures.keys() & {PEER, BEFORE}, _COMPARED):
            if figures[other].get(cutoffs, [0])[0] > 0 and cutoffs in figures[MODEL]:
                with np.errstate(divide="ignore", invalid="ignore"):
                    figures[other][f"{cutoffs}_saved"] = 1 - figures[MODEL][cutoffs] / figures[other][cutoffs]
        systems = {
            system: {key: estimate(values) for key, values in found.items() if not np.isnan(values[0])}
            for system, found in figures.items()
        }
        report[name] = {"counts": counts([trace.clip for trace in chosen]), "systems": systems}
    return report


def figures_by_slice(
    traces: Sequence[Trace], policies: Mapping[str, Policy]
) -> Iterator[tuple[str, list[Trace], dict[str, dict[str, np.ndarray]]]]:
    """Each slice, `all` first, with its traces and by system each figure: on the data, and then on each resample."""
    systems = [*policies, TIMER, *([PEER] if traces[0].peer_endings is not None else [])]
    ratios = {system: [_ratios(trace, system, policies) for trace in traces] for system in systems}
    for name, members in _slices([trace.clip for trace in traces]).items():
        chosen = [traces[index] for index in members]
        yield name, chosen, _resampled(chosen, {system: [each[i] for i in members] for system, each in ratios.items()})


def resampling_weights(count: int) -> np.ndarray:
    """How often each item counts: in the data itself, and then in each bootstrap resample."""
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return np.vstack([np.ones(count), draws])


def _resampled(
    traces: Sequence[Trace], ratios: Mapping[str, list[dict[str, behaviour.Ratio]]]
) -> dict[str, dict[str, np.ndarray]]:
    weights, figures = resampling_weights(len(traces)), {}
    for system, per_clip in ratios.items():
        figures[system] = behaviour.pooled(per_clip, weights)
        if pauses := list(_pauses(traces, system)):
            figures[system] = eot.Curve.of(pauses, weights, timer=system == TIMER).figures() | figures[system]
    return figures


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


def _ratios(trace: Trace, system: str, policies: Mapping[str, Policy]) -> dict[str, behaviour.Ratio]:
    clip = trace.clip
    if system == TIMER:
        return behaviour.clip_ratios(clip, behaviour.timer_endings(clip, _TIMER_DELAY_S)) if clip.spans else {}
    endings = trace.peer_endings or [] if system == PEER else trace.endings(system, policies[system])
    ratios = behaviour.clip_ratios(clip, endings)
    if clip.label in (Label.COMPLETE, Label.RESPONSE) or clip.label.is_unfinished:
        p_end = trace.peer_scores[clip.end] if system == PEER else trace.p_end_at(system, np.array(clip.end + 0.2))
        ratios["utterance_accuracy"] = (float((p_end > 0.5) == clip.label.is_finished_turn), 1)
    if system in trace.stops_the_agent and (should := clip.should_stop_the_agent) is not None:
        ratios["missed_interrupts" if should else "false_interrupts"] = (trace.stops_the_agent[system] != should, 1)
    return ratios


def _pauses(traces: Sequence[Trace], system: str) -> Iterator[eot.Pause]:
    for index, trace in enumerate(traces):
        clip = trace.clip
        if clip.label is Label.NOT_ADDRESSED:
            continue
        pauses = [(start, resume - start, False) for start, resume in clip.holds if eot.is_counted(resume - start)]
        for start, length_s, is_end in pauses + [(clip.end, TRAILING_S, True)] * clip.label.is_finished_turn:
            times = np.array([0.2]) if system == PEER else eot.scored_times(length_s)
            if system == PEER:
                scores = np.array([trace.peer_scores[start]])
            else:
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
        "holds": sum(eot.is_counted(resume - start) for clip in clips for start, resume in clip.holds),
        "ends": sum(clip.label.is_finished_turn for clip in clips),
        "noises": sum(not clip.spans for clip in clips),
    }


def estimate(resampled: np.ndarray) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        low, high = np.nan_to_num(
            np.nanpercentile(np.where(np.isfinite(resampled), resampled, np.nan)[1:], [2.5, 97.5]), nan=resampled[0]
        )
    return {"value": round(float(resampled[0]), 4), "low": round(float(low), 4), "high": round(float(high), 4)}
