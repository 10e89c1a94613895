import pytest

from turncue import Event
from turncue.streaming.events import TROUBLES
from turncue_flows.serving.troubles import troubles_of


def event(kind, start, end, time, reason=None):
    return Event(kind, 1, time, start, end, 1, reason)


ANSWERED = event("turn_end", 0, 2, 2.5, "complete")


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([event("turn_end", 9, 11, 12, "timeout")], []),  # a calibrated model's short timeout is no trouble
        ([event("turn_end", 3, 5, 5.5, "complete")], ["cutoff"]),
        ([event("turn_end", 9, 11, 13.5, "timeout")], ["timeout"]),
        ([event("turn_rejected", 9, 9.2, 10, "noise")], ["rejected"]),
        ([event("interrupt", 9, 9.3, 9.3), event("turn_end", 9, 9.3, 10, "complete")], ["stopped"]),
        ([event("backchannel", 9, 11, 11.5)], ["ignored"]),
    ],
)
def test_each_kind_of_trouble(later, expected):
    assert troubles_of([ANSWERED, *later], has_failed=False) == expected


def test_a_turn_that_only_the_end_of_the_call_closed_is_unanswered():
    assert troubles_of([event("turn_end", 0, 2, 9, "closed")], has_failed=True) == ["unanswered", "failure"]


def test_a_file_name_can_tell_the_kinds_apart():
    assert len({trouble[0] for trouble in TROUBLES}) == len(TROUBLES)
