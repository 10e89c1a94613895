"""A Twilio agent with no framework, which asks for a phone number and looks up an order.

pip install ".[twilio]" openai soundfile
TWILIO_AUTH_TOKEN=... OPENAI_API_KEY=... python examples/twilio_bot.py wss://YOUR-HOST/media 8080
"""

import asyncio
import io
import json
import os
import sys
from typing import Any

import numpy as np
import soundfile
import soxr
from openai import AsyncOpenAI
from websockets.asyncio.server import ServerConnection, serve

from turncue import Event, TurncueError
from turncue.integrations.twilio import SAMPLE_RATE, KeyPress, TwilioCall

ORDERS = {"4152269018": "The order ships on Friday."}
PARAMETERS = {"type": "object", "properties": {"phone_number": {"type": "string", "description": "Ten digits"}}}
TOOLS: Any = [{"type": "function", "function": {"name": "find_order", "parameters": PARAMETERS}}]


async def find_order(phone_number: str) -> str:
    await asyncio.sleep(3)  # a slow database. A cough or an "okay" meanwhile disturbs nothing
    return ORDERS.get(phone_number, "There is no order under that number.")


class Shop:
    def __init__(self, openai: AsyncOpenAI, public_url: str, auth_token: str) -> None:
        self._openai, self._url, self._token = openai, public_url, auth_token

    async def answer(self, socket: ServerConnection) -> None:
        assert socket.request
        try:
            call = TwilioCall(
                socket.request.headers, url=self._url, auth_token=self._token, transcribe=self._transcribe
            )
        except TurncueError as error:
            return await socket.close(1008, str(error)[:100])
        messages = [{"role": "system", "content": "You tell callers where their order is. Answer briefly."}]
        # turncue sees that this asks for digits, and waits through the pauses between their groups.
        call.reply(self._say(call, messages, "Hello. What's your phone number?"))
        was_interrupted = False
        async for event in call.events(socket, socket.send):
            match event:
                case Event(type="interrupt"):
                    was_interrupted = True
                case Event(type="turn_end") if event.transcript or was_interrupted:
                    was_interrupted = False
                    messages.append({"role": "user", "content": event.transcript or "(A noise cut you off. Go on.)"})
                    call.reply(self._respond(call, messages))
                case KeyPress(digit="#"):
                    messages.append({"role": "user", "content": f"(Keys pressed: {call.digits})"})
                    call.digits = ""
                    await call.clear()
                    call.reply(self._respond(call, messages))

    async def _transcribe(self, samples: np.ndarray) -> str:
        soundfile.write(wav := io.BytesIO(), samples, SAMPLE_RATE, format="WAV")
        file = ("speech.wav", wav.getvalue())
        return str((await self._openai.audio.transcriptions.create(model="gpt-4o-transcribe", file=file)).text)

    async def _respond(self, call: TwilioCall, messages: list[Any]) -> None:
        while True:
            answer = await self._openai.chat.completions.create(model="gpt-4.1", messages=messages, tools=TOOLS)
            message: Any = answer.choices[0].message
            if not message.tool_calls:
                return await self._say(call, messages, message.content)
            results = [
                {
                    "role": "tool",
                    "tool_call_id": each.id,
                    "content": await find_order(**json.loads(each.function.arguments)),
                }
                for each in message.tool_calls
            ]
            messages += [message, *results]  # together, so that an interruption leaves no call without its result

    async def _say(self, call: TwilioCall, messages: list[Any], text: str) -> None:
        speech = await self._openai.audio.speech.create(
            model="gpt-4o-mini-tts", voice="alloy", input=text, response_format="pcm"
        )
        samples = np.frombuffer(speech.content, np.int16) / np.float32(32768)
        await call.say(soxr.resample(samples, 24000, SAMPLE_RATE), text)
        messages.append({"role": "assistant", "content": text})


async def main(public_url: str, port: str) -> None:
    shop = Shop(AsyncOpenAI(), public_url, os.environ["TWILIO_AUTH_TOKEN"])
    async with serve(shop.answer, "127.0.0.1", int(port)) as server:
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
