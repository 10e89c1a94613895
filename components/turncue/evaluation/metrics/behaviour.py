"""How a detector behaves with its settings fixed: the figures of the TurnFSM paper, and what a caller would notice."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from turncue.core.clock import Span
from turncue.corpus.schema import Label
from turncue.evaluation.metrics.eot import is_counted
from turncue.evaluation.traces import Clip, Ending

EARLY_S, TIMEOUT_S = -0.1, 2.0
_UNFINISHED_HOLD_S = 2.0  # an unfinished clip does not say when its speaker would have gone on

Ratio = tuple[float, float]  # one clip's part of a numerator, and of its denominator


def scored_holds(clip: Clip) -> list[Span]:
    """The pauses in which a detector should wait, including the one that an unfinished clip ends in."""
    if not clip.spans or clip.label is Label.NOT_ADDRESSED:
        return []
    holds = [(start, resume) for start, resume in clip.holds if is_counted(resume - start)]
    return [*holds, (clip.end, clip.end + _UNFINISHED_HOLD_S)] if clip.label.is_unfinished else holds


def _is_cut_off(clip: Clip, hold: Span, endings: Sequence[Ending]) -> bool:
    start, resume = hold
    if start == clip.end:
        # Its speaker never goes on, so a timeout is right. Taking the turn for complete is not, however late.
        return any(time > start + EARLY_S and by_model for time, by_model in endings)
    return any(start + EARLY_S < time < resume for time, _ in endings)


def holds_cut_off(clip: Clip, endings: Sequence[Ending]) -> list[bool]:
    return [_is_cut_off(clip, hold, endings) for hold in scored_holds(clip)]


def clip_ratios(clip: Clip, endings: Sequence[Ending]) -> dict[str, Ratio]:
    if not clip.label.is_speech or clip.label is Label.NOT_ADDRESSED:
        return {"false_accepts": (bool(endings), 1)} | ({} if clip.spans else {"noise_accepted": (bool(endings), 1)})
    cut_off = holds_cut_off(clip, endings)
    ratios: dict[str, Ratio] = {"cutoffs": (sum(cut_off), len(cut_off)), "false_rejects": (not endings, 1)}
    if not clip.label.is_finished_turn:
        return ratios
    waits = [time - clip.end for time, _ in endings if time - clip.end >= EARLY_S]
    ratios |= {"turns_ended": (bool(waits), 1), "mean_wait_s": (sum(waits[:1]), bool(waits))}
    delay, by_model = (endings[0][0] - clip.end, endings[0][1]) if endings else (np.inf, False)
    early = delay < EARLY_S
    timeout = not early and (not by_model or delay > TIMEOUT_S)
    success = not early and not timeout
    return ratios | {
        "success": (success, 1),
        "early_cut": (early, 1),
        "timeout": (timeout, 1),
        "latency_s_on_success": (delay if success else 0, success),
        "latency_s_with_timeouts": (0, 0) if early else (delay if success else TIMEOUT_S, 1),
    }


def pooled(per_clip: Sequence[dict[str, Ratio]], weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each figure in each resample; NaN where nothing counts towards it."""
    figures = {}
    for name in dict.fromkeys(name for ratios in per_clip for name in ratios):
        totals = weights @ np.array([ratios.get(name, (0, 0)) for ratios in per_clip], float)
        with np.errstate(invalid="ignore"):
            figures[name] = totals[:, 0] / totals[:, 1]
    return figures


def case_counts(per_clip: Sequence[dict[str, Ratio]]) -> dict[str, int]:
    """How many cases each figure rests on."""
    counts: Counter[str] = Counter()
    for ratios in per_clip:
        counts.update({name: int(cases) for name, (_, cases) in ratios.items()})
    return dict(counts)


def timer_endings(clip: Clip, delay_s: float) -> list[Ending]:
    """A silence timer that knows exactly where the speech is."""
    pauses = [*clip.holds, (clip.end, np.inf)] if clip.spans else []
    return [(start + delay_s, True) for start, resume in pauses if resume - start > delay_s]
