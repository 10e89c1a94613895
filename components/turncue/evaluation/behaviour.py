"""How a detector behaves with its settings fixed: the figures of the TurnFSM paper, and what a caller would notice."""

from collections.abc import Sequence

import numpy as np

from turncue.corpus.schema import Label
from turncue.evaluation.eot import is_counted
from turncue.evaluation.traces import Clip, Ending

EARLY_S, TIMEOUT_S = -0.1, 2.0

Ratio = tuple[float, float]  # one clip's part of a numerator, and of its denominator


def clip_ratios(clip: Clip, endings: Sequence[Ending]) -> dict[str, Ratio]:
    if not clip.label.is_speech or clip.label is Label.NOT_ADDRESSED:
        return {"false_accepts": (bool(endings), 1)} | ({} if clip.spans else {"noise_accepted": (bool(endings), 1)})
    holds = [(start, resume) for start, resume in clip.holds if is_counted(resume - start)]
    cut = sum(any(start + EARLY_S < time < resume for time, _ in endings) for start, resume in holds)
    ratios: dict[str, Ratio] = {"cutoffs": (cut, len(holds)), "false_rejects": (not endings, 1)}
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
        "latency_s_with_timeouts": (delay if success else TIMEOUT_S * timeout, not early),
    }


def pooled(per_clip: Sequence[dict[str, Ratio]], weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each figure in each resample; NaN where nothing counts towards it."""
    figures = {}
    for name in dict.fromkeys(name for ratios in per_clip for name in ratios):
        totals = weights @ np.array([ratios.get(name, (0, 0)) for ratios in per_clip], float)
        with np.errstate(invalid="ignore"):
            figures[name] = totals[:, 0] / totals[:, 1]
    return figures


def timer_endings(clip: Clip, delay_s: float) -> list[Ending]:
    """A silence timer that knows exactly where the speech is."""
    pauses = [*clip.holds, (clip.end, np.inf)] if clip.spans else []
    return [(start + delay_s, True) for start, resume in pauses if resume - start > delay_s]
