import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turncue.bundle.policy import Policy, default_answers
from turncue.streaming.events import FrameProbabilities
from turncue.streaming.machine import TurnMachine

QUIET = FrameProbabilities(p_speech=0, p_end=0, p_accept=1, p_interrupt=0, p_backchannel=0, p_not_addressed=0)
TALK = QUIET._replace(p_speech=1)
DONE = QUIET._replace(p_end=0.9)
BACKCHANNEL = DONE._replace(p_backchannel=0.9)
DISTANT = {"p_accept": 0.02, "p_not_addressed": 0.97}


def run(*stretches, close=False, expect=None, policy=None):
    """Each stretch is a number of steps, their probabilities, and optionally playback."""
    steps = [(probabilities, any(playback)) for count, probabilities, *playback in stretches for _ in range(count)]
    machine = TurnMachine(policy := policy or Policy())
    machine.follow(policy, default_answers().get(expect))
    events = [event for index, step in enumerate(steps, 1) for event in machine.step(round(index * 0.08, 2), *step)]
    events += machine.close(round(len(steps) * 0.08, 2), steps[-1][1]) if close else []
    return [(event.type, event.time, *([event.reason] if event.reason else [])) for event in events]


def test_a_finished_turn_ends_after_the_least_silence():
    assert run((2, QUIET), (10, TALK), (5, DONE)) == [
        ("turn_start", 0.24),
        ("turn_ending", 1.04),
        ("turn_end", 1.12, "complete"),
    ]


def test_a_probable_end_is_taken_back_when_speech_goes_on():
    events = run((5, TALK), (4, QUIET._replace(p_end=0.5)), (5, TALK))
    assert events == [("turn_start", 0.08), ("turn_ending", 0.48), ("turn_resumed", 0.8)]


def test_someone_who_trails_off_gets_one_timeout():
    assert run((5, TALK), (100, QUIET)) == [("turn_start", 0.08), ("turn_end", 2.96, "timeout")]


def test_sound_that_never_pauses_is_cut_at_the_longest_turn():
    assert run((1501, TALK)) == [("turn_start", 0.08), ("turn_end", 120.0, "max_length"), ("turn_start", 120.08)]


def ends(*stretches, expect):
    return [event[1] for event in run(*stretches, expect=expect) if event[0] == "turn_end"]


def test_a_brief_yes_ends_at_once_however_it_sounds_and_uses_expect_up():
    assert ends((5, TALK), (5, QUIET), (5, TALK), (40, QUIET), expect="yes_no") == [0.56, 3.76]


def test_yes_but_gets_the_usual_patience():
    stretches = (4, TALK), (1, QUIET), (10, TALK), (10, QUIET), (3, TALK), (10, DONE)
    assert run(*stretches, expect="yes_no") == run(*stretches)


@pytest.mark.parametrize(
    "first", [[(3, TALK), (30, DONE._replace(p_accept=0))], [(3, TALK, "playback"), (30, BACKCHANNEL, "playback")]]
)
def test_noise_and_backchannels_are_settled_as_usual_and_leave_expect(first):
    assert run(*first, expect="yes_no") == run(*first)
    assert ends(*first, (5, TALK), (5, QUIET), expect="yes_no") == [3.2]


def test_groups_of_digits_are_one_turn_though_each_sounds_finished():
    card = [(20, TALK), (19, DONE)] * 4
    assert len(ends(*card, expect=None)) == 4
    assert ends(*card, (10, DONE), expect="digits") == [12.96]


def test_a_long_number_without_pauses_waits_less_than_a_group():
    assert ends((60, TALK), (30, DONE), expect="digits") == [5.6]


def test_closing_ends_the_open_turn():
    assert run((5, TALK), close=True)[-1] == ("turn_end", 0.4, "closed")


def test_noise_is_rejected_and_no_reply_is_prepared_for_it():
    events = run((2, TALK._replace(p_accept=0)), (3, DONE._replace(p_accept=0.1)))
    assert events == [("turn_start", 0.08), ("turn_rejected", 0.32, "noise")]


def test_a_noise_after_a_request_does_not_reject_the_request():
    assert run((9, TALK), (3, QUIET), (3, DONE._replace(p_accept=0)))[-1] == ("turn_end", 1.04, "complete")


def test_brief_agreement_during_playback_is_a_backchannel():
    assert run((4, TALK, True), (9, BACKCHANNEL, True)) == [("turn_start", 0.08), ("backchannel", 0.88)]


@pytest.mark.parametrize(("doubtful_steps", "last"), [(2, "turn_end"), (8, "turn_rejected")])
def test_talk_that_never_stopped_the_agent_is_answered_only_if_most_of_it_sounded_valid(doubtful_steps, last):
    talk = (doubtful_steps, TALK._replace(p_accept=0.1), True), (4, TALK._replace(p_accept=0.9), True)
    quiet = (9, DONE._replace(p_interrupt=0.2), True)
    assert run(*talk, quiet, policy=Policy(barge_in={"mean_accept": 0.5}))[-1][0] == last


@pytest.mark.parametrize(("playback", "last"), [(False, "turn_end"), (True, "turn_rejected")])
def test_a_doubtful_sound_is_answered_unless_it_began_over_the_agent(playback, last):
    talk, quiet = TALK._replace(p_accept=0.6), DONE._replace(p_accept=0.6)
    assert run((4, talk, playback), (3, quiet), policy=Policy(barge_in={"accept": 0.9}))[-1][0] == last


def test_a_backchannel_within_half_a_second_of_the_end_of_playback_is_an_answer():
    assert run((4, TALK, True), (6, BACKCHANNEL, True), (1, DONE))[-1] == ("turn_end", 0.88, "complete")


def test_talking_on_over_the_agent_interrupts_within_three_seconds_and_the_turn_goes_on():
    events = run((50, TALK, True), (3, DONE, True))
    assert [events[1], events[-1]] == [("interrupt", 2.4), ("turn_end", 4.16, "complete")]


def test_an_agent_that_starts_after_the_last_word_is_not_interrupted():
    events = run((9, TALK), (1, QUIET), (2, DONE._replace(p_interrupt=1), True))
    assert [event[0] for event in events] == ["turn_start", "turn_end"]


def test_distant_talk_leaves_the_agent_talking():
    events = run((50, TALK._replace(**DISTANT), True), (8, DONE._replace(**DISTANT), True))
    assert events == [("turn_start", 0.08), ("turn_rejected", 4.56, "not_addressed")]


@pytest.mark.parametrize(
    ("sure", "doubt", "level_db", "stops"),
    [(0.7, 0, -23, True), (0.7, 0.6, -23, False), (0.7, 0, -40, False), (0.9, 0, -40, True)],
)
def test_a_request_must_be_surer_if_it_sounds_distant_or_faint(sure, doubt, level_db, stops):
    events = run((9, TALK._replace(p_interrupt=sure, p_not_addressed=doubt, loudness=level_db), True))
    assert (events[-1][0] == "interrupt") == stops


def test_talk_that_turns_out_to_be_distant_is_rejected_though_its_first_word_passed():
    far = TALK._replace(**DISTANT)
    events = run((3, TALK, True), (1, QUIET, True), (9, far, True), (8, DONE._replace(**DISTANT), True))
    assert events[-1][::2] == ("turn_rejected", "not_addressed")


@pytest.mark.parametrize(("user_db", "talk_db", "stops"), [(-40, -44, True), (-20, -30, False), (None, -26, True)])
def test_talk_at_the_users_level_stops_the_agent_whatever_the_model_makes_of_it(user_db, talk_db, stops):
    earlier = [(10, TALK._replace(loudness=user_db)), (5, DONE)] if user_db else []
    events = run(*earlier, (37, TALK._replace(loudness=talk_db, **DISTANT), True))
    assert (events[-1][0] == "interrupt") == stops


def test_the_tail_of_the_agents_echo_is_neither_a_turn_nor_a_backchannel():
    echo = TALK._replace(**DISTANT)
    events = run((20, echo, True), (3, echo), (4, DONE._replace(**DISTANT)), (9, DONE))
    assert events == [("turn_start", 0.08), ("turn_rejected", 2.16, "not_addressed")]


@pytest.mark.parametrize("after", [[(3, TALK)], [(12, TALK._replace(**DISTANT))]])
def test_speech_that_outlasts_playback_is_a_turn(after):
    assert run((20, TALK._replace(**DISTANT), True), *after, (3, DONE))[-1][::2] == ("turn_end", "complete")


any_probabilities = st.builds(
    FrameProbabilities, *[st.sampled_from([0, 0.45, 0.55, 1])] * 6, st.sampled_from([-100, -40, -20])
)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, 35), any_probabilities, st.booleans()), min_size=1, max_size=20))
def test_any_probabilities_give_well_formed_turns(stretches):
    turns = " ".join(event[0] for event in run(*stretches, close=True)).split("turn_start")
    assert turns[0] == ""
    for turn in turns[1:]:
        closers = "turn_end" if "interrupt" in turn else "turn_end|turn_rejected|backchannel"
        assert re.fullmatch(
            rf"( turn_ending turn_resumed)*( turn_ending)? ({closers}) ?", turn.replace(" interrupt", "", 1)
        )


def test_the_silence_between_backchannels_is_not_talking_over_the_agent():
    events = run(*[(5, TALK, True), (6, BACKCHANNEL, True)] * 4, (3, BACKCHANNEL, True))
    assert [event[0] for event in events] == ["turn_start", "backchannel"]
