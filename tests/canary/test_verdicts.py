"""What the paired figures are taken to show."""

import numpy as np
import pytest

from turncue.canary.config import REFERENCE_SET, CanaryConfig
from turncue.canary.offline import CHALLENGER, CHAMPION, _on_the_test_set, _Slice
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import Label, read_rows
from turncue.evaluation.gate import tuning_failures
from turncue.evaluation.metrics.intervals import Scores, resampling_weights
from turncue.evaluation.reports.balance import weigh
from turncue.evaluation.reports.report import counts
from turncue.evaluation.traces import Clip, Trace

TURN = Trace(Clip("turn", "calls", "en", 16000, Label.COMPLETE, [(0, 1), (1.5, 2.5)], 3), {})


def figures(turns, cut, wait_s, first_cut=0, ignored=0):
    """Of a detector that cuts off `cut` turns from `first_cut` on. Each turn has one pause."""
    numbers, weights = np.arange(turns), resampling_weights(turns) / turns
    return {
        "cutoffs": weights @ ((numbers >= first_cut) & (numbers < first_cut + cut)),
        "mean_wait_s": weights @ np.full(turns, wait_s),
        "turns_ended": weights @ (numbers >= ignored),
    }


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"cut": 60, "wait_s": 0.6}, "better"),
        ({"cut": 140, "wait_s": 0.6}, "worse"),
        ({"cut": 100, "wait_s": 0.5}, "better"),
        ({"cut": 96, "wait_s": 0.6, "first_cut": 20}, "too_close"),
        ({"cut": 60, "wait_s": 0.9}, "too_close"),  # it only bought fewer cut-offs with waiting
        ({"cut": 140, "wait_s": 0.3}, "too_close"),
        ({"cut": 80, "wait_s": 0.6, "ignored": 40}, "worse"),
    ],
)
def test_a_verdict_weighs_cut_offs_against_wait(changes, expected):
    assert weigh(figures(400, **changes), figures(400, 100, 0.6), {"holds": 400, "ends": 400}) == expected


def test_a_few_pauses_give_no_verdict():
    assert weigh(figures(5, 0, 0.3), figures(5, 5, 0.9), {"holds": 5, "ends": 5}) == "too_few"


def test_ignoring_callers_is_worse_even_with_no_pauses_to_compare():
    assert weigh(figures(30, 0, 0.6, ignored=20), figures(30, 0, 0.6), {"holds": 0, "ends": 30}) == "worse"


def compared(turns, new):
    both = {CHAMPION: figures(turns, turns // 5, 0.6), CHALLENGER: new}
    scores = {role: Scores(own, dict.fromkeys(own, turns), own) for role, own in both.items()}
    return _on_the_test_set([_Slice("all", [TURN] * turns, scores)], CanaryConfig())


def test_an_equal_model_passes_with_about_as_many_pauses_as_it_was_told_to_find():
    def equal(turns):
        return compared(turns, figures(turns, turns // 5, 0.6, first_cut=turns // 20))

    assert equal(100).failures == []
    (shortage,) = equal(100).shortages
    more = int(shortage.removeprefix("about ").removesuffix(" more pauses inside turns (it has 100)"))
    assert equal(100 + more // 2).shortages
    assert not equal(100 + more * 3 // 2).shortages


def test_a_model_that_is_shown_to_be_worse_is_refused_even_within_the_tolerances():
    assert "on balance" in compared(1000, figures(1000, 210, 0.65)).failures[0]


def test_a_tuned_model_must_beat_its_start_on_enough_cases():
    metrics = {"f1": 0.6, "untuned": {"f1": 0.5}}
    assert tuning_failures(metrics, "f1", 0.3, 50, "samples") == []
    assert tuning_failures(metrics | {"f1": 0.4}, "f1", 0.3, 8, "samples") == [
        "its f1 is 0.400, and was 0.500 before training",
        "the test split has 8 samples, and needs 42 more",
    ]


def test_the_reference_set_is_small_enough_to_ship_and_shares_no_voice_with_what_is_replayed():
    rows = list(read_rows(REFERENCE_SET))
    replayed = {row.speaker for shard in sample_corpus().glob("*.parquet") for row in read_rows(shard)}
    assert replayed & {row.speaker for row in rows} == {None}
    assert min(counts([Clip.of(row, np.zeros(16000, np.float32)) for row in rows]).values()) >= 20
    assert REFERENCE_SET.stat().st_size < 2.5e6
