"""A scripted model, and a voice that takes one sample for each character."""

from itertools import cycle

import numpy as np

from turncue.tape.config import SpeechConfig
from turncue.tape.format.entries import LEGAL_IN_LISTEN, LEGAL_IN_SPEAK, SILENCE, Token, joined, shown, user
from turncue.tape.runtime.control import Controller
from turncue.tape.runtime.player import Player
from turncue.tape.runtime.policy import Clause

CARRY_ON, FINISH, YIELD = LEGAL_IN_SPEAK
REPLY = ["one two three four,", "five six,", "seven."]


class Scripted:
    """It answers a question with REPLY. Over its own speech, it does what the user's last word names."""

    room = 1000

    def __init__(self, perception="pause"):
        self.perception, self.clauses, self.contexts = perception, cycle(REPLY), []

    def length(self, tape):
        return len(tape)

    def decide(self, tape, allowed):
        self.contexts.append(" ".join(map(shown, tape)))
        last = tape[-1].text
        if allowed == LEGAL_IN_LISTEN:
            return Token.START_SPEAKING if last.endswith("?") else Token.CONTINUE_LISTENING
        if allowed == LEGAL_IN_SPEAK:
            return {"stop": YIELD, "enough": FINISH}.get(last.lower(), CARRY_ON)
        return FINISH if last.endswith(".") else CARRY_ON

    def clause(self, tape):
        return Clause(next(self.clauses), CARRY_ON)


class Stage:
    def __init__(self, policy=None, **settings):
        self.policy, self.settled, self.sound, self.most_in_flight = policy or Scripted(), [], "", 0
        self.player = Player(lambda text: np.array(list(map(ord, text)), np.float32))
        self.controller = Controller(
            self.policy, self.player, SpeechConfig(**settings), lambda _: None, self.settled.append
        )

    def run(self, *script):
        """Text is what the user says, None is their silence, and a number is that many samples of time."""
        for item in script:
            if not isinstance(item, int):
                self.controller.heard.append(SILENCE if item is None else user(item))
            for _ in range(item if isinstance(item, int) else 0):
                self.think()
                self.sound += "".join(chr(int(sample)) for sample in self.player.play(1) if sample)
            self.think()
        return " ".join(map(shown, self.tape))

    def think(self):
        while self.controller.advance():
            self.most_in_flight = max(self.most_in_flight, self.player.in_flight)
        self.player.synthesise()

    @property
    def tape(self):
        return joined(self.settled + self.controller.tape)
