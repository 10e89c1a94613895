import itertools

import numpy as np
import pytest

from turncue.bundle.policy import BargeInConfig, Policy
from turncue.corpus.schema import Label
from turncue.evaluation.calibration import calibrate
from turncue.evaluation.config import GateConfig
from turncue.evaluation.gate import gate_failures
from turncue.evaluation.metrics import eot
from turncue.evaluation.metrics.behaviour import clip_ratios, pooled
from turncue.evaluation.reports.report import MODEL, build_report, headline
from turncue.evaluation.traces import Clip, Trace
from turncue.streaming.events import FrameProbabilities

TURN = Clip("a", "calls", "en", 16000, Label.COMPLETE, [(0.0, 0.8), (1.6, 2.4)], 2.4)


def pause(clip, length_s, is_end, scores):
    times = eot.scored_times(length_s)
    return eot.Pause(clip, length_s, is_end, times, np.resize(scores, len(times)))


def figures(pauses, **options):
    found = eot.Curve.of(pauses, np.ones((1, len(pauses))), **options).figures()
    return {name: float(values[0]) for name, values in found.items()}


def test_the_metric_matches_its_definition_followed_literally():
    rng = np.random.default_rng(0)
    pauses = [
        pause(n, 3.6 if n % 2 else rng.uniform(0.2, 1.6), n % 2 == 1, rng.beta(1 + 3 * (n % 2), 3, 40).round(2))
        for n in range(40)
    ]
    results = []
    for threshold, delay, timeout in itertools.product(
        np.arange(101) / 100, np.arange(2, 11) / 10, np.arange(2, 8) / 2
    ):
        fired = [
            next((t for t, score in zip(p.times, p.scores, strict=True) if score > threshold), np.inf) for p in pauses
        ]
        decided = [min(max(delay, fire), timeout) for fire in fired]
        cut = [p.length_s > at + 1e-9 for p, at in zip(pauses[::2], decided[::2], strict=True)]
        results.append((sum(cut) / 20, sum(decided[1::2]) / 20))
    expected = {f"cutoffs_at_{ms}ms": min(c for c, wait in results if wait <= ms / 1000 + 1e-9) for ms in (300, 600)}
    expected |= {f"latency_s_at_{pct}pct": min(wait for c, wait in results if c <= pct / 100 + 1e-9) for pct in (5, 10)}
    assert len(results) == 5454
    assert figures(pauses) == pytest.approx(expected)


def test_an_early_spike_commits_the_pause():
    assert figures([pause(0, 0.9, False, [1.0] + [0] * 9), pause(1, 3.6, True, [0.9])])["cutoffs_at_600ms"] == 1


def test_a_timer_cuts_off_the_holds_that_outlast_it():
    holds = [pause(n, length_s, False, [0]) for n, length_s in enumerate([0.3, 0.5, 0.6, 1.25])]
    assert figures([*holds, pause(4, 3.6, True, [0])], timer=True) == pytest.approx(
        {"cutoffs_at_300ms": 0.75, "cutoffs_at_600ms": 0.25, "latency_s_at_5pct": 1.25, "latency_s_at_10pct": 1.25}
    )


def test_the_papers_outcomes():
    endings = [[(2.6, True)], [(2.35, True)], [(1.0, True), (2.8, True)], [(4.9, False)], []]
    noise = Clip("n", "calls", None, 16000, Label.NOISE, [], 1.0)
    per_clip = [clip_ratios(TURN, ending) for ending in endings] + [
        clip_ratios(noise, [(1, True)]),
        clip_ratios(noise, []),
    ]
    assert {name: values[0] for name, values in pooled(per_clip, np.ones((1, 7))).items()} == pytest.approx(
        {
            "success": 0.4,
            "early_cut": 0.2,
            "timeout": 0.4,
            "latency_s_on_success": 0.075,
            "latency_s_with_timeouts": 4.15 / 4,
        }
        | {"cutoffs": 0.2, "turns_ended": 0.8, "mean_wait_s": 3.05 / 4, "false_rejects": 0.2}
        | {"false_accepts": 0.5, "noise_accepted": 0.5}
    )


def traced(p_end_in_hold, p_end_at_end):
    probabilities = np.zeros((75, len(FrameProbabilities._fields)), np.float32)
    probabilities[:10, 0] = probabilities[20:30, 0] = probabilities[:, 2] = 1
    probabilities[10:20, 1], probabilities[30:, 1] = p_end_in_hold, p_end_at_end
    return Trace(TURN, {MODEL: probabilities})


def test_calibration_puts_the_threshold_between_holds_and_ends():
    assert (
        0.72 < calibrate([traced(0.72, 0.82)] * 20, MODEL, {"medium": 0.6}, {"medium": Policy()})["medium"].end <= 0.82
    )


@pytest.mark.parametrize(
    ("least_validity", "turns", "before", "after"),
    [(1, 300, 0.3, 0.9), (0.95, 300, 0.3, 0.66), (1, 9, 0.3, 0.3), (1, 9, 0.9, 0.9), (0.5, 9, 0.9, 0.3)],
)
def test_noise_is_judged_as_strictly_as_the_weakest_real_turn_allows(least_validity, turns, before, after):
    (weakest := traced(0, 1)).probabilities[MODEL][:, 2] = least_validity
    dev = [weakest] + [traced(0, 1)] * (turns - 1)
    assert calibrate(dev, MODEL, {"medium": 0.6}, {"medium": Policy(accept=before)})["medium"].accept == after


@pytest.mark.parametrize("turns", [19, 20], ids=["too few holds", "enough"])
def test_thresholds_that_are_given_hold_and_the_rest_are_kept_or_chosen_around_them(turns):
    given = {"end": 0.61, "accept": 0.45, "barge_in": {"far_field": 0.2}}
    current = dict.fromkeys(("medium", "low"), Policy(barge_in=BargeInConfig(mean_accept=0.7)))
    chosen = calibrate([traced(0, 1)] * turns, MODEL, {"medium": 0.6}, current, given)
    for policy in chosen.values():
        assert (policy.end, policy.accept) == (0.61, 0.45)
        assert policy.barge_in == BargeInConfig(mean_accept=0.7, far_field=0.2)
    assert chosen["medium"].ending == (0.41 if turns == 20 else Policy().ending)


def test_a_low_threshold_for_the_end_does_not_make_every_pause_an_ending():
    chosen = calibrate([traced(0, 1)] * 20, MODEL, {"medium": 0.6}, {"medium": Policy()}, {"end": 0.2})
    assert chosen["medium"].ending == 0.1


def test_too_few_holds_leave_the_thresholds_alone():
    assert calibrate([traced(0, 1)] * 19, MODEL, {"medium": 0.6}, {"medium": Policy(end=0.77)})["medium"].end == 0.77


def test_the_gate_passes_a_good_model_and_tells_a_bad_one_why():
    good, eager, deaf = (
        headline(build_report([traced(*scores)] * 20, {MODEL: Policy()})) for scores in [(0, 1), (1, 1), (0, 0)]
    )
    assert gate_failures(good, GateConfig()) == []
    assert gate_failures(eager, GateConfig()) == ["at 300 ms it cuts off 100.0% of pauses, and a silence timer 100.0%"]
    assert "its mean wait is 2.56 s" in gate_failures(deaf, GateConfig())[0]
    assert "cannot answer within 300 ms" in gate_failures(deaf, GateConfig())[1]
