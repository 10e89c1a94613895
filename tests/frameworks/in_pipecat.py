"""A real pipeline, with real transports' and services' base classes around stand-ins for what they would call."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.dtmf_aggregator import DTMFAggregator
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.llm_service import LLMService
from pipecat.services.settings import LLMSettings
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from runner import Scene
from scenes import REPLY, Call
from turncue.integrations.pipecat import turn_strategies


def with_turncue(call, **options):
    return {"user_turn_strategies": turn_strategies(call.url, **options)}


def with_defaults(call, **_):
    """Silero and Smart Turn."""
    return {"vad_analyzer": SileroVADAnalyzer()}


class Through(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        await self.push_frame(frame, direction)


class Model(LLMService):
    """With `tool_s`, it answers the first request by calling a tool that takes so long."""

    def __init__(self, call):
        super().__init__(settings=LLMSettings())
        self._call, self.reply, self.tool_s = call, REPLY, 0
        self.tool = None  # then "running", and "done" or "cancelled"
        self.register_function("look_up", self._look_up)

    async def _look_up(self, params):
        self.tool = "running"
        try:
            await asyncio.sleep(self.tool_s)
        except asyncio.CancelledError:
            self.tool = "cancelled"
            raise
        self.tool = "done"
        await params.result_callback("found")

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if not isinstance(frame, frames.LLMContextFrame):
            return await self.push_frame(frame, direction)
        self._call.asked.append([message["content"] for message in frame.context.messages if message["role"] == "user"])
        await self.push_frame(frames.LLMFullResponseStartFrame())
        await asyncio.sleep(self._call.thinking_s)
        if self.tool_s and not self.tool:
            await self.run_function_calls([frames.FunctionCallFromLLM("look_up", "call_0", {}, frame.context)])
        else:
            text = frames.LLMTextFrame(self.reply)
            text.metadata["request"] = len(self._call.asked)
            await self.push_frame(text)
        await self.push_frame(frames.LLMFullResponseEndFrame())


class Voice(Through):
    """Each sample is the number of the request that it answers."""

    def __init__(self, call):
        super().__init__()
        self._call = call

    async def push_frame(self, frame, direction):
        if "request" in frame.metadata:
            audio = frame.metadata["request"].to_bytes(2, "little") * round(24000 * self._call.speaking_s)
            for spoken in (
                frames.TTSStartedFrame(),
                frames.TTSAudioRawFrame(audio, 24000, 1),
                frames.TTSStoppedFrame(),
            ):
                await super().push_frame(spoken, direction)
        await super().push_frame(frame, direction)


class Speaker(BaseOutputTransport):
    def __init__(self, call):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self._call, self._request, self._is_new, self.began_at = call, 0, False, []

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def process_frame(self, frame, direction):
        self._call.stopped += isinstance(frame, frames.InterruptionFrame) and self._call.is_speaking
        await super().process_frame(frame, direction)

    async def push_frame(self, frame, *direction):
        if isinstance(frame, frames.BotStartedSpeakingFrame | frames.BotStoppedSpeakingFrame):
            self._call.is_speaking = isinstance(frame, frames.BotStartedSpeakingFrame)
            self._is_new |= not self._call.is_speaking
        await super().push_frame(frame, *direction)

    async def write_audio_frame(self, frame):
        request = int.from_bytes(frame.audio[:2], "little")
        if request not in (0, self._request) or self._is_new:
            self._request, asked, self._is_new = request, self._call.asked, False
            self._call.replies.append(asked[min(request, len(asked)) - 1] if asked else [])
            self.began_at.append(time.monotonic())
        await asyncio.sleep(frame.num_frames / frame.sample_rate)
        return True


async def pass_on(queue, processor, as_frame):
    while True:
        await processor.queue_frame(as_frame(await queue.get()))


@asynccontextmanager
async def microphone_of(call, processor):
    def as_frame(audio):
        return frames.InputAudioRawFrame(audio, call.rate, 1)

    feed = asyncio.create_task(pass_on(call.microphone, processor, as_frame))
    try:
        yield
    finally:
        feed.cancel()


@asynccontextmanager
async def running(call, turns=with_turncue, *, stt=None, llm=None, params=None, worker=None, **options):
    """`turns` gives the user aggregator's parameters, to which `params` adds. The parts are left in `call.bot`."""
    params = LLMUserAggregatorParams(**turns(call, **options), **params or {})
    pair = LLMContextAggregatorPair(context := LLMContext(), user_params=params)
    microphone, stt, llm, speaker = Through(), stt or Through(), llm or Model(call), Speaker(call)
    worker = PipelineWorker(
        Pipeline([microphone, stt, DTMFAggregator(), pair.user(), llm, Voice(call), speaker, pair.assistant()]),
        params=PipelineParams(audio_in_sample_rate=16000, enable_metrics=True),
        enable_rtvi=False,
        **worker or {},
    )
    call.bot = SimpleNamespace(
        worker=worker, user=pair.user(), llm=llm, speaker=speaker, context=context, turns=params.user_turn_strategies
    )
    started, runner = asyncio.Event(), WorkerRunner(handle_sigint=False)
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    await started.wait()
    feed = asyncio.create_task(pass_on(call.transcripts, stt, lambda text: frames.TranscriptionFrame(text, "user", "")))
    try:
        async with microphone_of(call, microphone):
            yield
    finally:
        feed.cancel()
        await worker.cancel()
        await running


def scene(script, setting=None, name=None):
    """`setting` is an async context manager of the call, which gives options for `running`."""

    async def in_a_bot(turns=with_turncue):
        async with AsyncExitStack() as stack:
            call = Call()
            options = await stack.enter_async_context(setting(call)) if setting else {}
            await stack.enter_async_context(running(call, **{"turns": turns} | options))
            await call.wait(0.5)
            await script(call)
        return call

    return Scene(name or script.__name__, in_a_bot)


class Scenes(list):
    def add(self, setting=None, name=None):
        def added(script):
            self.append(scene(script, setting, name))
            return script

        return added


def given(**options):
    """Each option is a function, since a call needs objects of its own."""

    @asynccontextmanager
    async def setting(call):
        yield {name: make() for name, make in options.items()}

    return setting
