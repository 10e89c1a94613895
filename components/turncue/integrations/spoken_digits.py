"""The digits in a recogniser's transcript, whether it writes figures or English words."""

import re

_UNITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TEENS = ("ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen")
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_REPEATS = {"double": 2, "triple": 3}
_ZEROS = {"hundred": "00", "thousand": "000"}
_BETWEEN_GROUPS = ("uh", "um", "er", "erm", "dash", "hyphen")


def figures_of(word: str) -> str | None:
    if word in ("oh", "o"):
        return "0"
    if word in _UNITS + _TEENS:
        return str((_UNITS + _TEENS).index(word))
    if word in _TENS:
        return str(20 + 10 * _TENS.index(word))
    return word if word.isascii() and word.isdigit() else None


def final_digits(transcript: str) -> str:
    """Those that it ends in, after any "+". Another word starts them afresh, as in "no, sorry"."""
    digits, repeats, last = "", 1, ""
    for word in re.findall(r"\d+|[a-z]+|\+", transcript.lower()):
        if figures := figures_of(word):
            is_compound = last in _TENS and word in _UNITS[1:]
            digits, repeats = (digits[:-1] if is_compound else digits) + repeats * figures, 1
        elif word in _REPEATS:
            repeats = _REPEATS[word]
        elif word in _ZEROS:
            digits += _ZEROS[word]
        elif word not in _BETWEEN_GROUPS:
            digits, repeats = "+" if word in ("+", "plus") else "", 1
        last = word
    return "" if last in _REPEATS or last in _BETWEEN_GROUPS else digits


def passes_luhn(digits: str) -> bool:
    """The check that every payment card's number passes."""
    weighted = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(value // 10 + value % 10 for value in weighted) % 10 == 0
