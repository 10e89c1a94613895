"""What synthetic callers say, and where they pause."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from turncue.corpus.schema import Label
from turncue.synthesis import phrasebook

_QUESTION = re.compile(
    r"(?:(?:so|and|well|but|um|uh) )*(?:what|when|where|who|why|how|which|"
    r"(?:can|could|would|will|do|does|did|is|are|have|has|should|may) (?:you|i|we|it|there|they|that|the|my))\b",
    re.IGNORECASE,
)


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


def abandoned(text: str, rng: Random) -> Script:
    words = text.split()
    said = " ".join(words[: rng.randrange(1, max(2, len(words) - 1))])
    return Script(
        "abandoned", (Phrase(unfinished(f"{said.rstrip(',.?!')} {rng.choice(phrasebook.DANGLERS)}")),), Label.INCOMPLETE
    )


def objection(text: str, rng: Random) -> Script:
    """Starts like a backchannel and turns into a request."""
    lead_in = Phrase(unfinished(rng.choice(phrasebook.BACKCHANNELS)), rng.uniform(0.03, 0.3))
    rest = Phrase(finished(f"{rng.choice(['but', 'but', 'and', 'actually'])} {text}"))
    return Script("objection", (lead_in, rest), lead_in=True)


def dictation(rng: Random) -> Script:
    kind, groups = phrasebook.dictation(rng)
    held = [Phrase(unfinished(group), rng.uniform(0.3, 1.1)) for group in groups[:-1]]
    return Script(kind, (*held, Phrase(finished(groups[-1]))))


def short_reply(rng: Random) -> Script:
    if rng.random() < 0.45:
        return Script("backchannel", (Phrase(rng.choice(phrasebook.BACKCHANNELS) + "."),), Label.BACKCHANNEL)
    return Script("answer", (Phrase(finished(phrasebook.short_answer(rng))),))


def draw(rng: Random, sentences: Sequence[str] = (), call_turns: Sequence[Script] = ()) -> Script:
    """One script from the whole mix. With no texts given, the built-in phrasebook supplies them."""
    if call_turns and rng.random() < 0.3:
        return rng.choice(call_turns)
    text = rng.choice(sentences) if sentences and rng.random() < 0.9 else phrasebook.request(rng)
    makers = {
        lambda: request(text, rng): 0.52,
        lambda: short_reply(rng): 0.28,
        lambda: dictation(rng): 0.1,
        lambda: objection(text, rng): 0.05,
        lambda: abandoned(text, rng): 0.05,
    }
    return rng.choices(list(makers), list(makers.values()))[0]()
