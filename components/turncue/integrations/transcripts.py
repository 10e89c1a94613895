"""What a recogniser has written of a turn, and whether it asks for anything."""

import math
import re
from typing import Any, NamedTuple

_SOUND_TAGS = re.compile(r"\[.*?\]|\(.*?\)|\*[a-z ]+\*")  # as in "[cough]"
_ACKNOWLEDGEMENTS = re.compile(
    r"\b(?:thanks?(?: you)?(?: so much| very much| a lot)?|cheers|(?:that's |sounds )?(?:great|good|fine|perfect)"
    r"|no (?:problem|worries|rush)|take your time|got it|gotcha|i see|all right|alright|right|sure|cool|nice|awesome"
    r"|ok(?:ay)?|yes(?: please)?|yeah?|yep|yup|m+|m*h+m+|u+[hm]+|huh|[ao]+h+|aha|ahem|ah?choo)\b"
)


class Transcript(NamedTuple):
    text: str
    is_final: bool
    is_last: bool = False  # the STT service says that nothing more is coming
    is_typed: bool = False  # as key presses are
    source: Any = None  # the framework's own event


def words_of_request(text: str) -> list[str]:
    """Those that are more than "okay" or "thanks". In other languages than English, that is all of them."""
    words = re.findall(r"[\w'#]+", _SOUND_TAGS.sub("", text.lower().replace("\u2019", "'")))
    return _ACKNOWLEDGEMENTS.sub("", " ".join(words)).split()


class Words:
    def __init__(self) -> None:
        self.finals: list[Transcript] = []
        self.interim: Transcript | None = None
        self.is_last = False
        self.final_at = -math.inf  # in seconds of audio

    def add(self, transcript: Transcript, seconds: float) -> None:
        self.interim = transcript if transcript.text and not transcript.is_final else None
        self.is_last = transcript.is_last or transcript.is_typed
        if transcript.is_final and transcript.text:
            self.finals.append(transcript)
            self.final_at = seconds

    @property
    def transcripts(self) -> list[Transcript]:
        return [*self.finals, self.interim] if self.interim else [*self.finals]

    @property
    def text(self) -> str:
        return " ".join(transcript.text for transcript in self.transcripts)

    @property
    def are_final(self) -> bool:
        return bool(self.finals) and not self.interim

    @property
    def are_typed(self) -> bool:
        return any(transcript.is_typed for transcript in self.finals)

    @property
    def are_a_request(self) -> bool:
        """One word of an interim transcript may be half of "okay"."""
        return len(words_of_request(self.text)) > bool(self.interim)
