"""How many more turns an open verdict asks for."""

import numpy as np

from support.traces import BOTH, turn
from turncue.evaluation.metrics.wording import verdict_in_words
from turncue.evaluation.reports.report import BEFORE, against, build_report, headline, pause_by_pause
from turncue_flows.cli.verdicts import run_text

ALIKE, GAINED, LOST = turn([0, 1]), turn([0, 1], [1, 1]), turn([1, 1], [0, 1])


def judged(traces):
    return against(build_report(traces, BOTH)["all"])[BEFORE]


def mixture(turns):
    """The new model spares 15 % of the pauses, and cuts off another 10 %."""
    return list(np.resize(np.array([GAINED] * 3 + [LOST] * 2 + [ALIKE] * 15), turns))


def test_the_turns_asked_for_settle_it_and_a_quarter_of_them_do_not():
    found = judged(mixture(100))
    assert found["verdict"] == "too_close" and 400 < found["more_turns"] < 1200
    assert verdict_in_words(found, "A") == f"cannot tell it from A; about {found['more_turns']:,} more turns are needed"
    assert judged(mixture(100 + found["more_turns"] // 4))["verdict"] == "too_close"
    settled = judged(mixture(100 + found["more_turns"]))
    assert (settled["verdict"], settled["more_turns"]) == ("better", None)


def test_models_that_decide_alike_come_to_a_tie_and_not_to_endless_requests():
    asked = judged([ALIKE] * 50)["more_turns"]
    found = judged([ALIKE] * (50 + asked))
    assert (found["verdict"], found["more_turns"], found["tie"]) == ("too_close", None, "alike")


def test_buying_fewer_cut_offs_with_waiting_is_a_trade_that_no_data_settles():
    found = judged([turn([0, 0], [1, 1]), turn([0, 0], [0, 1])] * 50)
    assert (found["verdict"], found["more_turns"], found["tie"]) == ("too_close", None, "trade")


def test_turns_with_no_pauses_still_ask_for_more():
    assert verdict_in_words(judged([turn([1])] * 5), "A") == "cannot tell it from A; at least 40 more turns are needed"


def test_pauses_are_counted_by_who_cut_them_off():
    traces = [GAINED] * 3 + [LOST, ALIKE, turn([1, 1, 1])]
    assert pause_by_pause(traces, BOTH) == {"both": 2, "only_first": 3, "only_second": 1}


def test_agreeing_on_a_few_pauses_is_no_tie_when_every_third_turn_has_one():
    found = judged([ALIKE, turn([1]), turn([1])] * 23)
    assert found["tie"] is None and found["more_turns"] > 100


def test_a_run_on_little_data_asks_for_turns_and_points_to_calibrating():
    report = build_report(mixture(40), BOTH)
    result = dict.fromkeys(["report", "bundle", "version", "not_calibrated", "gate_failures"], "")
    result |= {"metrics": headline(report), "against": against(report["all"])}
    text = run_text(result, "turnfsm", "bundled")
    asked = result["against"][BEFORE]["more_turns"]
    assert f"Verdict: cannot tell it from the bundled model; about {asked:,} more turns are needed." in text
    assert "turncue calibrate" in text and "turncue calibrate" not in run_text(result, "turnfsm", None)
