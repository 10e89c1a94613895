"""A real session with no room, around stand-ins for the services."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import numpy as np
from livekit import rtc
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, Agent, llm, stt, tts, utils
from livekit.agents.voice import io

from by_ear import words_in
from runner import Scene
from scenes import REPLY, Call
from turncue.integrations.livekit import TurncueSession


class Microphone(io.AudioInput):
    def __init__(self, call):
        super().__init__(label="microphone")
        self._call = call

    async def __anext__(self):
        audio = await self._call.microphone.get()
        return rtc.AudioFrame(audio, self._call.rate, 1, len(audio) // 2)


class Speaker(io.AudioOutput):
    """A room's output can pause. To the caller, that is as if the agent had stopped."""

    def __init__(self, call, can_pause=True):
        super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=can_pause))
        self._call, self._is_paused, self._playing = call, False, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._playing:
            self._queued_s, self._played_s, self._is_flushed = 0, 0, False
            self._playing = asyncio.create_task(self._play(self._call.asked[-1:]))
        self._queued_s += frame.duration

    async def _play(self, asked):
        while not self._is_flushed or self._played_s < self._queued_s:
            if not self._is_paused and not self._played_s:
                self._call.replies += asked
                self.on_playback_started(created_at=time.time())
            self._call.is_speaking = not self._is_paused
            since, is_playing = time.monotonic(), not self._is_paused
            await asyncio.sleep(0.1)
            self._played_s += is_playing * (time.monotonic() - since)
        self._finish(interrupted=False)

    def flush(self):
        super().flush()
        self._is_flushed = True

    def pause(self):
        self._is_paused = True
        self._fall_silent()

    def resume(self):
        self._is_paused = False

    def clear_buffer(self):
        if self._playing:
            self._playing.cancel()
            self._fall_silent()
            self._finish(interrupted=True)

    def _fall_silent(self):
        self._call.stopped += self._call.is_speaking
        self._call.is_speaking = False

    def _finish(self, interrupted):
        self._call.is_speaking, self._playing = False, None
        self.on_playback_finished(playback_position=self._played_s, interrupted=interrupted)


def final(text, **details):
    return stt.SpeechEvent(stt.SpeechEventType.FINAL_TRANSCRIPT, alternatives=[stt.SpeechData("en", text, **details)])


class StandInSTT(stt.STT):
    """`write` turns a stream's frames and flushes into events."""

    def __init__(self, write, **capabilities):
        super().__init__(capabilities=stt.STTCapabilities(streaming=True, interim_results=False, **capabilities))
        self._write = write

    async def _recognize_impl(self, *_, **__):
        raise NotImplementedError

    def stream(self, *, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
        write = self._write

        class Hearing(stt.RecognizeStream):
            async def _run(self):
                async for event in write(self._input_ch):
                    self._event_ch.send_nowait(event)

        return Hearing(stt=self, conn_options=conn_options)


def scripted_stt(call):
    async def write(_):
        while True:
            transcript = await call.transcripts.get()
            yield final(transcript) if isinstance(transcript, str) else transcript

    return StandInSTT(write)


def listening_stt(*clips, manual_flush=False):
    """It writes what it has really heard: after a pause, or with `manual_flush` only when it is told to."""

    async def write(frames):
        audio, rate, quiet_s = b"", 0, 0
        async for frame in frames:
            if is_audio := isinstance(frame, rtc.AudioFrame):
                quiet_s = 0 if np.abs(np.asarray(frame.data)).max() > 300 else quiet_s + frame.duration
                audio, rate = audio + bytes(frame.data), frame.sample_rate
            if not is_audio or (quiet_s > 0.3 and not manual_flush):
                text, audio, quiet_s = words_in(audio, rate, clips), b"", -np.inf
                yield final(text)

    return StandInSTT(write, manual_flush=manual_flush)


class SegmentSTT(stt.STT):
    def __init__(self, *clips):
        super().__init__(capabilities=stt.STTCapabilities(streaming=False, interim_results=False))
        self._clips = clips

    async def _recognize_impl(self, buffer, **_):
        audio = utils.merge_frames(buffer)
        return final(words_in(bytes(audio.data), audio.sample_rate, self._clips))


def scripted_llm(call, think=lambda chat: REPLY):
    """`think` gives the text of the reply, or the name of a tool and its arguments."""

    class Thinking(llm.LLMStream):
        async def _run(self):
            call.asked.append([item.text_content for item in self.chat_ctx.messages() if item.role == "user"])
            await asyncio.sleep(call.thinking_s)
            match think(self.chat_ctx):
                case (name, arguments):
                    tool = llm.FunctionToolCall(name=name, arguments=json.dumps(arguments), call_id=utils.shortuuid())
                    delta = llm.ChoiceDelta(role="assistant", tool_calls=[tool])
                case text:
                    delta = llm.ChoiceDelta(role="assistant", content=text)
            self._event_ch.send_nowait(llm.ChatChunk(id="1", delta=delta))

    class Model(llm.LLM):
        def chat(self, *, chat_ctx, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
            return Thinking(self, chat_ctx=chat_ctx, tools=[], conn_options=conn_options)

    return Model()


def scripted_tts(call):
    class Speaking(tts.ChunkedStream):
        async def _run(self, output):
            output.initialize(request_id="1", sample_rate=16000, num_channels=1, mime_type="audio/pcm")
            output.push(b"\1\1" * round(16000 * call.speaking_s))

    class Voice(tts.TTS):
        def synthesize(self, text, *, conn_options=DEFAULT_API_CONNECT_OPTIONS):
            return Speaking(tts=self, input_text=text, conn_options=conn_options)

    return Voice(capabilities=tts.TTSCapabilities(streaming=False), sample_rate=16000, num_channels=1)


def session_of(call, can_pause=True, **options):
    services = {"stt": scripted_stt(call), "llm": scripted_llm(call), "tts": scripted_tts(call)}
    session = TurncueSession(source=call.url, **services | options)
    session.input.audio, session.output.audio = Microphone(call), Speaker(call, can_pause)
    return session


@asynccontextmanager
async def running(call, agent=None, **options):
    async with session_of(call, **options) as session:
        await session.start(agent or Agent(instructions=""))
        yield session


class Scenes(list):
    def add(self, script=None, **variants):
        """A variant is a name, and the script's arguments after the call."""
        if script is None:
            return lambda script: self.add(script, **variants)
        for name, arguments in (variants or {"": ()}).items():
            self.append(Scene(f"{script.__name__} {name}".strip(), lambda given=arguments: script(Call(), *given)))
        return script


def heard(session, name):
    events = []
    session.on(name, lambda event: events.append(event))
    return events


def said(session, role):
    return [message.text_content for message in session.history.messages() if message.role == role]


def calls_tool(name, **arguments):
    """In its first reply."""
    return lambda chat: REPLY if any(item.type == "function_call" for item in chat.items) else (name, arguments)


async def settled(call, replies=1):
    await call.until(lambda: len(call.replies) >= replies)
    await call.wait(1.5)
