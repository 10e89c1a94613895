"""Which steps of a scene a network that sleeps would hear. The stream's own gate decides."""

from collections import deque

import numpy as np
from numpy.random import Generator

from turncue.audio.pcm import to_float
from turncue.audio.spans import within
from turncue.bundle.policy import Policy, SleepConfig
from turncue.core.clock import STEP_S, step_ends
from turncue.core.states import State, probe
from turncue.streaming.events import FrameProbabilities
from turncue.streaming.machine import TurnMachine
from turncue.streaming.sleep import SleepGate, loudness
from turncue.turnfsm.config import TargetSchedule
from turncue.turnfsm.data.store import Scene
from turncue.turnfsm.data.targets import targets_for
from turncue.turnfsm.data.timeline import Turn

_IN_DOUBT_SHARE = 0.5


def through_the_gate(scene: Scene, config: SleepConfig, rng: Generator) -> Scene:
    """A whole scene's audio, as heard by a network that is always right or, by chance, by one that is always in doubt.

    The first sleeps soon after a turn's end or a noise, but not in a hold. With only that, a network would learn that
    every long silence is a hold. The steps that only the second hears count for more, to make up for the other scenes.
    """
    audio, turns = to_float(scene.array.ravel()).reshape(scene.array.shape), scene.turns
    right = right_answers(turns, len(audio))
    heard = steps_heard(audio, right, config)
    weights = heard.astype(np.float32)
    if rng.random() < _IN_DOUBT_SHARE:
        sounds = within(step_ends(len(audio)), [span for turn in turns for span in turn.spans])
        in_doubt = np.column_stack([np.maximum(right[:, 0], sounds), np.zeros(len(audio))])
        weights[steps_heard(audio, in_doubt, config) & ~heard] = 1 / _IN_DOUBT_SHARE
    return Scene(scene.array[weights > 0], turns, weights)


def right_answers(turns: list[Turn], steps: int) -> np.ndarray:
    """Each step's `p_speech` and `p_end`. They are the labels' alone, so that no teacher sleeps through a hold."""
    targets = targets_for(turns, steps, TargetSchedule(teacher_weight=0))
    answers = targets.answers
    speech = answers[:, [probe(State.SILENCE), probe(State.SILENCE, playback=True)], State.LISTEN].max(1)
    # An excerpt has targets only for playback.
    asked = np.where(targets.sampling_rate[:, probe(State.LISTEN)], probe(State.LISTEN), probe(State.LISTEN, True))
    return np.column_stack([speech, answers[np.arange(steps), asked][:, [State.SUBMIT, State.BACKCHANNEL]].sum(1)])


def steps_heard(audio: np.ndarray, answers: np.ndarray, config: SleepConfig) -> np.ndarray:
    """Which rows of `audio` a stream gives to a network that answers with these `p_speech` and `p_end`."""
    gate, machine, heard = SleepGate(config), TurnMachine(Policy()), np.zeros(len(audio), bool)
    missed = deque[int](maxlen=config.steps_before)
    for step, (level, (p_speech, p_end)) in enumerate(zip(map(loudness, audio), answers.tolist(), strict=True)):
        if gate.passes(level, machine.in_turn):
            heard[[*missed, step]] = True
            missed.clear()
            gate.heard(said := FrameProbabilities(p_speech, p_end, 1, 0, 0, 0, level))
        else:
            missed.append(step)
            said = gate.slept(audio[step], level)
        machine.step((step + 1) * STEP_S, said)
    return heard
