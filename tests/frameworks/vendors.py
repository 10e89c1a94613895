"""Vendors' services on loopback. Their recognisers write nothing until they are asked to, as at a VAD's pause."""

import asyncio
import base64
import io
import json
from contextlib import asynccontextmanager

import soundfile
from aiohttp import WSMsgType, web

from by_ear import words_in


class Vendors:
    """`clips` are what the caller may say. The LLM calls `find_order` with their words, and reads out the result."""

    def __init__(self, clips):
        self._clips = clips
        self.tool_calls, self.tool_results, self.spoken = [], [], []

    @asynccontextmanager
    async def running(self):
        """Gives the host and port."""
        app = web.Application()
        app.router.add_get("/v1/realtime", self._recogniser(self._as_openai))
        app.router.add_get("/v1/speech-to-text/realtime", self._recogniser(self._as_elevenlabs))
        app.router.add_get("/stt/websocket", self._recogniser(self._as_cartesia))
        app.router.add_get("/v1/listen", self._recogniser(self._as_deepgram))
        app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/audio/speech", self._speak)
        await (runner := web.AppRunner(app, shutdown_timeout=1)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            yield f"127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    def _recogniser(self, converse):
        async def serve(request):
            await (socket := web.WebSocketResponse()).prepare(request)
            await converse(socket, bytearray())
            return socket

        return serve

    def _flush(self, audio, rate=16000):
        text = words_in(bytes(audio), rate, self._clips)
        audio.clear()
        return text

    async def _as_openai(self, socket, audio):
        await socket.send_json({"type": "session.created", "session": {"type": "transcription"}})
        async for message in socket:
            match message.json():
                case {"type": "session.update", "session": session}:
                    await socket.send_json({"type": "session.updated", "session": session})
                case {"type": "input_audio_buffer.append", "audio": chunk}:
                    audio += base64.b64decode(chunk)
                case {"type": "input_audio_buffer.commit"}:
                    await socket.send_json({"type": "input_audio_buffer.committed", "item_id": "item"})
                    kind, text = "conversation.item.input_audio_transcription.completed", self._flush(audio, 24000)
                    await socket.send_json({"type": kind, "item_id": "item", "content_index": 0, "transcript": text})

    async def _as_elevenlabs(self, socket, audio):
        await socket.send_json({"message_type": "session_started", "session_id": "1", "config": {}})
        async for message in socket:
            audio += base64.b64decode(message.json()["audio_base_64"])
            if message.json()["commit"]:
                await socket.send_json({"message_type": "committed_transcript", "text": self._flush(audio)})

    async def _as_cartesia(self, socket, audio):
        async for message in socket:
            if message.type == WSMsgType.BINARY:
                audio += message.data
            elif message.data == "finalize":
                await socket.send_json({"type": "transcript", "is_final": True, "text": self._flush(audio)})
                await socket.send_json({"type": "flush_done", "request_id": "1"})

    async def _as_deepgram(self, socket, audio):
        model = {"model_info": {"name": "nova-3", "version": "1", "arch": "nova-3"}, "model_uuid": "1"}
        async for message in socket:
            if message.type == WSMsgType.BINARY:
                audio += message.data
            elif message.json()["type"] == "Finalize":
                channel = {"alternatives": [{"transcript": self._flush(audio), "confidence": 1, "words": []}]}
                result = {"type": "Results", "channel_index": [0, 1], "start": 0, "duration": 1, "channel": channel}
                flags = {"is_final": True, "speech_final": False, "from_finalize": True}
                await socket.send_json(result | flags | {"metadata": {"request_id": "1", **model}})

    async def _transcribe(self, request):
        samples, rate = soundfile.read(io.BytesIO((await request.post())["file"].file.read()), dtype="int16")
        return web.json_response({"text": self._flush(bytearray(samples.tobytes()), rate)})

    async def _chat(self, request):
        asked = await request.json()
        last = asked["messages"][-1]
        message = {"role": "assistant", "content": last["content"]}
        if last["role"] == "tool":
            self.tool_results.append(last["content"])
        else:
            names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
            words = [word.strip(".,") for word in last["content"].split()]
            self.tool_calls.append(number := "".join(str(names.index(word)) for word in words if word in names))
            function = {"name": "find_order", "arguments": json.dumps({"phone_number": number})}
            tool_call = {"index": 0, "id": f"call_{len(self.tool_calls)}", "type": "function", "function": function}
            message = {"role": "assistant", "tool_calls": [tool_call]}
        await asyncio.sleep(0.1)
        reply = {"id": "1", "created": 0, "model": asked["model"]}
        if not asked.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response(reply | {"object": "chat.completion", "choices": [choice]})
        chunk = reply | {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": message}]}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    async def _speak(self, request):
        self.spoken.append((await request.json())["input"])
        return web.Response(body=b"\1\1" * 12000, content_type="audio/pcm")
