"""A real pipeline, with real transports' and services' base classes around stand-ins for what they would call."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from pipecat.frames import frames
from pipecat.pipeline.runner import PipelineRunner
from pipecat.pipeline.task import PipelineParams, PipelineTask
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.llm_service import LLMService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat_bot import pipeline

from scenes import REPLY


class Through(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        await self.push_frame(frame, direction)


class Model(LLMService):
    def __init__(self, call):
        super().__init__()
        self._call = call

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if not isinstance(frame, frames.LLMContextFrame):
            return await self.push_frame(frame, direction)
        self._call.asked.append([message["content"] for message in frame.context.messages if message["role"] == "user"])
        await self.push_frame(frames.LLMFullResponseStartFrame())
        await asyncio.sleep(self._call.thinking_s)
        await self.push_frame(frames.LLMTextFrame(REPLY))
        await self.push_frame(frames.LLMFullResponseEndFrame())


class Voice(Through):
    def __init__(self, call):
        super().__init__()
        self._call = call

    async def push_frame(self, frame, direction):
        call = self._call
        if isinstance(frame, frames.LLMTextFrame):
            call.replies.append(call.asked[-1])
            for spoken in (
                frames.TTSStartedFrame(),
                frames.TTSAudioRawFrame(b"\1\1" * round(24000 * call.speaking_s), 24000, 1),
                frames.TTSStoppedFrame(),
            ):
                await super().push_frame(spoken, direction)
        elif isinstance(frame, frames.BotStartedSpeakingFrame | frames.BotStoppedSpeakingFrame):
            call.is_speaking = isinstance(frame, frames.BotStartedSpeakingFrame)
        elif isinstance(frame, frames.InterruptionFrame):
            call.stopped += call.is_speaking
        await super().push_frame(frame, direction)


class Speaker(BaseOutputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        await asyncio.sleep(frame.num_frames / frame.sample_rate)
        return True


@asynccontextmanager
async def running(call, build=pipeline):
    microphone, stt = Through(), Through()
    transport = SimpleNamespace(
        input=lambda: microphone, output=lambda: Speaker(TransportParams(audio_out_enabled=True))
    )
    task = PipelineTask(
        build(transport, stt, Model(call), Voice(call), call.url),
        params=PipelineParams(audio_in_sample_rate=16000),
        enable_rtvi=False,
    )
    started = asyncio.Event()
    task.add_event_handler("on_pipeline_started", lambda *_: started.set())

    async def pass_on(queue, processor, as_frame):
        while True:
            await processor.queue_frame(as_frame(await queue.get()))

    runner = asyncio.create_task(PipelineRunner(handle_sigint=False).run(task))
    await started.wait()
    feeds = [
        asyncio.create_task(
            pass_on(call.microphone, microphone, lambda audio: frames.InputAudioRawFrame(audio, call.rate, 1))
        ),
        asyncio.create_task(pass_on(call.transcripts, stt, lambda text: frames.TranscriptionFrame(text, "user", ""))),
    ]
    try:
        yield
    finally:
        for feed in feeds:
            feed.cancel()
        await task.cancel()
        await runner
