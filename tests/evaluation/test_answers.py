import numpy as np
import pytest

from turncue.audio.spans import within
from turncue.bundle.policy import Policy
from turncue.core.clock import step_ends
from turncue.corpus.schema import Label
from turncue.evaluation.answers import QUICK_S, WAIT_BUDGETS_S, calibrate_answer
from turncue.evaluation.traces import Clip, Trace

POLICY = Policy(min_silence_s=0.48)


def turn(*spans):
    """From a model that takes every pause for an end."""
    times = step_ends(round((spans[-1][1] + 3.6) / 0.08))
    probabilities = np.zeros((len(times), 7), np.float32)
    probabilities[:, 0], probabilities[:, 1:3] = within(times - 0.04, spans), 1
    return Trace(Clip("id", "made up", "en", 16000, Label.COMPLETE, list(spans), times[-1]), {"model": probabilities})


def delays(trace, answer):
    return [end.time - trace.clip.end for end in trace.turn_ends("model", POLICY, answer)]


def test_digits_outlast_the_pauses_between_groups_within_the_budget_for_fluent_numbers():
    fluent, grouped = turn((0.4, 6)), turn((0.4, 3.2), (4.96, 6.4))
    answer = calibrate_answer("digits", [fluent], [grouped], "model", POLICY)
    assert 0 < delays(fluent, answer)[0] <= WAIT_BUDGETS_S["digits"]
    assert delays(grouped, answer)[0] > 0


def test_a_yes_is_quick_and_takes_in_no_more_speech_than_it_must():
    answer = calibrate_answer(
        "yes_no",
        [yes := turn((0.4, 0.88))],
        [longer := turn((0.4, 1.12), (1.52, 3.2))],
        "model",
        POLICY,
    )
    assert 0 < delays(yes, answer)[0] <= QUICK_S
    assert delays(longer, answer)[0] > 0


@pytest.mark.parametrize("kind", ["digits", "open"])
def test_a_patient_kind_is_never_easier_to_convince_than_the_plain_policy(kind):
    doubting = POLICY.model_copy(update={"end": 0.75})
    assert calibrate_answer(kind, [turn((0.4, 6))], [], "model", doubting).end >= 0.75
