"""What only LiveKit has."""

import asyncio
import logging
import time

import pytest
from livekit.agents import telemetry
from openai.types.realtime.realtime_audio_input_turn_detection import ServerVad
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import NoOpTracerProvider

import livekit_floor_scenes
import livekit_report_scenes
import livekit_session_scenes
from in_livekit import (
    running,
    said,
    settled,
)
from livekit_session_scenes import realtime
from runner import check, chosen, each_of, play_all
from scenes import Call
from turncue import TurncueError
from turncue.integrations.livekit import TurncueSession
from turncue.streaming.aio.local import LocalSession


@pytest.fixture(scope="module")
def outcomes(request):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(livekit_report_scenes.SPANS))
    telemetry.set_tracer_provider(provider)
    yield play_all(chosen(request), apart_s=0.2)  # so that they do not all start their sessions at once
    telemetry.set_tracer_provider(NoOpTracerProvider())


@each_of([*livekit_session_scenes.SCENES, *livekit_floor_scenes.SCENES, *livekit_report_scenes.SCENES])
def test_scene(outcomes, scene):
    check(outcomes, scene)


def test_a_yes_is_taken_once_when_the_detector_lags_the_recogniser(monkeypatch):
    async def answer():
        async with running(call, transcript_timeout_s=60) as session:
            await call.wait(0.5)
            await call.say("answer-0", 0)
            await settled(call)
            return said(session, "user")

    call, run = Call(), LocalSession.run
    monkeypatch.setattr(LocalSession, "run", lambda *arguments: time.sleep(0.5) or run(*arguments))
    assert asyncio.run(answer()) == ["Yes."]
    assert call.asked == call.replies == [["Yes."]]


def test_a_realtime_model_that_keeps_its_own_turn_detection_is_warned_of(caplog):
    async def start():
        async with realtime(Call(), turn_detection=ServerVad(type="server_vad")):
            pass

    with caplog.at_level(logging.WARNING, "turncue"):
        asyncio.run(start())
    assert "the realtime model decides the turns itself" in caplog.text


def test_the_apps_turn_handling_is_kept():
    async def options():
        return TurncueSession(turn_handling={"interruption": {"min_words": 2}}).options

    interruption = asyncio.run(options()).interruption
    assert (interruption["min_words"], interruption["mode"]) == (2, "vad")


@pytest.mark.parametrize(
    "options",
    [
        {"vad": None},
        {"allow_interruptions": False},
        {"turn_handling": {"turn_detection": "stt"}},
        {"turn_handling": {"interruption": {"mode": "adaptive"}}},
    ],
)
def test_options_that_would_be_ignored_are_refused(options):
    with pytest.raises(TurncueError, match=r"leave out|set it there"):
        TurncueSession(**options)
