"""Has the user speak over the agent in chats.

STT's text looks like a chat's, and in chats nobody overlaps. Left so, a small model never yields.
"""

from collections.abc import Iterator
from itertools import takewhile

from numpy.random import Generator

from turncue.tape.format.entries import SILENCE, Entry, Kind, Tape, Token, agent, joined, token, user
from turncue.tape.format.events import is_backchannel

_BACKCHANNELS = ("Yeah.", "Mm-hmm.", "Uh-huh.", "Okay.", "Right.", "Sure.", "I see.", "Yes.", "Mhm.", "Oh, okay.")
_STOPS = ("Stop.", "Wait.", "No.", "Hold on.", "No, no.", "Wait, stop!", "Hang on.", "Sorry?")
_BACKCHANNEL_SHARE, _STOP_SHARE, _LATE_SHARE = 0.4, 0.45, 0.2


def with_overlaps(chat: Tape, share: float, rng: Generator) -> Tape:
    """`share` of the agent's clauses get a backchannel, or are cut short by the user's next turn."""
    tape, rest = list[Entry](), chat[::-1]
    while rest:
        if (entry := rest.pop()).kind is not Kind.AGENT or rng.random() >= share:
            tape.append(entry)
            continue
        words = entry.text.split(" ")
        cut = int(rng.integers(len(words)))
        heard, unheard = agent(" ".join(words[:cut])), agent(" ".join(words[cut:]))
        if tape[-1] == token(Token.START_SPEAKING) and not cut:
            tape.append(entry)  # nothing has been played yet
        elif rng.random() < _BACKCHANNEL_SHARE:
            tape += [heard, user(str(rng.choice(_BACKCHANNELS))), token(Token.CONTINUE_SPEAKING), unheard]
        else:
            ahead = list(takewhile(lambda one: one != token(Token.START_SPEAKING), reversed(rest)))
            if not (said := " ".join(one.text for one in ahead if one.kind is Kind.USER)):
                tape.append(entry)
                continue
            tape += [heard, *_interruption(said, rng)]
            del rest[-len(ahead) :]
    return joined(tape)


def _interruption(said: str, rng: Generator) -> Iterator[Entry]:
    """Up to where the agent's reply to it begins."""
    if is_backchannel(said) or rng.random() < _STOP_SHARE:
        yield from (user(str(rng.choice(_STOPS))), token(Token.YIELD), user(said))
        return
    # A request that begins as a backchannel does is still a request.
    opening = f"{rng.choice(_BACKCHANNELS)[:-1]}, but {said[0].lower()}" if rng.random() < _LATE_SHARE else said[0]
    yield from (user(opening + said[1:]), token(Token.YIELD), SILENCE)
