"""A replica whose models fail, whose callers change their settings, or that stops."""

import asyncio
import json
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.bundles import crashing, with_policy
from support.commands import json_lines, turncue, wait_for
from support.listening import DIGITS_WAIT_S, assert_same, hear, of_type
from support.replica import replica
from support.server import converse, last_words, metric
from support.traffic import assert_whole_turns
from turncue import Detector, bundle
from turncue.audio.pcm import to_int16
from turncue.client import Client
from turncue_flows.compute.cluster import free_port
from turncue_flows.serving.control.plan import Trial
from turncue_flows.serving.loadtest.traffic import trial
from turncue_flows.serving.replica import conversations


def greeter(running):
    return converse(running.address, [])[0]["model"]


def test_after_a_load_error_it_tries_again_and_is_out_of_sync_until_then():
    with replica() as running:
        assert metric(running.address, "in_sync") == 1
        running.spoils_transfers = True
        running.plan("next", next=bundle.resolve(None))
        wait_for(lambda: metric(running.address, "model_failures_total", model="next"), 30)
        wait_for(lambda: metric(running.address, "in_sync") == 0, 30)
        assert greeter(running) == running.champion
        running.spoils_transfers = False
        wait_for(lambda: greeter(running) == "next" and metric(running.address, "in_sync") == 1, 90)


@pytest.mark.slow
def test_a_challenger_is_failed_by_three_load_errors_and_not_by_one(tmp_path):
    with replica() as running:
        running.spoils_transfers = True
        running.plan(running.champion, Trial("first", 1, "sound", 1), sound=bundle.resolve(None))
        wait_for(lambda: metric(running.address, "model_failures_total", model="sound"), 30)
        running.spoils_transfers = False
        wait_for(lambda: greeter(running) == "sound", 30)
        assert not any(report.failed for report in running.reports)

        running.plan(running.champion, Trial("second", 1, "broken", 1), broken=crashing(tmp_path / "broken", 0))
        wait_for(lambda: any(report.failed for report in running.reports), 60)
        assert metric(running.address, "model_failures_total", model="broken") == 3


@pytest.mark.parametrize(
    "moment", ["in a turn", *(pytest.param(one, marks=pytest.mark.slow) for one in ("at its end", "between turns"))]
)
def test_the_champion_takes_over_the_call_of_a_challenger_that_crashes(detector, two_turns, tmp_path, moment):
    audio = to_int16(two_turns).tobytes()
    expected = hear(detector, [audio], offset=100, frames=True)
    first, second = of_type(expected, "turn_end")
    crash_at = {
        "in a turn": second["start"] + 1,
        "at its end": first["time"] - 0.08,
        "between turns": first["time"] + 1,
    }
    challenger = crashing(tmp_path / "crashing", after_steps=round((crash_at[moment] - 100) / 0.08))
    messages = [audio[start : start + 9999] for start in range(0, len(audio), 9999)]  # they split samples too
    with replica() as running:
        running.plan(running.champion, Trial("rollout", 1, "crashing", 1), crashing=challenger)
        wait_for(lambda: greeter(running) == "crashing", 60)
        ready, *said = converse(running.address, messages, "offset=100&frames=true")
        (failure,) = wait_for(lambda: [report for report in running.reports if report.failed], 30)
        assert greeter(running) == running.champion
        wait_for(lambda: not metric(running.address, "open_streams"), 30)
        assert not metric(running.address, "open_streams", model="crashing")

    assert (ready["model"], failure.role) == ("crashing", "challenger")
    assert_whole_turns([output for output in said if output["type"] != "frame"])
    frame_times = [[frame["time"] for frame in of_type(heard, "frame")] for heard in (said, expected)]
    assert frame_times[0] == frame_times[1]
    for got, wanted in zip(of_type(said, "turn_end"), (first, second), strict=True):
        assert (got["turn"], got["start"], got["reason"]) == (wanted["turn"], wanted["start"], wanted["reason"])
        assert got["time"] == pytest.approx(wanted["time"], abs=0.25)


def test_a_shadow_is_compared_pause_by_pause_and_is_not_cut_short_by_the_champions_interrupt(two_turns, tmp_path):
    """The champion stops the agent at once. The shadow does so 0.4 s into the talk, or 1.6 s."""
    champion = with_policy(tmp_path / "champion", "medium", interrupt=0)
    audio, found = to_int16(two_turns), {}
    with Detector.load(champion).stream() as stream:
        stream.playback = True
        stopped = round(16000 * next(event.time for event in stream.push(audio) if event.type == "interrupt"))
    playback = [{"type": "playback", "active": active} for active in (True, False)]
    messages = [playback[0], audio[:stopped].tobytes(), playback[1], audio[stopped:].tobytes()]
    with replica(model=str(champion)) as running:
        alone = converse(running.address, messages)
        for name, insist_s in (("prompt", 0.4), ("late", 1.6)):
            shadow = with_policy(tmp_path / name, "medium", interrupt=1, insist_s=insist_s)
            running.plan(running.champion, Trial(name, 0, name, 1), **{name: shadow})
            wait_for(lambda: greeter(running) and of_shadow(running, name), 60)  # noqa: B023
            assert converse(running.address, messages)[1:] == alone[1:]
            found[name] = wait_for(lambda: [one.pairs for one in of_shadow(running, name) if one.pairs], 30)[0]  # noqa: B023
    assert [found[name]["missed_interrupts"][1:] for name in found] == [(0, 0), (0, 1)]
    assert [report.turns for report in running.reports if report.seconds] == [len(of_type(alone, "turn_end"))] * 3


def of_shadow(running, rollout):
    return [one for one in running.reports if one.role == "challenger" and one.trial.rollout == rollout]


def test_a_busy_replica_shadows_only_some_of_its_calls():
    with replica(max_lag_s=60) as running:
        running.plan(running.champion, Trial("rollout", 0, "shadow", 1), shadow=bundle.resolve(None))
        wait_for(lambda: greeter(running) and of_shadow(running, "rollout"), 60)
        running.plan(running.champion, Trial("busy", 0, "shadow", 1))
        wait_for(lambda: greeter(running) and of_shadow(running, "busy"), 60)
        with ExitStack() as calls:
            for _ in range(30):
                socket = calls.enter_context(connect(f"ws://{running.address}/v1/stream", proxy=None))
                socket.recv()
                socket.send(bytes(2560))
            wait_for(lambda: metric(running.address, "audio_seconds_total", model=running.champion) > 29.5 * 0.08, 30)
        wait_for(lambda: sum(bool(report.seconds) for report in running.reports) == 30, 30)
    assert sum(bool(report.proxy_metrics) for report in of_shadow(running, "busy")) == 25


def test_a_replica_that_lags_refuses_new_calls_and_keeps_its_own(two_turns):
    with replica(max_lag_s=1e-6) as running:
        outcome = asyncio.run(trial(f"ws://{running.address}/v1/stream", to_int16(two_turns), 0.08, 60, 1, 50))
        assert metric(running.address, "refusals_total", reason="full") == len(outcome.refusals) > 0
        assert outcome.admitted == 60 - len(outcome.refusals) >= 25
        assert outcome.waits
        assert not metric(running.address, "client_errors_total")
        assert converse(running.address, [])[0]["type"] == "ready"


def test_an_update_applies_in_order_with_the_audio(two_turns, tmp_path):
    patient, audio = with_policy(tmp_path / "patient", "low", min_silence_s=2), to_int16(two_turns).tobytes()
    with Detector.load(patient).stream() as stream:
        expected = stream.push(audio)
        stream.update(eagerness="low")
        expected += stream.push(audio)
    assert [event.time - event.end > 1.99 for event in expected if event.type == "turn_end"] == [0, 0, 1, 1]
    mistakes = [{"type": "update", "eagerness": "high", "speed": 2}, {"type": "update", "eagerness": "keen"}]
    with replica(model=str(patient)) as running:
        _, *said = converse(running.address, [*mistakes, audio, {"type": "update", "eagerness": "low"}, audio])
    assert "speed: unknown key" in said[0]["message"]
    assert "eagerness" in said[1]["message"]
    assert_same(said[2:], [event.to_dict() for event in expected])


def waits_of(events):
    return [round(event["time"] - event["end"], 2) for event in of_type(events, "turn_end")]


def test_every_setting_on_the_socket_does_what_it_does_in_the_library(detector, two_turns):
    audio = to_int16(two_turns).tobytes()
    updates = [{"expect": "open", "min_silence_s": 2}, {"min_silence_s": None, "timeout_s": 0.24}]
    with detector.stream(expect="digits") as stream:
        expected = stream.push(audio)
        for update in updates:
            stream.update(**update)
            expected += stream.push(audio)
    mistakes = [{"expect": "number"}, {"timeout_s": "5"}, {"min_silence_s": -1}, {"eagerness": None}]
    messages = [{"type": "update", **mistake} for mistake in mistakes] + [audio]
    messages += [message for update in updates for message in ({"type": "update", **update}, audio)]
    with replica() as running:
        _, *said = converse(running.address, messages, "expect=digits")
        assert "timeout_s must be more than 0" in converse(running.address, [], "timeout_s=0")[0]["message"]
    for (name,), error in zip(mistakes, said, strict=False):
        assert name in error["message"]
    assert_same(said[len(mistakes) :], [event.to_dict() for event in expected])


def test_expect_holds_for_a_whole_file_wherever_it_is_detected(two_turns, tmp_path):
    soundfile.write(path := tmp_path / "call.wav", two_turns, 16000)
    here = json_lines(turncue("detect", path, "--json", "--expect", "digits"))
    assert waits_of(here) == [DIGITS_WAIT_S] * 2
    with replica() as running:
        assert_same(json_lines(turncue("detect", path, "--json", "--expect", "digits", "--url", running.address)), here)
        url = f"http://{running.address}/v1/detect?expect="
        assert waits_of(httpx.post(url + "digits", content=path.read_bytes()).json()["events"]) == [DIGITS_WAIT_S] * 2
        refusal = httpx.post(url + "number", content=path.read_bytes())
    assert refusal.is_client_error and "yes_no" in refusal.json()["message"]


@pytest.mark.parametrize(("crash_in_turn", "asked_in"), [(0, "update"), (1, "query")])
def test_the_champion_takes_over_what_is_still_expected(detector, two_turns, tmp_path, crash_in_turn, asked_in):
    audio = to_int16(two_turns).tobytes()
    expected = hear(detector, [audio], expect="digits")
    crash_at = of_type(expected, "turn_end")[crash_in_turn]["start"] + 1
    challenger = crashing(tmp_path / "crashing", after_steps=round(crash_at / 0.08))
    with replica() as running:
        running.plan(running.champion, Trial("rollout", 1, "crashing", 1), crashing=challenger)
        wait_for(lambda: greeter(running) == "crashing", 60)
        if asked_in == "query":
            said = converse(running.address, [audio], "expect=digits")
        else:
            said = converse(running.address, [{"type": "update", "expect": "digits"}, audio])
        wait_for(lambda: any(report.failed for report in running.reports), 30)
    assert [wait == DIGITS_WAIT_S for wait in waits_of(said)] == [True, False]


@pytest.mark.slow
def test_a_client_carries_its_turn_and_its_update_over_to_the_next_server(two_turns, tmp_path):
    patient, port = str(with_policy(tmp_path / "patient", "low", min_silence_s=2)), free_port()
    with Client(f"127.0.0.1:{port}").stream() as stream:
        with replica(port, model=patient) as running:
            events = stream.push(two_turns)
            stream.update(eagerness="low")
            events += stream.push(two_turns[:24000])
            assert (events[-1].type, events[-1].turn) == ("turn_start", 3)
            running.end_calls()
            assert "stopping; try again" in converse(running.address, [])[0]["message"]
        with replica(port, model=patient):
            events += stream.push(two_turns[24000:]) + stream.close()
    assert_whole_turns([event.to_dict() for event in events])
    assert [event.time - event.end > 1.99 for event in events if event.type == "turn_end"] == [0, 0, 1, 1]


@pytest.mark.parametrize("lost_in_turn", [0, 1])
def test_a_client_carries_over_what_is_still_expected(detector, two_turns, lost_in_turn):
    cut = round(16000 * (of_type(hear(detector, [two_turns]), "turn_start")[lost_in_turn]["time"] + 1))
    with Client(f"127.0.0.1:{(port := free_port())}").stream() as stream:
        with replica(port) as running:
            stream.update(expect="digits")
            events = stream.push(two_turns[:cut])
            assert stream.expect == ("digits", None)[lost_in_turn]
            running.end_calls()
        with replica(port):
            events += stream.push(two_turns[cut:]) + stream.close()
    assert [wait == DIGITS_WAIT_S for wait in waits_of([event.to_dict() for event in events])] == [True, False]


@pytest.mark.slow
def test_conversations_have_the_limits_and_the_last_words_of_streams(monkeypatch):
    """An echo stands in for the tape model, which has to be trained first."""
    echo = SimpleNamespace(hold=lambda blocks: ((block, block) for block in blocks))
    model = SimpleNamespace(manifest=SimpleNamespace(speech=None))
    monkeypatch.setattr(conversations, "_load_tape_model", lambda *_: model)
    monkeypatch.setattr("turncue.tape.runtime.conversation.Conversation.of", lambda *_, **__: echo)
    monkeypatch.setattr("turncue_flows.serving.replica.protocol.MESSAGE_BURST", 50)
    monkeypatch.setattr("turncue_flows.serving.replica.protocol.MESSAGES_PER_S", 1)
    with replica(tape="bundled") as running:
        url = f"ws://{running.address}/v1/converse"
        with connect(url, proxy=None) as talker, connect(url, proxy=None) as flood:
            with connect(url, proxy=None) as third:
                assert last_words(third) == ("the server is full; try again in 5 s", 1013)
            with suppress(ConnectionClosed):
                for _ in range(1000):
                    flood.send(b"")
            assert last_words(flood) == ("more than 1 messages a second; send longer ones", 1008)
            assert json.loads(talker.recv())["type"] == "ready"
            talker.send(bytes(2560))
            assert isinstance(talker.recv(), bytes)
            running.end_calls()
            assert last_words(talker) == ("the server is stopping; connect again", 1012)
