"""What kind of answer the agent's last utterance asks for."""

import re

from turncue.bundle.policy import Expect

_LENGTHS = {r"\b(phone|mobile|cell)\b": 10, r"\bcard number\b": 16}


def expected_answer(agent_text: str) -> Expect | None:
    """None when unsure, or outside English."""
    text = agent_text.lower()
    if re.search(r"\b(could|can|please) (you )?spell\b", text):
        return "spelling"
    return "digits" if re.search(r"\bwhat(?:'s| is) your \w+ number\b", text) else None


def is_whole_number(transcript: str, agent_text: str) -> bool:
    """Whether the user has said all of the number that the agent asked for."""
    digits = sum(map(str.isdigit, transcript))
    return any(re.search(name, agent_text.lower()) and digits == length for name, length in _LENGTHS.items())
