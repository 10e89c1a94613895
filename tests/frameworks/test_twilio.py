"""The example servers and the plug-in, called as Twilio would call them."""

import asyncio
import base64
import hashlib
import hmac
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest
import soxr
import twilio_bot
from openai import AsyncOpenAI
from websockets.asyncio import client
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from runner import Scene, check, chosen, each_of, play_all
from scenes import GROUPS, Call, clip, dictate, in_numerals
from turncue import TurncueError
from turncue.audio.pcm import to_mulaw
from turncue.integrations.twilio import TwilioCall
from vendors import Vendors

URL, TOKEN = "wss://agent.test/media", "auth-token"


def signed(url=URL, token=TOKEN, digest=hashlib.sha1):
    return {"X-Twilio-Signature": base64.b64encode(hmac.digest(token.encode(), url.encode(), digest)).decode()}


@pytest.fixture(scope="module")
def parrot():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, Path(__file__).parents[2] / "examples/twilio_parrot.py", URL, str(port)]
    with subprocess.Popen(command, env=os.environ | {"TWILIO_AUTH_TOKEN": TOKEN}, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"listening\n"
        yield f"ws://127.0.0.1:{port}/media"
        server.terminate()


def test_signatures():
    stronger = signed(digest=hashlib.sha256) | {"X-Twilio-Webhooks-Signature-Settings": "algorithm=HMAC_SHA256"}
    for headers in (signed(), signed(URL + "/"), stronger):
        TwilioCall(headers, url=URL, auth_token=TOKEN)
    for headers in ({}, signed(token="other"), signed("wss://other.test/media"), {"X-Twilio-Signature": "é"}):
        with pytest.raises(TurncueError, match="signature"):
            TwilioCall(headers, url=URL, auth_token=TOKEN)
    with pytest.raises(TurncueError, match="empty"):
        TwilioCall(signed(token=""), url=URL, auth_token="")


def test_an_unsigned_call_is_closed(parrot):
    with connect(parrot, proxy=None) as call, pytest.raises(ConnectionClosed, match="1008"):
        call.recv()


def test_playback_follows_the_marks_and_an_interruption_clears_it(parrot):
    with connect(parrot, proxy=None, additional_headers=signed()) as call:

        def send(event, **fields):
            call.send(json.dumps({"event": event, "streamSid": "MZ1", "sequenceNumber": "1", **fields}))

        def say(name, track="inbound"):
            line = to_mulaw(soxr.resample(np.pad(clip(name)[0], (8000, 40000)), 16000, 8000)).tobytes()
            for first in range(0, len(line), 160):
                send("media", media={"track": track, "payload": base64.b64encode(line[first : first + 160]).decode()})

        def answers(count):
            said = [json.loads(call.recv(30)) for _ in range(count)]
            assert all(message["streamSid"] == "MZ1" for message in said)
            return [message["event"] for message in said], said[-1]

        send("connected", protocol="Call")
        send("start", start={"streamSid": "MZ1", "callSid": "CA1", "customParameters": {}})
        say("finished-1")
        assert answers(2)[0] == ["media", "mark"]
        say("feedback-1")
        say("finished-2", track="outbound")
        say("objection-0")
        kinds, mark = answers(3)
        assert kinds == ["clear", "media", "mark"]
        send("mark", mark=mark["mark"])
        time.sleep(0.1)
        say("feedback-0")  # with the agent silent, "yeah" is an answer
        assert answers(2)[0] == ["media", "mark"]
        send("stop", stop={})
        with pytest.raises(ConnectionClosed):
            call.recv(30)


class Line:
    """Twilio's side of a call. It plays nothing, and returns a mark only when it is told to."""

    def __init__(self, send):
        self.caller, self.heard, self._send = Call(rate=8000), [], send

    async def send(self, event, **fields):
        await self._send(json.dumps({"event": event, "streamSid": "MZ1", **fields}))

    async def carry_audio(self):
        await self.send("start", start={"streamSid": "MZ1", "callSid": "CA1"})
        while True:
            samples = np.frombuffer(await self.caller.microphone.get(), np.int16) / np.float32(32768)
            await self.send(
                "media", media={"track": "inbound", "payload": base64.b64encode(to_mulaw(samples)).decode()}
            )

    async def hear(self, text):
        self.heard.append(json.loads(text))

    def count(self, event):
        return sum(message["event"] == event for message in self.heard)

    async def finish_playing(self):
        for message in self.heard:
            if message["event"] == "mark":
                await self.send("mark", mark=message["mark"])


@asynccontextmanager
async def on_a_call(**options):
    """The call, its line, and its events so far. Transcripts are the caller's script."""
    inbound, events = asyncio.Queue(), []
    call, line = (
        TwilioCall(signed(), url=URL, auth_token=TOKEN, **{"transcript_timeout_s": 2} | options),
        Line(inbound.put),
    )

    async def messages():
        while True:
            yield await inbound.get()

    async def listen():
        async for event in call.events(messages(), line.hear):
            events.append(event)

    async def transcribe():
        while True:
            call.transcribed(await line.caller.transcripts.get())

    tasks = [asyncio.create_task(work()) for work in (listen, transcribe, line.carry_audio)]
    try:
        await line.caller.wait(0.5)
        yield call, line, events
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def of_type(events, *types):
    return [event for event in events if event.type in types]


async def after_a_tool(call, seconds):
    await asyncio.sleep(seconds)
    await call.say(np.zeros(8000, np.float32))


async def ask(call, line, question):
    await call.say(np.zeros(8000, np.float32), question)
    await line.finish_playing()
    await line.caller.wait(0.3)


async def keys_are_events():
    async with on_a_call() as (call, line, events):
        for digit in "12#":
            await line.send("dtmf", dtmf={"track": "inbound_track", "digit": digit})
        await line.caller.until(lambda: len(events) == 3)
    assert [(event.type, event.digit) for event in events] == [("key_press", digit) for digit in call.digits]
    assert call.digits == "12#"


async def only_a_request_cancels_a_tool():
    async with on_a_call() as (call, line, events):
        reply = call.reply(after_a_tool(call, 60))
        await line.caller.say("command-1", None)
        await line.caller.until(lambda: of_type(events, "turn_rejected"))
        await line.caller.say("answer-2")
        await line.caller.until(lambda: of_type(events, "backchannel"))
        assert (reply.done(), of_type(events, "backchannel")[0].transcript) == (False, "Okay.")
        await line.caller.wait(0.5)
        text = await line.caller.say("objection-1")
        await line.caller.until(lambda: of_type(events, "turn_end"))
        assert reply.cancelled()
    assert [event.transcript for event in of_type(events, "interrupt", "turn_end")] == [None, text]


async def a_reply_is_not_begun_over_a_caller_who_goes_on():
    async with on_a_call() as (call, line, events):
        call.reply(after_a_tool(call, 1.2))
        await line.caller.say("objection-2")
        await line.caller.until(lambda: of_type(events, "turn_end"))
    assert line.count("media") == 0


async def with_no_recogniser_the_detector_decides_what_cancels_a_tool():
    async with on_a_call(transcript_timeout_s=0) as (call, line, events):
        reply = call.reply(after_a_tool(call, 60))
        await line.caller.say("feedback-1", None)
        await line.caller.until(lambda: of_type(events, "backchannel"))
        assert not reply.done()
        await line.caller.say("objection-0", None)
        await line.caller.until(reply.cancelled)
        with pytest.raises(TurncueError, match="transcript_timeout_s"):
            call.transcribed("words")


async def an_interruption_with_no_words_ends_in_an_empty_turn():
    async with on_a_call() as (call, line, events):
        await call.say(np.zeros(8000, np.float32))
        await line.caller.say("objection-0", None)
        await line.caller.until(lambda: of_type(events, "turn_end"))
    assert (line.count("clear"), events[-1].transcript) == (1, "")


async def wait_after(question, groups, changes=None, **options):
    async with on_a_call(**options) as (call, line, events):
        await ask(call, line, question)
        call.update(**changes or {})
        text = await dictate(line.caller, groups)
        await line.caller.until(lambda: of_type(events, "turn_end"))
    (end,) = of_type(events, "turn_end")
    assert end.transcript == text
    return end.time - end.end


async def a_card_number_with_long_pauses_is_one_turn():
    assert await wait_after("What's your card number?", GROUPS) > 1.5


async def a_whole_number_does_not_wait():
    assert await wait_after("What's your phone number?", in_numerals()) < 1.5


async def the_app_overrides_the_automatic_expect():
    assert await wait_after("What's your card number?", ["finished-1"], {"expect": None}) < 1.5


async def the_automatic_expect_is_switched_off():
    assert await wait_after("What's your card number?", ["finished-1"], auto_expect=False) < 1.5


async def settings_change_in_mid_call():
    assert await wait_after("Go on.", GROUPS, {"min_silence_s": 2.2, "timeout_s": 4}) > 2


async def the_example_takes_a_dictated_number_and_calls_its_tool():
    async def listen():
        async for text in socket:
            await line.hear(text)

    vendors = Vendors([*GROUPS, "answer-2"])
    async with vendors.running() as host:
        answer = twilio_bot.Shop(AsyncOpenAI(api_key="key", base_url=f"http://{host}/v1"), URL, TOKEN).answer
        async with serve(answer, "127.0.0.1", 0) as server:
            address = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with client.connect(address, proxy=None, additional_headers=signed()) as socket:
                caller = (line := Line(socket.send)).caller
                tasks = [asyncio.create_task(work()) for work in (listen, line.carry_audio)]
                await caller.until(lambda: line.count("mark"))
                await line.finish_playing()
                await caller.wait(0.3)
                await dictate(caller, transcript_after_s=None)
                await caller.until(lambda: vendors.tool_calls)
                await caller.say("answer-2", None)
                await caller.until(lambda: line.count("mark") == 2)
                for task in tasks:
                    task.cancel()
    assert (vendors.tool_calls, vendors.spoken[1:]) == (["4152269018"], ["The order ships on Friday."])


SCENES = [
    keys_are_events,
    only_a_request_cancels_a_tool,
    a_reply_is_not_begun_over_a_caller_who_goes_on,
    with_no_recogniser_the_detector_decides_what_cancels_a_tool,
    an_interruption_with_no_words_ends_in_an_empty_turn,
    a_card_number_with_long_pauses_is_one_turn,
    a_whole_number_does_not_wait,
    the_app_overrides_the_automatic_expect,
    the_automatic_expect_is_switched_off,
    settings_change_in_mid_call,
    the_example_takes_a_dictated_number_and_calls_its_tool,
]


@pytest.fixture(scope="module")
def outcomes(request):
    return play_all(chosen(request))


@each_of([Scene(script.__name__, script) for script in SCENES])
def test_scene(outcomes, scene):
    check(outcomes, scene)
