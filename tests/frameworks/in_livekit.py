"""A real AgentSession with no room, around stand-ins for the services."""

import asyncio
import time
from contextlib import asynccontextmanager

from livekit import rtc
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, llm, stt, tts
from livekit.agents.voice import io
from livekit_agent import session_and_agent

from scenes import REPLY


class Microphone(io.AudioInput):
    def __init__(self, call):
        super().__init__(label="microphone")
        self._call = call

    async def __anext__(self):
        audio = await self._call.microphone.get()
        return rtc.AudioFrame(audio, self._call.rate, 1, len(audio) // 2)


class Speaker(io.AudioOutput):
    def __init__(self, call):
        super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self._call, self._queued_s, self._ending = call, 0, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._call.is_speaking:
            self._call.is_speaking, self._since, self._queued_s = True, time.time(), 0
            self._call.replies.append(self._call.asked[-1])
            self.on_playback_started(created_at=self._since)
        self._queued_s += frame.duration

    def flush(self):
        super().flush()
        self._ending = asyncio.get_running_loop().call_later(self._queued_s, self._finish, False)

    def clear_buffer(self):
        self._call.stopped += self._call.is_speaking
        self._finish(True)

    def _finish(self, interrupted):
        if self._ending:
            self._ending.cancel()
        if self._call.is_speaking:
            self._call.is_speaking = False
            self.on_playback_finished(playback_position=time.time() - self._since, interrupted=interrupted)


def services(call):
    class Hearing(stt.RecognizeStream):
        async def _run(self):
            while True:
                words = [stt.SpeechData(language="en", text=await call.transcripts.get())]
                self._event_ch.send_nowait(stt.SpeechEvent(stt.SpeechEventType.FINAL_TRANSCRIPT, alternatives=words))

    class WhisperSTT(stt.STT):
        async def _recognize_impl(self, *_, **__):
            raise NotImplementedError

        def stream(self, *, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
            return Hearing(stt=self, conn_options=conn_options)

    class Thinking(llm.LLMStream):
        async def _run(self):
            call.asked.append([item.text_content for item in self.chat_ctx.messages() if item.role == "user"])
            await asyncio.sleep(call.thinking_s)
            self._event_ch.send_nowait(llm.ChatChunk(id="1", delta=llm.ChoiceDelta(role="assistant", content=REPLY)))

    class Model(llm.LLM):
        def chat(self, *, chat_ctx, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
            return Thinking(self, chat_ctx=chat_ctx, tools=[], conn_options=conn_options)

    class Speaking(tts.ChunkedStream):
        async def _run(self, output):
            output.initialize(request_id="1", sample_rate=16000, num_channels=1, mime_type="audio/pcm")
            output.push(b"\1\1" * round(16000 * call.speaking_s))

    class Voice(tts.TTS):
        def synthesize(self, text, *, conn_options=DEFAULT_API_CONNECT_OPTIONS):
            return Speaking(tts=self, input_text=text, conn_options=conn_options)

    return (
        WhisperSTT(capabilities=stt.STTCapabilities(streaming=True, interim_results=False)),
        Model(),
        Voice(capabilities=tts.TTSCapabilities(streaming=False), sample_rate=16000, num_channels=1),
    )


@asynccontextmanager
async def running(call):
    session, agent = session_and_agent(*services(call), call.url)
    session.input.audio, session.output.audio = Microphone(call), Speaker(call)
    await session.start(agent)
    try:
        yield
    finally:
        await session.aclose()
