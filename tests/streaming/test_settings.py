"""Settings in mid-call, and `expect`, with the bundled model."""

import asyncio
import json
import shutil

import numpy as np
import pytest

from support.listening import DIGITS_WAIT_S, assert_same, hear, of_type
from turncue import Detector, TurncueError, bundle
from turncue.bundle.policy import default_answers
from turncue.client import AsyncStream


def waits(events):
    return [round(event.time - event.end, 2) for event in events if event.type == "turn_end"]


def test_expect_lasts_until_the_next_turn_end_and_the_rest_until_changed(detector, two_turns):
    usual = waits(detector.stream().push(two_turns))
    stream = detector.stream(expect="digits")
    assert waits(stream.push(two_turns)) == [DIGITS_WAIT_S, usual[1]]
    assert stream.expect is None
    stream.update(min_silence_s=2.72)  # beyond the model's timeout
    assert waits(stream.push(two_turns)) == [2.72, 2.72]
    stream.update(min_silence_s=None, timeout_s=0.32, expect="digits")
    assert waits(stream.push(two_turns)) == [0.32, 0.32]


def test_expect_can_be_kept(detector, two_turns):
    stream = detector.stream(expect="digits", keep_expect=True)
    assert (waits(stream.push(two_turns)), stream.expect) == ([DIGITS_WAIT_S] * 2, "digits")


def test_clearing_expect_in_a_pause_ends_the_turn_at_once(detector, two_turns):
    cut = round(16000 * (of_type(hear(detector, [two_turns]), "turn_end")[0]["time"] + 0.4))
    stream = detector.stream(expect="digits")
    assert not waits(stream.push(two_turns[:cut]))
    stream.expect = None
    assert len(waits(stream.push(two_turns[cut : cut + 1280]))) == 1


def test_a_least_silence_holds_for_a_yes_too(detector, two_turns):
    start = round(16000 * hear(detector, [two_turns])[0]["start"])
    word = np.pad(two_turns[: start + 8000], (0, 48000))
    assert waits(detector.stream(expect="yes_no").push(word)) == [0.16]
    assert waits(detector.stream(expect="yes_no", min_silence_s=0.96).push(word)) == [0.96]


def test_an_async_stream_takes_each_change_where_the_audio_had_got_to(detector, two_turns):
    updates = [{"expect": "digits"}, {"expect": "digits"}, {"timeout_s": np.float32(0.25)}, {"expect": "open"}]
    stream, expected = detector.stream(), []
    for update in updates:
        stream.update(**update)
        expected += stream.push(two_turns)

    async def listen():
        stream = AsyncStream(detector)
        for update in updates:
            stream.update(**update)
            stream.feed(two_turns)
        stream.update(expect="address")
        return await stream.close(), stream.expect

    events, still_expected = asyncio.run(listen())
    assert_same(*([event.to_dict() for event in each] for each in (events, expected)))
    assert still_expected == "address"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"expect": "number"}, "expect must be one of yes_no, digits"),
        ({"expect": ["digits"]}, "expect must be"),
        ({"min_silence_s": -1}, "min_silence_s must be"),
        ({"min_silence_s": True}, "min_silence_s must be"),
        ({"timeout_s": "5"}, "timeout_s must be"),
        ({"timeout_s": np.nan}, "timeout_s must be"),
        ({"timeout_s": 0}, "timeout_s must be more than 0"),
        ({"timeout_s": 1, "min_silence_s": 2}, "timeout_s must be at least min_silence_s"),
        ({"timeout": 5}, "timeout is not a setting"),
    ],
)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_wrong_value_is_refused_with_all_that_came_with_it(detector, changes, message, is_async):
    make = AsyncStream if is_async else detector.stream
    with pytest.raises(TurncueError, match=message):
        make(**changes)
    with pytest.raises(TurncueError, match=message):
        (stream := make()).update(eagerness="low", **changes)
    assert stream.settings.as_options() == {}


def test_a_bundle_decides_by_its_own_answers_and_has_defaults_for_the_rest(two_turns, tmp_path):
    path = shutil.copytree(bundle.resolve(None), tmp_path / "bundle") / bundle.MANIFEST
    fields = json.loads(path.read_text())
    path.write_text(json.dumps(fields | {"answers": {"open": {"end": 1, "timeout_s": 1.2}}}))
    detector = Detector.load(path.parent)
    assert waits(detector.stream(expect="open").push(two_turns))[0] == 1.2
    assert detector.manifest.answers["digits"] == default_answers()["digits"]
    del fields["answers"]
    path.write_text(json.dumps(fields))
    assert bundle.read_manifest(path.parent).answers == default_answers()
