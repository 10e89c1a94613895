"""Each plug-in tells the server whose call it is."""

import asyncio
import json
from contextlib import asynccontextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
from pipecat.turns.user_stop import TurnAnalyzerUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from websockets.asyncio.server import serve

import in_livekit
import in_pipecat
from scenes import Call
from test_twilio import TOKEN, URL, signed
from turncue.integrations.pipecat import TurncueAnalyzer
from turncue.integrations.twilio import TwilioCall

IDS = {"call_id": "a call & its=id", "caller_id": "+15550100"}


@asynccontextmanager
async def listening():
    """An address, and the ids with which it is first opened."""
    ids = asyncio.get_running_loop().create_future()

    async def greet(socket):
        query = parse_qs(urlsplit(socket.request.path).query)
        ids.set_result({name: query[name][0] for name in IDS if name in query})
        await socket.send(json.dumps({"type": "ready"}))
        await socket.wait_closed()

    async with asyncio.timeout(90), serve(greet, "127.0.0.1", 0) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", ids


def with_analyzer(call, **ids):
    analyzer = TurncueAnalyzer(call.url, **ids)
    strategies = UserTurnStrategies(stop=[TurnAnalyzerUserTurnStopStrategy(turn_analyzer=analyzer)])
    return {"user_turn_strategies": strategies, "vad_analyzer": analyzer.vad}


@pytest.mark.parametrize(
    ("running", "options"),
    [(in_pipecat.running, {}), (in_pipecat.running, {"turns": with_analyzer}), (in_livekit.running, {})],
    ids=["pipecat", "analyzer", "livekit"],
)
def test_a_framework_passes_both_ids_on(running, options):
    async def call_once():
        async with listening() as (url, ids), running(call := Call(url=url), **options, **IDS):
            while not ids.done():
                await call.wait(0.1)
            return ids.result()

    assert asyncio.run(call_once()) == IDS


@pytest.mark.parametrize(
    ("options", "parameters", "expected"),
    [
        ({}, {"caller_id": ""}, {"call_id": "CA1"}),
        ({}, {"caller_id": "+15550199"}, {"call_id": "CA1", "caller_id": "+15550199"}),
        (IDS, {"caller_id": "+15550199"}, IDS),
    ],
)
def test_twilio_takes_them_from_the_stream_unless_they_are_given(options, parameters, expected):
    async def call_once():
        async with listening() as (url, ids):

            async def messages():
                yield json.dumps({"event": "start", "start": {"callSid": "CA1", "customParameters": parameters}})
                yield json.dumps({"event": "media", "media": {"payload": "////" * 400}})
                await ids

            call = TwilioCall(signed(), url=URL, auth_token=TOKEN, source=url, **options)
            assert [event async for event in call.events(messages(), None)] == []
            return ids.result(), call.call_id

    assert asyncio.run(call_once()) == (expected, expected["call_id"])
