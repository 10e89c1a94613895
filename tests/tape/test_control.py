"""The control loop and the motor, with a scripted model, and a voice that takes one sample for each character."""

from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turncue.tape.cognition import Clause
from turncue.tape.config import SpeechConfig
from turncue.tape.control import Controller
from turncue.tape.entries import LEGAL_IN_LISTEN, LEGAL_IN_SPEAK, SILENCE, Kind, Token, fault_of, joined, shown, user
from turncue.tape.motor import Motor

CARRY_ON, FINISH, YIELD = LEGAL_IN_SPEAK
REPLY = ["one two three four,", "five six,", "seven."]


class Scripted:
    """It answers a question with REPLY. Over its own speech, it does what the user's last word names."""

    room = 1000

    def __init__(self):
        self.clauses, self.contexts = cycle(REPLY), []

    def length(self, tape):
        return len(tape)

    def decide(self, tape, allowed):
        self.contexts.append(" ".join(map(shown, tape)))
        last = tape[-1].text
        if allowed == LEGAL_IN_LISTEN:
            return Token.START_SPEAKING if last.endswith("?") else Token.CONTINUE_LISTENING
        if allowed == LEGAL_IN_SPEAK:
            return {"stop": YIELD, "enough": FINISH}.get(last, CARRY_ON)
        return FINISH if last.endswith(".") else CARRY_ON

    def clause(self, tape):
        return Clause(next(self.clauses), CARRY_ON)


class Stage:
    def __init__(self, thinker=None, **settings):
        self.thinker, self.settled, self.sound, self.most_in_flight = thinker or Scripted(), [], "", 0
        self.motor = Motor(lambda text: np.array(list(map(ord, text)), np.float32))
        self.controller = Controller(
            self.thinker, self.motor, SpeechConfig(**settings), lambda _: None, self.settled.append
        )

    def run(self, *script):
        """Text is what the user says, None is their silence, and a number is that many samples of time."""
        for item in script:
            if not isinstance(item, int):
                self.controller.heard.append(SILENCE if item is None else user(item))
            for _ in range(item if isinstance(item, int) else 0):
                self.think()
                self.sound += "".join(chr(int(sample)) for sample in self.motor.play(1) if sample)
            self.think()
        return " ".join(map(shown, self.tape))

    def think(self):
        while self.controller.advance():
            self.most_in_flight = max(self.most_in_flight, self.motor.in_flight)
        self.motor.synthesise()

    @property
    def tape(self):
        return joined(self.settled + self.controller.tape)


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
    assert f"{OPENING} <user>{said}" in stage.thinker.contexts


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
    (thinker := Scripted()).clauses = cycle([text])
    (stage := Stage(thinker, max_turn_clauses=5)).run("why?", 99)
    assert not stage.controller.is_speaking
    assert stage.sound == ("" if text == "..." else text * 5)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["why?", "yeah", "stop", "enough", None, 1, 4, 9, 19]), max_size=40))
def test_whatever_happens_the_tape_is_valid_keeps_the_users_words_and_stays_short(script):
    (thinker := Scripted()).room = 12
    (stage := Stage(thinker)).run(*script, 99, None)
    assert fault_of(stage.tape) is None
    assert [e.text for e in stage.tape if e.kind is Kind.USER] == [item for item in script if isinstance(item, str)]
    assert len(stage.controller.tape) <= thinker.room
