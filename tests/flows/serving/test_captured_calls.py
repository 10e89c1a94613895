"""Calls through a real replica, then `turncue calls` and `turncue replay` on what it kept."""

import json
import shutil
from urllib.parse import urlencode

import numpy as np
import pytest
import soundfile
import soxr
from websockets.sync.client import connect

from support.commands import in_process, json_lines, wait_for
from support.listening import of_type
from support.replica import replica
from support.server import converse
from turncue import TurncueError, bundle
from turncue.audio.pcm import encode_chunk, to_int16
from turncue.client import Client
from turncue.core.ids import key_of
from turncue.corpus.captures import encode_call
from turncue.corpus.forgotten import MARKS

ODD_ID = "../<b>$(x)\x1b[2J\n=1+1 é" + "/" * 200
PLAYS, STOPS = ({"type": "playback", "active": active} for active in (True, False))


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("calls")


@pytest.fixture(scope="module")
def server(kept):
    with replica(capture={"to": str(kept), "max_minutes": 0.25}) as running:
        yield running.address


def command(kept, *arguments):
    return in_process(*arguments, "--capture", kept)


def stored(kept, call_id, count=1):
    digits = key_of("call", call_id).removeprefix("call-")
    return wait_for(lambda: len(files := list(kept.glob(f"*{digits}*"))) == count and files, 30)


def replayed(kept, call_id, *arguments):
    stored(kept, call_id)
    (found,) = json_lines(command(kept, "replay", call_id, "--json", *arguments))
    return found


@pytest.mark.parametrize(("encoding", "rate"), [("pcm16", 16000), ("mulaw", 8000), ("float32", 48000)])
def test_a_replay_gives_the_live_events_whatever_the_client_sent_and_when(server, kept, two_turns, encoding, rate):
    audio = encode_chunk(0.9 * soxr.resample(two_turns[:-40000], 16000, rate), encoding)
    messages = [audio[start : start + len(audio) // 37] for start in range(0, len(audio), len(audio) // 37)]
    commands = {2: PLAYS, 9: STOPS, 10: {"type": "update", "timeout_s": -1}, 30: {"type": "update", "timeout_s": 9}}
    commands[11] = {"type": "update", "min_silence_s": None, "eagerness": "high"}
    for place, message in sorted(commands.items(), reverse=True):
        messages.insert(place, message)
    query = f"call_id={encoding}&encoding={encoding}&sample_rate={rate}&offset=7&min_silence_s=2.5"
    ready, *said = converse(server, messages, query)
    sent = [message for message in said if message["type"] != "error"]
    found = replayed(kept, encoding)
    assert ready["call_id"] == encoding
    assert len(of_type(sent, "turn_end")) >= 2
    assert (found["live"], found["identical"]) == (sent, True)
    assert [one.get("update") for one in found["commands"][2:]] == [
        {"min_silence_s": None, "eagerness": "high"},
        {"timeout_s": 9},
    ]


def test_a_call_that_drops_or_outlasts_its_capture_replays_as_far_as_it_was_kept(server, kept, two_turns):
    with connect(f"ws://{server}/v1/stream?call_id=dropped", proxy=None) as socket:
        socket.send(to_int16(np.tile(two_turns, 9)[: 14 * 16000]).tobytes())
        while json.loads(socket.recv())["type"] != "turn_start":
            pass
    said = converse(server, [to_int16(np.tile(two_turns, 2)).tobytes()], "call_id=long")[1:]
    dropped, cut = replayed(kept, "dropped"), replayed(kept, "long")
    assert dropped["identical"] and cut["identical"]
    assert cut["live"] == [event for event in said if event["time"] <= 15] != said


def test_another_model_is_shown_beside_the_live_one_and_drawn(server, kept, two_turns, tmp_path):
    patient = shutil.copytree(bundle.resolve(None), tmp_path / "patient")
    manifest = bundle.read_manifest(patient)
    slow = manifest.thresholds["medium"].model_copy(update={"min_silence_s": 2.9, "timeout_s": 2.9})
    manifest.model_copy(update={"thresholds": manifest.thresholds | {"medium": slow}}).write(patient)
    converse(server, [to_int16(two_turns).tobytes()], "call_id=compared")
    found = replayed(kept, "compared", "--model", patient)
    assert of_type(found["replayed"], "turn_end")[0]["time"] > of_type(found["live"], "turn_end")[0]["time"]
    lines = command(kept, "replay", "compared", "--model", patient, "--plot", tmp_path / "call.svg").stdout.splitlines()
    assert {line.split()[0] for line in lines[2:-1]} == {"both", "live", "replay"}
    assert "live call" in (tmp_path / "call.svg").read_text()


def test_a_call_whose_model_has_changed_still_shows_its_live_events(kept, two_turns, tmp_path):
    model = shutil.copytree(bundle.resolve(None), tmp_path / "model")
    with replica(model=str(model), capture={"to": str(kept)}) as running:
        said = converse(running.address, [to_int16(two_turns[:30000]).tobytes()], "call_id=orphan")[1:]
    bundle.read_manifest(model).model_copy(update={"recipe": "another"}).write(model)
    found = replayed(kept, "orphan")
    assert (found["live"], found["replayed"], found["identical"]) == (said, None, None)
    assert replayed(kept, "orphan", "--model", "bundled")["identical"]


def test_calls_are_found_by_id_time_and_trouble_and_ids_stay_text(server, kept, two_turns, tmp_path):
    with Client(server, caller_id=ODD_ID).stream(call_id=ODD_ID) as stream:
        stream.push(np.zeros(16000, np.int16))
        stream.close()
    converse(server, [to_int16(two_turns).tobytes()], "call_id=answered&caller_id=+15550100")
    stored(kept, ODD_ID), stored(kept, "answered")

    def ids(*arguments):
        return [call["call_id"] for call in json_lines(command(kept, "calls", "--json", *arguments))]

    assert ids("--caller", ODD_ID) == ids("--call", ODD_ID) == [ODD_ID]
    assert ids("--caller", "+15550100", "--since", "1h", "--until", "2999-01-01") == ["answered"]
    assert ids("--until", "1h") == ids("--caller", "nobody") == []
    assert ODD_ID in ids("--trouble", "Unanswered") and "answered" not in ids("--trouble", "unanswered")
    assert len(ids("--limit", 1)) == 1
    table = command(kept, "calls", "--call", ODD_ID).stdout
    assert len(table.splitlines()) == 2 and "\\x1b[2J\\n" in table
    assert "\x1b" not in command(kept, "replay", ODD_ID, "--plot", tmp_path / "call.svg").stdout
    assert "<b>" not in (tmp_path / "call.svg").read_text()
    assert all(file.name.replace("-", "").removesuffix(".flac").isalnum() for file in kept.glob("call*"))
    assert converse(server, [], urlencode({"caller_id": "x" * 257}))[0]["message"].endswith("and has 257")
    for wrong in (["--since", "last week"], ["--trouble", "cut"], ["--caller", " "]):
        with pytest.raises(TurncueError, match=r"not a time|no kind of trouble|is empty"):
            ids(*wrong)


def test_a_client_that_reconnects_keeps_the_id_that_the_server_made_up(tmp_path, two_turns):
    audio, settings = to_int16(two_turns), {"capture": {"to": str(tmp_path)}}
    with replica(**settings) as first:
        stream = Client(first.address).stream()
        stream.playback = True
        stream.push(audio[:20000])
        first.end_calls()
    with replica(int(first.address.split(":")[1]), **settings):
        stream.push(audio[20000:60000])
        stream.close()
    (call,) = json_lines(command(tmp_path, "calls", "--json"))
    assert (call["call_id"], len(call["files"]), call["seconds"]) == (stream.call_id, 2, 3.75)
    assert [part["identical"] for part in json_lines(command(tmp_path, "replay", stream.call_id, "--json"))] == [
        True
    ] * 2


def test_a_call_is_not_kept_with_neither_id_nor_playback_nor_once_its_caller_is_forgotten(tmp_path, two_turns):
    (tmp_path / MARKS).mkdir()
    (tmp_path / MARKS / key_of("caller", "gone")).touch()
    with replica(capture={"to": str(tmp_path)}) as running:
        for query in ("", "caller_id=gone", "caller_id=here"):
            converse(running.address, [to_int16(two_turns[:8000]).tobytes()], query)
    assert [call["caller_id"] for call in json_lines(command(tmp_path, "calls", "--json"))] == ["here"]


def test_old_renamed_and_damaged_files_are_listed(server, kept, detector, two_turns, tmp_path):
    converse(server, [to_int16(two_turns[:8000]).tobytes()], "call_id=renamed")
    shutil.copy(*stored(kept, "renamed"), tmp_path / "ticket 7.flac")
    soundfile.write(tmp_path / "song.flac", two_turns[:800], 16000)
    (tmp_path / f"call-5-{'0' * 32}.flac").write_bytes(b"fLaC")
    old = f"call-9-{'a' * 32}"
    (tmp_path / f"{old}.flac").write_bytes(encode_call(to_int16(two_turns), 16000, [(0, 1)], detector.manifest.name))
    renamed, early, damaged = json_lines(command(tmp_path, "calls", "--json"))
    assert (renamed["call_id"], early["call_id"], early["turns"]) == ("renamed", old, None)
    assert damaged["problem"].endswith("not a FLAC file, or a damaged one")
    (found,) = json_lines(command(tmp_path, "replay", old, "--json"))
    assert found["live"] is None and of_type(found["replayed"], "turn_end")
