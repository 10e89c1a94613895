"""OpenAI's Realtime API on loopback, with its own turn detection off. Each event is checked against the SDK's types."""

import asyncio
import base64
import itertools
import json
from contextlib import asynccontextmanager, suppress

from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from by_ear import words_in
from scenes import REPLY

RATE = 24000


class RealtimeServer:
    """It notes in `call.asked` what it had heard at each request. `tool` is called in the first response."""

    def __init__(self, call, clips, tool=None):
        self._call, self._clips, self._tool = call, clips, tool
        self.session, self.heard, self.tool_results = {}, [], []
        self._ids, self._events = itertools.count(), TypeAdapter(RealtimeServerEvent)
        self._audio, self._last_item, self._responding, self._tasks = b"", None, None, []

    @asynccontextmanager
    async def running(self):
        """Gives the API's base address."""
        async with serve(self._converse, "127.0.0.1", 0, compression=None) as server:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"

    def _id(self, kind):
        return f"{kind}_{next(self._ids)}"

    async def _send(self, kind, **fields):
        event = {"type": kind, "event_id": self._id("event"), **fields}
        self._events.validate_python(event)
        await self._socket.send(json.dumps(event))

    async def _converse(self, socket):
        self._socket = socket
        with suppress(ConnectionClosed):
            await self._send("session.created", session={"type": "realtime"})
            async for message in socket:
                await self._take(json.loads(message))
        for task in self._tasks:
            task.cancel()

    async def _take(self, event):
        match event["type"]:
            case "session.update":
                self.session = event["session"] | self.session
                await self._send("session.updated", session={"type": "realtime"})
            case "input_audio_buffer.append":
                self._audio += base64.b64decode(event["audio"])
            case "input_audio_buffer.clear":
                self._audio = b""
                await self._send("input_audio_buffer.cleared")
            case "input_audio_buffer.commit":
                await self._commit()
            case "conversation.item.create":
                if event["item"]["type"] == "function_call_output":
                    self.tool_results.append(event["item"]["output"])
                await self._add({"id": self._id("item")} | event["item"])
            case "conversation.item.delete":
                await self._send("conversation.item.deleted", item_id=event["item_id"])
            case "response.create":
                self._call.asked.append([*self.heard])
                response = {"id": self._id("resp"), "metadata": (event.get("response") or {}).get("metadata")}
                await self._send("response.created", response=response | {"status": "in_progress"})
                self._responding = response, asyncio.create_task(self._respond(response))
                self._tasks.append(self._responding[1])
            case "response.cancel" if self._responding and self._responding[1].cancel():
                await self._send("response.done", response=self._responding[0] | {"status": "cancelled"})

    async def _add(self, item):
        previous, self._last_item = self._last_item, item["id"]
        await self._send("conversation.item.added", item=item, previous_item_id=previous)

    async def _commit(self):
        audio, self._audio, item_id = self._audio, b"", self._id("item")
        self.heard.append(text := words_in(audio, RATE, self._clips))
        await self._send("input_audio_buffer.committed", item_id=item_id, previous_item_id=self._last_item)
        await self._add({"id": item_id, "type": "message", "role": "user", "content": [{"type": "input_audio"}]})

        async def transcribe():
            await asyncio.sleep(1)  # it runs beside the response, and may end after it
            usage = {"type": "duration", "seconds": len(audio) / 2 / RATE}
            kind = "conversation.item.input_audio_transcription.completed"
            await self._send(kind, item_id=item_id, content_index=0, transcript=text, usage=usage)

        self._tasks.append(asyncio.create_task(transcribe()))

    async def _respond(self, response):
        await asyncio.sleep(self._call.thinking_s)
        item = {"id": self._id("item"), "type": "message", "role": "assistant", "content": []}
        if tool := self._tool:
            item = {"id": item["id"], "type": "function_call", "name": tool, "call_id": "call_0", "arguments": "{}"}
        self._tool, where = None, {"response_id": response["id"], "output_index": 0}
        await self._send("response.output_item.added", item=item, **where)
        await self._add(item)
        if not tool:
            part = where | {"item_id": item["id"], "content_index": 0}
            await self._send("response.content_part.added", part={"type": "audio"}, **part)
            await self._send("response.output_audio_transcript.delta", delta=REPLY, **part)
            for _ in range(round(self._call.speaking_s)):
                await self._send("response.output_audio.delta", delta=base64.b64encode(b"\1\1" * RATE).decode(), **part)
            await self._send("response.output_audio.done", **part)
        await self._send("response.output_item.done", item=item, **where)
        await self._send("response.done", response=response | {"status": "completed"})
