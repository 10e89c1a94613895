"""Spans of speech into user chunks, in the paper's two modes of perception."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from os.path import commonprefix
from typing import Protocol

from turncue.core.clauses import has_words
from turncue.core.clock import Samples
from turncue.tape.config import Perception, SpeechConfig
from turncue.tape.format.words import over_the_agent, spoken_through, words_of
from turncue.tape.runtime.perception import SpanFinder, Speech
from turncue.tape.runtime.stt import load_stt

_MOST_VAIN_READINGS = 2


class Reader(Protocol):
    reads_unfinished: bool

    def __call__(self, span: Speech, is_overlap: bool = False) -> list[str]:
        """The chunks that it has not given before."""


class PauseReader:
    reads_unfinished = False

    def __init__(self, stt: Callable[[Samples], str]) -> None:
        self._stt = stt

    def __call__(self, span: Speech, is_overlap: bool = False) -> list[str]:
        return [text] if has_words(text := self._stt(span.samples)) else []


class WordReader:
    """Reads a span again as it grows. A word is given once two readings agree on it, and another word follows it.

    Over the agent, a late word costs more than a wrong one. None need follow it then, nor is a third reading doubted.
    """

    reads_unfinished = True

    def __init__(self, words_after: Callable[[Samples, Sequence[str]], list[str]]) -> None:
        self._words_after = words_after
        self._given, self._unsure = list[str](), list[str]()
        self._read_until, self._vain_readings = -1.0, 0

    def __call__(self, span: Speech, is_overlap: bool = False) -> list[str]:
        earlier, is_opening = self._unsure, not self._given
        # What was read as a pause began still holds when that pause has ended the span.
        if not (span.is_over and span.end == self._read_until and (self._given or self._unsure)):
            self._unsure, self._read_until = self._words_after(span.samples, self._given), span.end
        if span.is_over:
            words = words_of(" ".join(self._unsure))
            self._given, self._unsure, self._vain_readings = [], [], 0
        else:
            count = self._sure_of(earlier, is_overlap)
            sure, self._unsure = self._unsure[:count], self._unsure[count:]
            words, self._given = list(map(spoken_through, sure)), self._given + sure
            self._vain_readings = 0 if sure or not self._unsure else self._vain_readings + 1
        if is_overlap:
            words = list(map(over_the_agent, words))
        if words and is_opening:
            words[0] = words[0][0].upper() + words[0][1:]
        return words

    def _sure_of(self, earlier: Sequence[str], is_overlap: bool) -> int:
        candidates = self._unsure if is_overlap else self._unsure[:-1]
        agreed = len(commonprefix([_plain(earlier), _plain(candidates)]))  # noqa: RUF071
        return max(agreed, 1) if is_overlap and self._vain_readings >= _MOST_VAIN_READINGS else agreed


def _plain(words: Sequence[str]) -> list[str]:
    return [re.sub(r"\W", "", word.lower()) for word in words]


def load_reader(config: SpeechConfig, perception: Perception) -> Reader:
    stt = load_stt(config)
    return WordReader(stt.words_after) if perception == "word" else PauseReader(stt)


def heard_spans(samples: Samples, reader: Reader) -> Iterator[tuple[float, float, str]]:
    """Each span's times, and all that a conversation would have heard in it."""
    finder, chunks = SpanFinder(reader.reads_unfinished), list[str]()
    for found in chain(finder.push(samples), finder.close()):
        if isinstance(found, Speech):
            chunks += reader(found)
            if found.is_over and chunks:
                yield found.start, found.end, " ".join(chunks)
                chunks = []
