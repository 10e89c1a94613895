"""Plays each turn back to a Twilio caller, who may interrupt it.

TWILIO_AUTH_TOKEN=... python twilio_parrot.py wss://YOUR-HOST/media 8080
"""

import asyncio
import os
import sys

import numpy as np
from websockets.asyncio.server import ServerConnection, serve

from turncue import TurncueError
from turncue.integrations.twilio import SAMPLE_RATE, TwilioCall


async def main(public_url: str, port: str) -> None:
    async def answer(socket: ServerConnection) -> None:
        assert socket.request
        heard: list[np.ndarray] = []
        try:
            call = TwilioCall(
                socket.request.headers,
                url=public_url,
                auth_token=os.environ["TWILIO_AUTH_TOKEN"],
                on_audio=heard.append,
            )
        except TurncueError as error:
            return await socket.close(1008, str(error)[:100])
        async for event in call.events(socket, socket.send):
            if event.type == "turn_end":
                await call.say(np.concatenate(heard)[round(event.start * SAMPLE_RATE) : round(event.end * SAMPLE_RATE)])

    async with serve(answer, "127.0.0.1", int(port)) as server:
        print("listening", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
