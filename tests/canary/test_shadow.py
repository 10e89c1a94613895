"""What two models' events on one call are taken to show. Each pair is (cases, champion, challenger)."""

import pytest

from turncue import Event
from turncue.canary.proxy_metrics import ProxyMetrics
from turncue.canary.shadow import Shadow


def turn(start, end, closed_at, closer="turn_end", stops_at=None, reason="complete"):
    stop = [Event("interrupt", 1, stops_at, start, stops_at, 1)] if stops_at else []
    return [Event("turn_start", 1, start, start, start, 1), *stop, Event(closer, 1, closed_at, start, end, 1, reason)]


def compared(champion, challenger):
    shadow = Shadow()
    heard = [("champion", event) for event in champion] + [("challenger", event) for event in challenger]
    for role, event in sorted(heard, key=lambda one: one[1].time):
        shadow.hear(role, event)
    return shadow.pairs(ProxyMetrics(), ProxyMetrics())


WHOLE, CUT = turn(0, 5, 5.5), turn(0, 2, 2.3) + turn(3, 5, 5.5)


@pytest.mark.parametrize(
    ("champion", "challenger", "cutoffs"),
    [
        (WHOLE, WHOLE, (1, 0, 0)),
        (WHOLE, CUT, (1, 0, 1)),
        (CUT, WHOLE, (1, 1, 0)),
        (CUT, CUT, (1, 1, 1)),
        # The champion waited through a long pause, so the caller was free to go on, however late.
        (WHOLE, turn(0, 2, 2.2) + turn(4.2, 5, 5.5), (1, 0, 1)),
        # Speech this long after the champion's end may be a reply to the agent, even if the shadow had only just ended.
        (turn(0, 2, 2.3) + turn(3.8, 5, 5.5), turn(0, 2, 3.2) + turn(3.8, 5, 5.5), (2, 0, 0)),
        # A cough after the end is not the caller carrying on.
        (turn(0, 3, 3.5), turn(0, 2, 2.3) + turn(2.8, 3, 3.5, "turn_rejected"), (1, 0, 0)),
    ],
)
def test_cut_offs_are_counted_on_the_same_pauses(champion, challenger, cutoffs):
    found = compared(champion, challenger)
    assert (found["cutoffs"], found["unanswered"][1:]) == (cutoffs, (0, 0))


def test_a_cut_off_earns_no_shorter_wait_and_a_slow_vad_hides_none():
    assert compared(WHOLE, CUT)["wait_s"] == (1, 0.5, 0.5)
    found = compared(WHOLE, turn(0, 5.5, 6, reason="timeout"))
    assert (found["wait_s"], found["timeouts"]) == ((1, 0.5, 1), (1, 0, 0))
    assert compared(WHOLE, turn(0, 5, 7.5, reason="timeout"))["timeouts"] == (1, 0, 1)


def test_a_turn_that_the_shadow_rejects_or_never_ends_is_unanswered():
    two = turn(0, 1, 1.5) + turn(3, 4, 4.5)
    assert compared(two, turn(0, 4, 4.5))["unanswered"] == (2, 0, 1)
    assert compared(two, [])["unanswered"] == (2, 0, 2)
    found = compared(two, turn(0, 1, 1.5, "turn_rejected") + turn(3, 4, 4.5) + turn(8, 9, 9.5, "turn_rejected"))
    assert (found["unanswered"], found["rejections"]) == ((2, 0, 1), (2, 0, 1))


def test_a_turn_that_was_open_when_the_caller_hung_up_counts_for_neither():
    assert compared(WHOLE + turn(9, 10, 10.3), WHOLE + turn(9, 10, 10.4, reason="closed"))["unanswered"] == (1, 0, 0)
    assert compared([], []) == {}


@pytest.mark.parametrize(
    ("champion", "challenger", "false", "missed"),
    [
        (turn(9, 9.4, 10, "backchannel"), turn(9, 9.4, 10, stops_at=9.3), (0, 1), (0, 0)),
        ([], turn(9, 9.4, 10, stops_at=9.3), (0, 1), (0, 0)),
        (turn(9, 12, 12.5, stops_at=9.5), turn(9, 12, 12.5, stops_at=9.7), (0, 0), (0, 0)),
        (turn(9, 12, 12.5, stops_at=9.5), turn(9, 12, 12.5, stops_at=11.4), (0, 0), (0, 1)),
        (turn(9, 11, 11.5, "turn_rejected"), turn(9, 11, 11.5, stops_at=9.5), (0, 0), (1, 0)),
    ],
)
def test_barge_in_is_judged_by_how_long_the_caller_talked(champion, challenger, false, missed):
    found = compared(WHOLE + champion, WHOLE + challenger)
    assert (found["false_interrupts"][1:], found["missed_interrupts"][1:]) == (false, missed)
    assert found["unanswered"][1:] == (0, 0)


@pytest.mark.parametrize("decision", ["interrupt", "backchannel"])
def test_the_shadow_hears_playback_until_it_has_decided_for_itself(decision):
    shadow, (start, stop, _) = Shadow(), turn(9, 12, 12.5, stops_at=9.5)
    for role, event in [("champion", start), ("challenger", start), ("champion", stop)]:
        assert not shadow.playback(False)
        shadow.hear(role, event)
    assert shadow.playback(False)
    shadow.hear("challenger", Event(decision, 1, 10, 9, 10, 1))
    assert (shadow.playback(False), shadow.playback(True)) == (False, True)


def test_a_call_of_many_hours_is_compared_by_its_start():
    champion = [event for number in range(5000) for event in turn(10 * number, 10 * number + 5, 10 * number + 5.5)]
    found = compared(champion, CUT + champion[2:])
    assert (found["cutoffs"], found["unanswered"]) == ((499, 0, 1), (499, 0, 0))
