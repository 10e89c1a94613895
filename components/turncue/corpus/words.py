"""Words in scripts that put no space between them."""

import re

# How many characters make a word, roughly: Thai to Myanmar and Khmer, kana, and Han.
_CHARACTERS_PER_WORD = {"\u0e00-\u109f\u1780-\u17ff": 4, "\u3040-\u30ff": 2.5, "\u3400-\u9fff": 1.5}
UNSPACED = "".join(_CHARACTERS_PER_WORD)


def word_count(text: str) -> float:
    spaced = [word for word in re.sub(f"[{UNSPACED}]", " ", text).split() if re.search(r"\w", word)]
    unspaced = sum(len(re.findall(f"[{script}]", text)) / size for script, size in _CHARACTERS_PER_WORD.items())
    return len(spaced) + unspaced
