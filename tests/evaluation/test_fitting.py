"""Thresholds fitted to a wait, or to a share of cut-offs."""

import numpy as np
import pytest

from turncue.bundle.policy import Policy, default_policies
from turncue.core.errors import TurncueError
from turncue.corpus.schema import Label
from turncue.evaluation.fitting import Target, fit_thresholds
from turncue.evaluation.reports.report import MODEL, TIMER, headline, report_of_endings
from turncue.evaluation.traces import Clip, Trace
from turncue.streaming.events import FrameProbabilities


def callers(count, seed, knows=0.7):
    """Each pauses once. The model knows what that share of the pauses are, and is lost at the others."""
    rng, traces = np.random.default_rng(seed), []
    for _ in range(count):
        hold = 3 + int(rng.exponential(4))
        steps = np.zeros((hold + 50, len(FrameProbabilities._fields)), np.float32)
        steps[:, 2] = 1
        steps[:, 1] = 0.05 if rng.random() < knows else rng.random()
        steps[5 + hold :, 1] = 0.95 if rng.random() < knows else rng.random()
        steps[:5, 0] = steps[5 + hold : 10 + hold, 0] = 1
        spans = [(0, 0.4), (0.08 * (5 + hold), 0.08 * (10 + hold))]
        traces.append(Trace(Clip("a", "calls", "en", 16000, Label.COMPLETE, spans, spans[1][1]), {MODEL: steps}))
    return traces


def fitted(traces, **target):
    return fit_thresholds(
        traces, [str(number // 3) for number in range(len(traces))], default_policies(), Target(**target)
    )


def scored(traces, policy):
    return headline(
        report_of_endings([one.clip for one in traces], {MODEL: [one.endings(MODEL, policy) for one in traces]})
    )


def test_a_chosen_wait_holds_on_other_callers_and_beats_a_timer():
    thresholds, others = fitted(callers(70, 0), wait_s=0.5).thresholds, callers(300, 1)
    low, medium, high = (scored(others, thresholds[eagerness]) for eagerness in ("low", "medium", "high"))
    assert 0.4 < medium["mean_wait_s"] < 0.56 and medium["cutoffs"] < medium[TIMER]["cutoffs"] / 2
    assert medium[TIMER]["mean_wait_s"] == medium["mean_wait_s"]
    assert low["mean_wait_s"] > medium["mean_wait_s"] > high["mean_wait_s"]


def test_a_chosen_share_of_cut_offs_holds_on_other_callers():
    others = callers(300, 1, knows=0.3)
    strict, lax = (
        scored(others, fitted(callers(70, 0, 0.3), cutoffs=share).thresholds["medium"]) for share in (0.05, 0.3)
    )
    assert strict["cutoffs"] < 0.09 < lax["cutoffs"] < 0.36 and strict["mean_wait_s"] > lax["mean_wait_s"]


@pytest.mark.parametrize(
    ("turns", "target", "cause"),
    [
        (19, {}, "needs 20 finished turns, and the data has 19"),
        (30, {"cutoffs": 0.02}, "needs 50 pauses inside turns, and the data has 30"),
        (20, {"wait_s": 0.1}, "no thresholds reach that"),
    ],
)
def test_a_target_that_the_data_cannot_support_is_refused(turns, target, cause):
    with pytest.raises(TurncueError, match=cause):
        fitted(callers(turns, 0), **target)


def test_thresholds_that_already_suit_the_callers_are_not_traded_for_a_usual_shape():
    own = default_policies() | {"medium": Policy(end=0.7, ending=0.5, min_silence_s=0.16, timeout_s=2.5)}
    traces = callers(70, 0, knows=1)
    found = fit_thresholds(traces, [one.clip.id for one in traces], own, Target()).thresholds["medium"]
    assert found == own["medium"]
