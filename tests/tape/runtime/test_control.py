from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.scripted_tape import REPLY, Scripted, Stage
from turncue.tape.format.entries import Kind, fault_of

OPENING = "<user>why? [S.SPEAK] one two"
REST = "[C.SPEAK] five six, [C.SPEAK] seven. [S.LISTEN.N]"


@pytest.mark.parametrize(
    ("said", "tape", "sound"),
    [
        ("yeah", f"{OPENING} <user>yeah [C.SPEAK] three four, {REST}", "".join(REPLY)),
        ("stop", f"{OPENING} <user>stop [S.LISTEN.I]", "one two t"),
        ("enough", f"{OPENING} three four, <user>enough [S.LISTEN.N]", REPLY[0]),
    ],
)
def test_each_decision_in_an_overlap(said, tape, sound):
    assert (stage := Stage()).run("why?", 9, said, 99) == tape
    assert stage.sound == sound
    assert f"{OPENING} <user>{said}" in stage.policy.contexts


@pytest.mark.parametrize(
    ("script", "tape"),
    [
        (("yeah", 6, "hm", 99), f"<user>yeah [C.SPEAK] three <user>hm [C.SPEAK] four, {REST}"),
        (("yeah", "hm", 99), f"<user>yeah [C.SPEAK] <user>hm [C.SPEAK] three four, {REST}"),
        (("yeah", 6, "stop", 99), "<user>yeah [C.SPEAK] three <user>stop [S.LISTEN.I]"),
        (("yeah", 6, "enough", 99), "<user>yeah [C.SPEAK] three four, <user>enough [S.LISTEN.N]"),
        (("enough", 6, "stop", 99), "three <user>enough [C.SPEAK] <user>stop [S.LISTEN.I]"),
        (("enough", 6, "hm", 99), "three <user>enough [C.SPEAK] <user>hm [C.SPEAK] four, [S.LISTEN.N]"),
    ],
)
def test_repeated_overlap(script, tape):
    assert Stage().run("why?", 9, *script) == f"{OPENING} {tape}"


@pytest.mark.parametrize(("perception", "sound"), [("pause", "".join(REPLY)), ("word", "")], ids=["pause", "word"])
def test_only_word_by_word_can_a_reply_be_stopped_before_it_is_heard(perception, sound):
    (stage := Stage(Scripted(perception))).run("why?", "stop", 99)
    assert stage.sound == sound and fault_of(stage.tape) is None


def test_speech_during_the_last_clause_is_overlap_and_silence_then_is_not_passed_on():
    assert (
        Stage()
        .run("why?", 30, None, "stop", None)
        .endswith("five six, [C.SPEAK] <user>stop [S.LISTEN.I] <user><SIL> [C.LISTEN]")
    )


def test_speech_before_any_sound_gets_an_ordinary_step():
    assert Stage(look_ahead=1).run("why?", "stop") == "<user>why? [S.SPEAK] one two three four, <user>stop [C.SPEAK]"


@pytest.mark.parametrize("bound", [1, 2, 3])
def test_the_look_ahead_is_bounded(bound):
    (stage := Stage(look_ahead=bound)).run("why?")
    assert sum(entry.kind is Kind.AGENT for entry in stage.tape) == bound
    stage.run(99)
    assert (stage.most_in_flight, stage.sound) == (bound, "".join(REPLY))


@pytest.mark.parametrize("text", ["on and on,", "..."])
def test_a_model_that_never_finishes_is_made_to(text):
    (policy := Scripted()).clauses = cycle([text])
    (stage := Stage(policy, max_turn_clauses=5)).run("why?", 99)
    assert not stage.controller.is_speaking
    assert stage.sound == ("" if text == "..." else text * 5)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["why?", "yeah", "stop", "enough", None, 1, 4, 9, 19]), max_size=40))
def test_whatever_happens_the_tape_is_valid_keeps_the_users_words_and_stays_short(script):
    (policy := Scripted()).room = 12
    (stage := Stage(policy)).run(*script, 99, None)
    assert fault_of(stage.tape) is None
    assert [e.text for e in stage.tape if e.kind is Kind.USER] == [item for item in script if isinstance(item, str)]
    assert len(stage.controller.tape) <= policy.room
