import numpy as np
import pytest

from turncue.evaluation.baselines.silero_smart_turn import SileroSmartTurn
from turncue.evaluation.traces import trace


@pytest.fixture(scope="module")
def baseline():
    return SileroSmartTurn()


def test_the_baseline_ends_turns_alike_however_its_audio_is_cut(baseline, two_turns):
    whole, stream = baseline.stream().push(two_turns), baseline.stream()
    assert len(whole) == 2
    assert [end for chunk in np.array_split(two_turns, 701) for end in stream.push(chunk)] == whole


def test_the_baseline_answers_alike_on_any_number_of_threads(baseline, sample_rows):
    rows = [row for row in sample_rows if row.spans][:6]
    one, three = (list(trace(rows, {}, baseline, baseline_threads=threads)) for threads in (1, 3))
    assert all(traced.baseline_scores for traced in one)
    assert three == one
