"""Spans of speech into user chunks, in the paper's two modes of perception."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from os.path import commonprefix
from typing import Protocol

from turncue.core.clauses import has_words
from turncue.core.clock import Samples
from turncue.tape.config import Perception, SpeechConfig
from turncue.tape.format.words import spoken_through, words_of
from turncue.tape.runtime.perception import SpanFinder, Speech
from turncue.tape.runtime.stt import load_stt


class Reader(Protocol):
    reads_unfinished: bool

    def __call__(self, span: Speech) -> list[str]:
        """The chunks that it has not given before."""


class PauseReader:
    reads_unfinished = False

    def __init__(self, stt: Callable[[Samples], str]) -> None:
        self._stt = stt

    def __call__(self, span: Speech) -> list[str]:
        return [text] if has_words(text := self._stt(span.samples)) else []


class WordReader:
    """Reads a span again as it grows. A word is given once two readings agree on it and another word follows it."""

    reads_unfinished = True

    def __init__(self, words_after: Callable[[Samples, Sequence[str]], list[str]]) -> None:
        self._words_after = words_after
        self._given, self._unsure, self._read_until = list[str](), list[str](), -1.0

    def __call__(self, span: Speech) -> list[str]:
        earlier, is_opening = self._unsure, not self._given
        # The reading from the start of a pause still holds when the pause has ended the span.
        if span.end != self._read_until:
            self._unsure, self._read_until = self._words_after(span.samples, self._given), span.end
        if span.is_over:
            words, self._given, self._unsure = words_of(" ".join(self._unsure)), [], []
        else:
            agreed = len(commonprefix([_plain(earlier), _plain(self._unsure[:-1])]))  # noqa: RUF071
            sure, self._unsure = self._unsure[:agreed], self._unsure[agreed:]
            words, self._given = list(map(spoken_through, sure)), self._given + sure
        if words and is_opening:
            words[0] = words[0][0].upper() + words[0][1:]
        return words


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
