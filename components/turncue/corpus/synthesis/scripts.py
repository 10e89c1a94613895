"""What synthetic callers say, and where they pause."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from turncue.corpus.schema import Label
from turncue.corpus.synthesis import phrasebook

_QUESTION = re.compile(
    r"(?:(?:so|and|well|but|um|uh) )*(?:what|when|where|who|why|how|which|"
    r"(?:can|could|would|will|do|does|did|is|are|have|has|should|may) (?:you|i|we|it|there|they|that|the|my))\b",
    re.IGNORECASE,
)
# How often each kind of turn is drawn.
MIX = {"request": 34, "call": 22, "halting": 10, "reply": 18, "dictation": 8, "objection": 4, "abandoned": 4}


@dataclass(frozen=True)
class Phrase:
    """Spoken in one breath. A final comma makes a voice sound unfinished."""

    text: str
    pause_s: float = 0.0


@dataclass(frozen=True)
class Script:
    kind: str
    phrases: tuple[Phrase, ...]
    label: Label = Label.COMPLETE
    lead_in: bool = False  # the first phrase alone would be a backchannel


def finished(text: str) -> str:
    text = text.strip().rstrip(",;:")
    return text if text[-1] in ".?!" else text + ("?" if _QUESTION.match(text) else ".")


def unfinished(text: str) -> str:
    return text.strip().rstrip(".?!,;:") + ","


def _hesitation_s(rng: Random) -> float:
    return min(2.0, 0.2 + rng.lognormvariate(-1.1, 0.8))


def request(text: str, rng: Random) -> Script:
    """Written text as someone might say it: with hesitations, fillers and restarts."""
    phrases = []
    for sentence in re.split(r"(?<=[.?!])\s+", text.strip()):
        words = sentence.split()
        while len(words) > 2 and rng.random() < 0.45:
            cut = rng.randrange(1, len(words))
            filler = f", {rng.choice(phrasebook.FILLERS)}" if rng.random() < 0.3 else ""
            phrases.append(Phrase(unfinished(" ".join(words[:cut]).rstrip(",") + filler), _hesitation_s(rng)))
            restarts = rng.random() < 0.12
            words = words[max(0, cut - 2) if restarts else cut :]
        phrases.append(Phrase(finished(" ".join(words)), rng.uniform(0.15, 0.4)))
    return Script("request", tuple(phrases))


def halting(text: str, rng: Random) -> Script:
    """Someone searching for words says a few at a time, and their voice may fall as if each group were the last."""
    words, phrases, slowness = text.split(), [], rng.uniform(1, 1.8)
    while (size := rng.randint(1, 3)) < len(words):
        group = unfinished(" ".join(words[:size]))[:-1] + rng.choice(",,.")
        phrases.append(Phrase(group, min(2.0, slowness * _hesitation_s(rng))))
        words = words[size:]
    ending = finished(text)[-1]
    return Script("halting", (*phrases, Phrase(unfinished(" ".join(words))[:-1] + ending)))


def abandoned(text: str, rng: Random) -> Script:
    words = text.split()
    said = " ".join(words[: rng.randrange(1, max(2, len(words) - 1))])
    phrase = Phrase(unfinished(f"{said.rstrip(',.?!')} {rng.choice(phrasebook.DANGLERS)}"))
    return Script("abandoned", (phrase,), Label.INCOMPLETE)


def objection(text: str, rng: Random) -> Script:
    """Starts like a backchannel and turns into a request."""
    lead_in = Phrase(unfinished(rng.choice(phrasebook.BACKCHANNELS)), rng.uniform(0.03, 0.3))
    rest = Phrase(finished(f"{rng.choice(['but', 'but', 'but', 'and', 'actually', 'so'])} {text}"))
    return Script("objection", (lead_in, rest), lead_in=True)


def dictation(rng: Random) -> Script:
    kind, groups = phrasebook.dictation(rng)
    held = [Phrase(unfinished(group), rng.uniform(0.4, 1.4)) for group in groups[:-1]]
    return Script(f"dictation-{kind}", (*held, Phrase(finished(groups[-1]))))


def short_reply(rng: Random) -> Script:
    if rng.random() < 0.45:
        phrase = Phrase(rng.choice(phrasebook.BACKCHANNELS) + rng.choice("..!"))
        return Script("backchannel", (phrase,), Label.BACKCHANNEL)
    return Script("answer", (Phrase(finished(phrasebook.expand("{answer}", rng))),))


def draw(
    rng: Random, sentences: Sequence[str] = (), call_turns: Sequence[Script] = (), kinds: Sequence[str] = tuple(MIX)
) -> Script:
    """One script of one of `kinds`. With no texts given, the built-in phrasebook supplies them."""
    text = rng.choice(sentences) if sentences and rng.random() < 0.9 else phrasebook.request(rng)
    makers: dict[str, Callable[[], Script]] = {
        "request": lambda: request(text, rng),
        "call": lambda: rng.choice(call_turns) if call_turns else request(text, rng),
        "halting": lambda: halting(text, rng),
        "reply": lambda: short_reply(rng),
        "dictation": lambda: dictation(rng),
        "objection": lambda: objection(text, rng),
        "abandoned": lambda: abandoned(text, rng),
    }
    return makers[rng.choices(kinds, [MIX[kind] for kind in kinds])[0]]()
