"""How many live calls a server holds: streams paced in real time, timed from the deciding chunk to its event."""

import asyncio
import json
import math
import time
from contextlib import AsyncExitStack, suppress
from typing import Any

import numpy as np
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import WebSocketException

from turncue.core.clock import to_samples
from turncue.core.errors import TurncueError
from turncue.streaming.aio.connection import Busy, Server
from turncue_flows.core import console

TARGET_S = 0.1
_PHASE_S = 0.005  # streams' messages fall due this far apart
_FIRST_TRIAL, _REFINEMENTS = 25, 2
_HOPELESS_S = 1.0


def most_streams(url: str, audio: np.ndarray, message_s: float) -> dict[str, Any]:
    """Doubles the streams until the p99 misses the target, and then closes in. `audio` is int16 at 16 kHz."""
    held, held_p99, failed, refinements = 0, None, None, _REFINEMENTS
    while failed is None or (refinements := refinements - 1) >= 0:
        count = max(_FIRST_TRIAL, 2 * held) if failed is None else (held + failed) // 2
        admitted, p99 = asyncio.run(trial(url, audio, message_s, count))
        console.say(f"{admitted} streams: p99 {1000 * p99:.0f} ms")
        if p99 < TARGET_S and admitted == count:
            held, held_p99 = count, round(1000 * p99, 1)
        else:
            failed = count
    return {"message_ms": round(1000 * message_s), "streams": held, "p99_ms": held_p99}


async def trial(url: str, audio: np.ndarray, message_s: float, tried: int, seconds: float = 10) -> tuple[int, float]:
    """The streams admitted and their p99 in seconds, which is infinite if the server fell hopelessly behind."""
    size = to_samples(message_s)
    messages = [message.tobytes() for message in audio[: len(audio) // size * size].reshape(-1, size)]
    phases, waits = max(1, round(message_s / _PHASE_S)), list[float]()
    async with AsyncExitStack() as stack:
        try:
            sockets = [socket for _ in range(tried) if (socket := await _admitted(url, stack))]
        except (OSError, WebSocketException) as error:
            raise TurncueError(f"{url}: cannot open {tried} streams ({error})") from None
        if not (streams := len(sockets)):
            return 0, math.inf
        started = time.perf_counter() + 0.1

        def due(stream: int, message: int) -> float:
            """Waits count from here, so a sender that runs late does not flatter the server."""
            return started + (message + stream % phases / phases) * message_s

        async def listen(stream: int, socket: ClientConnection) -> None:
            async for said in socket:
                if (event := json.loads(said)).get("reason") != "closed":
                    waits.append(time.perf_counter() - due(stream, math.ceil(event["time"] / message_s - 1e-6) - 1))

        listeners = asyncio.gather(*map(listen, range(streams), sockets), return_exceptions=True)
        with suppress(WebSocketException):
            for message, phase in np.ndindex(round(seconds / message_s), phases):
                await asyncio.sleep(due(phase, message) - time.perf_counter())
                if waits and waits[-1] > _HOPELESS_S:
                    break
                for stream in range(phase, streams, phases):
                    await sockets[stream].send(messages[(stream * len(messages) // streams + message) % len(messages)])
            for socket in sockets:
                await socket.send('{"type": "close"}')
        dropped = any(await listeners)
    return streams, math.inf if dropped or not waits else float(np.percentile(waits, 99))


async def _admitted(url: str, stack: AsyncExitStack) -> ClientConnection | None:
    try:
        return await stack.enter_async_context(Server.at(url).connected({}))
    except Busy:
        return None
