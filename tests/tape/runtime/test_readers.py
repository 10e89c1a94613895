import numpy as np
import pytest

from turncue import TurncueError
from turncue.evaluation.metrics.word_errors import word_error_rate
from turncue.tape.config import SpeechConfig
from turncue.tape.runtime.perception import SpanFinder, Speech
from turncue.tape.runtime.readers import WordReader, load_reader
from turncue.tape.runtime.stt import load_stt

TINY = SpeechConfig(recogniser="openai/whisper-tiny", beams=1)


def given(*readings, is_overlap=False):
    """After each reading of one growing span, and then when a pause has ended it."""
    whole = iter(readings)
    reader = WordReader(lambda _, said: next(whole).split()[len(said) :])
    spans = [Speech(0, end, np.zeros(0), is_over=False) for end in range(len(readings))]
    return [" ".join(reader(span, is_overlap)) for span in [*spans, spans[-1]._replace(is_over=True)]]


def test_a_word_waits_for_a_second_reading_and_for_the_next_word_and_only_the_last_ends_a_sentence():
    readings = "Thank you.", "i want.", "i want. A", "i want. A bus."
    assert given(*readings) == ["", "", "I want,", "A", "bus."]


def test_over_the_agent_a_word_waits_less_and_has_no_mark():
    assert given("No", "No.", "No.") == ["", "", "", "No."]
    assert given("No", "No.", "No.", is_overlap=True) == ["", "No", "", ""]
    assert given("for", "out", "alternate route", is_overlap=True) == ["", "", "Alternate", "route"]


def test_whisper_gives_words_while_they_are_spoken(two_turns):
    reader, finder = load_reader(TINY, "word"), SpanFinder(unfinished=True)
    spans = [found for found in finder.push(two_turns[:64000]) if isinstance(found, Speech)]
    heard = [(span.end, word) for span in spans for word in reader(span)]
    assert [span.is_over for span in spans] == [False] * (len(spans) - 1) + [True]
    assert heard[0][0] < spans[0].start + 1 < spans[-1].end
    assert word_error_rate([load_stt(TINY)(spans[-1].samples)], [" ".join(word for _, word in heard)]) < 0.35


def test_word_by_word_the_language_is_found_or_named(two_turns, monkeypatch):
    stt, clip = load_stt(TINY), two_turns[:20000]
    expected = stt.words_after(clip, [])
    for language in (None, "English"):
        monkeypatch.setattr(stt, "_config", TINY.model_copy(update={"language": language}))
        assert stt.words_after(clip, []) == expected != []
    monkeypatch.setattr(stt, "_config", TINY.model_copy(update={"language": "xx"}))
    with pytest.raises(TurncueError, match="xx: openai/whisper-tiny knows no such language"):
        stt.words_after(clip, [])
