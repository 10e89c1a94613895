"""One setup of plugins.py: plays a call through a real framework in real time, and prints the CPU seconds it took."""

import asyncio
import base64
import hmac
import json
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
import soxr

from turncue.audio.pcm import Encoding, encode_chunk

_FRAME_S, _WARM_UP_FRAMES = 0.02, 500


async def paced(frames: list[bytes]) -> AsyncIterator[bytes]:
    """The first frames come twice, so that loading models is not counted."""
    started = time.monotonic()
    for number, frame in enumerate(frames[:_WARM_UP_FRAMES] + frames):
        if number == _WARM_UP_FRAMES:
            cpu_before = time.process_time()
        await asyncio.sleep(started + number * _FRAME_S - time.monotonic())
        yield frame
    print(time.process_time() - cpu_before)


async def in_pipecat(detector: str, frames: list[bytes]) -> None:
    from loguru import logger

    logger.remove()
    from pipecat.audio.vad.silero import SileroVADAnalyzer
    from pipecat.frames.frames import InputAudioRawFrame
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.worker import PipelineParams, PipelineWorker
    from pipecat.processors.aggregators.llm_context import LLMContext
    from pipecat.processors.aggregators.llm_response_universal import LLMUserAggregator, LLMUserAggregatorParams
    from pipecat.turns.user_stop import TurnAnalyzerUserTurnStopStrategy
    from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies, UserTurnStrategies
    from pipecat.workers.runner import WorkerRunner

    from turncue.integrations.pipecat import TurncueAnalyzer, turn_strategies

    params = LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer() if detector == "own" else None)
    match detector:
        case "bare":
            params.user_turn_strategies = ExternalUserTurnStrategies()
        case "strategies":
            params.user_turn_strategies = turn_strategies(transcript_timeout_s=0)
        case "analyzer":
            stop = TurnAnalyzerUserTurnStopStrategy(turn_analyzer=(analyzer := TurncueAnalyzer()))
            params.vad_analyzer = analyzer.vad
            params.user_turn_strategies = UserTurnStrategies(stop=[stop])
    worker = PipelineWorker(
        Pipeline([LLMUserAggregator(LLMContext(), params=params)]),
        params=PipelineParams(audio_in_sample_rate=16000),
        enable_rtvi=False,
        idle_timeout_secs=None,
    )
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    async for frame in paced(frames):
        await worker.queue_frame(InputAudioRawFrame(frame, 16000, 1))
    await worker.cancel()
    await running


async def in_livekit(detector: str, frames: list[bytes]) -> None:
    from livekit import rtc
    from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, Agent, AgentSession, inference, stt
    from livekit.agents.voice import io

    from turncue.integrations.livekit import TurncueSession

    call, is_over = paced(frames), asyncio.Event()

    class Microphone(io.AudioInput):
        async def __anext__(self) -> rtc.AudioFrame:
            if (frame := await anext(call, None)) is None:
                is_over.set()
                raise StopAsyncIteration
            return rtc.AudioFrame(frame, 16000, 1, len(frame) // 2)

    class Listening(stt.RecognizeStream):
        async def _run(self) -> None:
            async for _ in self._input_ch:
                pass

    class SilentSTT(stt.STT):
        async def _recognize_impl(self, *_: Any, **__: Any) -> stt.SpeechEvent:
            raise NotImplementedError

        def stream(self, **_: Any) -> Listening:
            return Listening(stt=self, conn_options=DEFAULT_API_CONNECT_OPTIONS)

    options: dict[str, Any] = {}
    if detector == "bare":
        options = {"vad": None, "turn_handling": {"turn_detection": "manual"}}
    elif detector == "own":
        local_model = inference.TurnDetector(version="v1-mini")
        options = {"turn_handling": {"turn_detection": local_model, "interruption": {"mode": "vad"}}}
    session_class = TurncueSession if detector == "session" else AgentSession
    session = session_class(stt=SilentSTT(capabilities=stt.STTCapabilities(True, False)), **options)
    session.input.audio = Microphone(label="microphone")
    await session.start(Agent(instructions=""))
    await is_over.wait()
    await session.aclose()


async def in_twilio(detector: str, frames: list[bytes]) -> None:
    from turncue.integrations.twilio import TwilioCall

    messages = paced([json.dumps(_media(frame)).encode() for frame in frames])
    if detector == "bare":
        async for message in messages:
            base64.b64decode(json.loads(message)["media"]["payload"])
        return
    url, token = "wss://agent.test/media", "token"
    signature = base64.b64encode(hmac.digest(token.encode(), url.encode(), "sha1")).decode()
    call = TwilioCall({"X-Twilio-Signature": signature}, url=url, auth_token=token)
    async for _ in call.events(messages, asyncio.Queue[str]().put):
        pass


def _media(frame: bytes) -> dict[str, Any]:
    return {"event": "media", "media": {"payload": base64.b64encode(frame).decode()}}


def main(setup: str, calls: str) -> None:
    framework, _, detector = setup.partition("-")
    encoding: Encoding
    rate, encoding = (8000, "mulaw") if framework == "twilio" else (16000, "pcm16")
    samples, size = soxr.resample(np.load(calls), 16000, rate), round(rate * _FRAME_S)
    frames = [encode_chunk(frame, encoding) for frame in samples[: len(samples) // size * size].reshape(-1, size)]
    asyncio.run({"pipecat": in_pipecat, "livekit": in_livekit, "twilio": in_twilio}[framework](detector, frames))


if __name__ == "__main__":
    main(*sys.argv[1:])
