import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from turncue.bundle.policy import Policy
from turncue.streaming.aio.continuity import Continuity
from turncue.streaming.events import FrameProbabilities
from turncue.streaming.machine import TurnMachine

LETTERS = {"turn_start": "S", "turn_ending": "e", "turn_resumed": "r", "interrupt": "i", "turn_end": "E"}


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.sets(st.integers(1, 299), max_size=6))
def test_sessions_that_disagree_about_what_they_replay_still_give_whole_turns(seed, losses):
    rng, continuity, events = np.random.default_rng(seed), Continuity(0), []
    playback = rng.random(10).repeat(30) < 0.4
    for until in [*sorted(losses), 300]:
        continuity.begin_session()
        machine, probabilities = TurnMachine(Policy()), rng.random((60, 6)).repeat(5, 0) ** [2, 1, 1, 4, 1, 1]
        for step in range(int(np.ceil(continuity.resume_at / 0.08 - 1e-6)), until):
            time = round(0.08 * (step + 1), 6)
            for event in machine.step(time, FrameProbabilities(*probabilities[step]), playback[step]):
                events += continuity.take(event)
            events += continuity.reached(time) if step % 25 == 24 or step == 299 else []
    for event in machine.close(24):
        events += continuity.take(event)

    spelled = "".join(LETTERS.get(event.type, "X") for event in events)
    assert re.fullmatch("(S(er)*e?[EX])*", spelled.replace("i", ""))
    assert not re.search("i[er]*[iX]", spelled)
    assert [event.time for event in events] == sorted(event.time for event in events)
    assert [event.turn for event in events] == np.cumsum([letter == "S" for letter in spelled]).tolist()
