import json
from itertools import product

import pytest

from turncue import TurncueError
from turncue.tape.config import CallConfig, SpeechConfig
from turncue.tape.data import punctuator
from turncue.tape.data.calls import call_tape
from turncue.tape.data.punctuated_text import punctuated_turns
from turncue.tape.data.punctuator import Punctuator
from turncue.tape.data.sources import find_parts
from turncue.tape.data.transcripts import call_of
from turncue.tape.format.entries import as_lines

THINGS = ["ticket", "bus", "room", "card", "table", "seat", "flight", "train", "car", "bag", "key", "map"]
TURNS = [
    turn
    for one, other in product(THINGS, repeat=2)
    for turn in (f"Well, the {one} is here. Do you want a {other}?", f"I have the {one}, but no {other}.")
]


@pytest.fixture(scope="module")
def learned():
    return Punctuator.learned(TURNS)


def agents_side(text, learned, seconds_for_a_word=0.3):
    words = [(2 + n * seconds_for_a_word, 2.3 + n * seconds_for_a_word, word) for n, word in enumerate(text.split())]
    call = call_of("call", {"user": [(0, 1.9, "hi")], "agent": words})
    return as_lines(call_tape(call, CallConfig(), SpeechConfig(), "word", learned)[1]).split("[S.SPEAK] ")[1]


def test_an_unpunctuated_side_gets_the_clauses_of_the_datas_text_even_around_new_words(learned):
    said = "well the boat is here do you want a hat"
    assert agents_side(said, learned) == "well, [C.SPEAK] the boat is here. [C.SPEAK] do you want a hat?"
    assert agents_side(said, None) == said


def test_a_long_silence_ends_a_sentence_and_a_punctuated_side_is_left_alone(learned):
    assert agents_side("the boat", learned, seconds_for_a_word=1.4) == "the. [C.SPEAK] boat."
    assert agents_side("well the boat, is here", learned) == "well the boat, [C.SPEAK] is here"


def test_too_little_text_teaches_nothing_and_text_with_no_inner_marks_teaches_none():
    assert Punctuator.learned(TURNS[:20]) is None
    assert Punctuator.learned(["so it goes."] * 700).marks([["well", "so", "then"]]) == ["", "", "."]


def test_it_is_stored_with_a_version(learned, tmp_path, monkeypatch):
    assert Punctuator.found_in(tmp_path) is None
    learned.save(tmp_path)
    assert (Punctuator.found_in(tmp_path).weights == learned.weights).all()
    monkeypatch.setattr(punctuator, "FORMAT_VERSION", 0)
    with pytest.raises(TurncueError, match="format 1 needs a newer turncue"):
        Punctuator.found_in(tmp_path)


def test_it_learns_from_punctuated_sides_and_chats_that_are_admitted(tmp_path):
    sides = [("1", "a", "Hello, there."), ("1", "b", "no marks here"), ("2", "a", "Held, out."), ("3", "a", None)]
    calls = [{"conversation": call, "speaker": who, "start": 0, "end": 1, "text": text} for call, who, text in sides]
    calls[-1]["start"] = "damaged"
    chat = {"messages": [{"role": "user", "content": "Is it?"}, {"role": "assistant", "content": "It is."}]}
    (tmp_path / "calls.json").write_text(json.dumps(calls))
    (tmp_path / "chats.json").write_text(json.dumps([chat, chat]))
    found = [punctuated_turns(part, 4, lambda tape: tape.id != "2") for part in find_parts([tmp_path])]
    assert found == [["Hello, there."], ["Is it?", "It is."]]
