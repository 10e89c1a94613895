"""The example server, called as Twilio would call it."""

import base64
import hashlib
import hmac
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soxr
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from scenes import clip
from turncue import TurncueError
from turncue.audio.pcm import to_mulaw
from turncue.integrations.twilio import TwilioCall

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
