"""Real speech and the real threads, with scripted words and a scripted model."""

import numpy as np
import pytest

from support.scripted_tape import Scripted
from turncue.evaluation.scenarios import Case
from turncue.tape.config import SpeechConfig
from turncue.tape.evaluation.speaking import play_case, speaking_report
from turncue.tape.runtime.conversation import Conversation
from turncue.tape.runtime.perception import SpanFinder, Speech
from turncue.tape.runtime.readers import PauseReader, WordReader


@pytest.fixture(scope="module")
def speech(two_turns):
    """1.6 s, with no pause."""
    span = next(found for found in SpanFinder().push(two_turns) if isinstance(found, Speech))
    return two_turns[round(16000 * span.start) :][:25600]


def played(speech, kind, second, perception="word", clause_s=2.0, first="why?", gap_s=2):
    """The user says `first` from 0.4 to 2 s, and after a gap, `second`."""
    samples = np.concatenate([np.pad(speech, (6400, round(16000 * gap_s))), speech])
    spans = {"pause": (2, 2 + gap_s), "turn": (2, 3)}
    case = Case("1", kind, samples, spans.get(kind, (2 + gap_s, 3.6 + gap_s)), None if kind in spans else 2.6)

    def converse(on_message):
        def heard(_, given=()):
            return [] if given else [first if conversation.time < 2.4 else second]

        reader = WordReader(heard) if perception == "word" else PauseReader(lambda span: heard(span)[0])
        sound = np.full(round(16000 * clause_s), 0.1, np.float32)
        conversation = Conversation(Scripted(perception), reader, lambda _: sound, SpeechConfig(), on_message)
        return conversation

    return play_case(case, converse, instant=True)


def figures(*outcomes):
    return {name: found["value"] for name, found in speaking_report(outcomes).items() if "value" in found}


def test_word_by_word_it_stops_while_the_user_is_talking_and_otherwise_only_afterwards(speech):
    quick, slow = (figures(played(speech, "request", "stop", perception)) for perception in ("word", "pause"))
    assert quick["requests_stop_it_in_time"] == 1 and 0.4 < quick["stop_latency_s"] < 0.8
    assert (slow["requests_stop_it"], slow["requests_stop_it_in_time"]) == (1, 0) and slow["stop_latency_s"] > 1.6


def test_a_request_that_is_ignored_counts_against_it_and_so_does_a_backchannel_that_cuts_the_reply(speech):
    outcomes = [played(speech, *case) for case in (("request", "hm"), ("backchannel", "hm"), ("backchannel", "enough"))]
    assert figures(*outcomes) == {
        "requests_stop_it": 0,
        "requests_stop_it_in_time": 0,
        "talks_through_backchannel": 0.5,
    }
    assert outcomes[1].heard == "Hm"


def test_a_reply_that_would_end_anyway_is_not_scored(speech):
    outcomes = [played(speech, "request", "stop", clause_s=0.5), played(speech, "request", "stop", first="so")]
    report = speaking_report(outcomes)
    assert report["cases_left_out"] == {"too short a reply to talk over": 1, "no reply to talk over": 1}
    assert report.keys() == {"cases_left_out", "cases"}


@pytest.mark.parametrize(
    ("first", "gap_s", "taken_over", "spoken_into"), [("so", 2, 0, 0), ("why?", 2, 1, 1), ("why?", 0.5, 0, 1)]
)
def test_a_pause_is_taken_over_by_a_second_of_speech(speech, first, gap_s, taken_over, spoken_into):
    found = figures(played(speech, "pause", "stop", first=first, gap_s=gap_s))
    assert found == {"pauses_taken_over": taken_over, "pauses_spoken_into": spoken_into}


def test_the_response_latency_is_from_the_end_of_the_turn(speech):
    found = figures(played(speech, "turn", "so"), played(speech, "turn", "so", first="so"))
    assert found["turns_taken"] == 0.5 and 0.2 < found["response_latency_s"] < 0.45
