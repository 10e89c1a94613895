import pytest
from scipy import stats

from support.traces import BOTH, turn
from turncue.bundle.policy import Policy
from turncue.corpus.schema import Label
from turncue.evaluation.duplex import Outcome, duplex_report
from turncue.evaluation.reports.report import BEFORE, MODEL, TIMER, build_report
from turncue.evaluation.reports.verdict import verdicts
from turncue_flows.cli.tables import report_text


def overall(traces):
    return build_report(traces, BOTH)["all"]


def bounds(found):
    return found["low"], found["high"]


def paired(traces, name):
    return overall(traces)["differences"][BEFORE][name]


def test_none_of_34_and_all_of_34_are_not_certain():
    report = build_report([turn([0, 1])] * 34, {MODEL: Policy()})
    figures = report["all"]["systems"][MODEL]
    for name in ("cutoffs", "cutoffs_at_300ms", "cutoffs_at_600ms", "early_cut", "timeout", "false_rejects"):
        assert bounds(figures[name]) == pytest.approx((0, 0.1015), abs=0.001), name
    for name in ("turns_ended", "success", "utterance_accuracy"):
        assert bounds(figures[name]) == pytest.approx((0.8985, 1), abs=0.001), name
    assert "0.0 % (0.0 to 10.2)" in report_text(report)


def test_rates_over_the_agent_are_not_certain_either():
    found = [Outcome("request", (1, 2), (), [1.5], None), Outcome("backchannel", (1, 2), (), [], None)] * 10
    figures = duplex_report(found)["all"]["systems"][MODEL]
    for name in ("requests_interrupt", "backchannels_leave_it_talking", "balanced_accuracy"):
        assert bounds(figures[name]) == pytest.approx((0.7225, 1), abs=0.002), name


def test_many_pauses_in_one_clip_are_no_surer_than_separate_ones():
    found = overall([turn([0, 1] * 5 + [1])])["systems"][MODEL]["cutoffs"]
    assert bounds(found) == pytest.approx(tuple(stats.binomtest(5, 10).proportion_ci(method="wilson")), abs=0.001)


def test_the_interval_of_many_cases_is_the_usual_one():
    found = overall([turn([0, 1])] * 160 + [turn([1, 1])] * 40)["systems"][MODEL]["cutoffs"]
    assert bounds(found) == pytest.approx(tuple(stats.binomtest(40, 200).proportion_ci()), abs=0.015)


@pytest.mark.parametrize("cut_off", [0, 5, 10])
def test_models_that_agree_on_ten_pauses_may_still_differ(cut_off):
    traces = [turn([1, 1])] * cut_off + [turn([0, 1])] * (10 - cut_off)
    assert bounds(paired(traces, "cutoffs")) == pytest.approx((-0.2775, 0.2775), abs=0.002)


def test_one_clip_shows_no_difference_in_anything():
    traces = [turn([0, 1], [1, 0])]
    for name in ("cutoffs", "mean_wait_s"):
        low, high = bounds(paired(traces, name))
        assert low < 0 < high, name
    assert "ms (from only 1)" in report_text(build_report([turn([0, 1])], BOTH))


def test_a_share_saved_on_one_pause_is_not_certain():
    saved = overall([turn([0, 1], [1, 1])] + [turn([0, 1])] * 9)["systems"][BEFORE]["cutoffs_at_300ms_saved"]
    assert saved["value"] == 1 and saved["low"] < 0


@pytest.mark.parametrize("label", [Label.INCOMPLETE, Label.INTERRUPTION])
def test_ending_an_unfinished_clip_is_a_cut_off_and_timing_out_is_not(label):
    found = overall([turn([1], label=label)] * 3 + [turn([0], label=label), turn([1])])
    assert (found["counts"]["holds"], found["counts"]["ends"]) == (4, 1)
    for name in ("cutoffs", "cutoffs_at_300ms"):
        assert [found["systems"][system][name]["value"] for system in (MODEL, TIMER)] == [0.75, 1]


@pytest.mark.parametrize(
    ("ours", "theirs", "count", "weighed", "finding"),
    [
        ([0, 1], [1, 1], 30, "better", "cuts off fewer pauses (0.0 % against 100.0 %)."),
        ([1, 1], [0, 1], 30, "worse", "cuts off more pauses (100.0 % against 0.0 %)."),
        ([0, 0], [1, 1], 30, "too_close", "cuts off fewer pauses (0.0 % against 100.0 %), but answers later"),
        ([0, 1], [1, 1], 2, "too_few", "too close to tell apart on this data. At least"),
        ([0, 1], [1, 1], 15, "too_few", "cuts off fewer pauses (0.0 % against 100.0 %). There are too few"),
        ([1], [0], 30, "too_few", "too few pauses or turns to weigh that."),
        ([0, 1], [0, 0], 100, "better", "answers sooner"),
    ],
)
def test_a_verdict_needs_evidence_and_weighs_cut_offs_against_waiting(ours, theirs, count, weighed, finding):
    report = build_report([turn(ours, theirs)] * count, BOTH)
    opening = {"better": "turncue beats", "worse": "turncue loses to"}.get(weighed, "turncue and")
    verdict = verdicts(report)[0]
    assert report["all"]["verdicts"][BEFORE] == weighed
    assert verdict.startswith(opening) and "the model before training" in verdict and finding in verdict
