"""TurnFSM's states, the transitions between them, and the probes that ask the network for the next one."""

from enum import IntEnum


class State(IntEnum):
    START = 0
    SILENCE = 1
    LISTEN = 2
    SUBMIT = 3
    ACCEPT = 4
    REJECT = 5  # as noise
    REJECT_UNADDRESSED = 6
    BACKCHANNEL = 7
    INTERRUPT = 8


# The machine is first-order, so states with the same successors ask the same question and share a probe.
QUESTIONS = (State.SILENCE, State.LISTEN, State.SUBMIT)
PROBE_COUNT = 2 * len(QUESTIONS)


def asked_as(state: State) -> State:
    if state in QUESTIONS:
        return state
    return State.LISTEN if state is State.INTERRUPT else State.SILENCE


def probe(state: State, playback: bool = False) -> int:
    """The token that asks what follows `state`, given whether the agent is speaking."""
    return QUESTIONS.index(asked_as(state)) + (len(QUESTIONS) if playback else 0)


def successors(state: State, playback: bool = False) -> tuple[State, ...]:
    match asked_as(state):
        case State.LISTEN:
            return (State.LISTEN, State.SUBMIT, *((State.BACKCHANNEL, State.INTERRUPT) if playback else ()))
        case State.SUBMIT:
            return (State.ACCEPT, State.REJECT, State.REJECT_UNADDRESSED)
        case _:
            return (State.SILENCE, State.LISTEN)
