"""How many live calls a server holds: streams paced in real time, timed from the deciding chunk to its event."""

import asyncio
import gc
import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import WebSocketException
from websockets.frames import Frame, Opcode

from turncue.core.clock import to_samples
from turncue.core.errors import TurncueError
from turncue.streaming.aio.connection import Busy, Server
from turncue_flows.core import console

TARGET_S = 0.1
_PHASE_S = 0.002  # streams' messages fall due this far apart
_ARRIVALS_PER_S = 100
_FIRST_TRIAL, _REFINEMENTS = 100, 3
_HOPELESS_S = 1.0
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, however many there are


@dataclass
class Outcome:
    """Of one trial. Times are in seconds."""

    admitted: int = 0
    was_cut_short: bool = False  # the server dropped a call, or fell hopelessly behind
    waits: list[float] = field(default_factory=list)  # for each event
    refusals: list[float] = field(default_factory=list)  # how long each took
    late_sends: list[float] = field(default_factory=list)  # the test's own part of the waits

    @property
    def p99_s(self) -> float:
        return math.inf if self.was_cut_short else _p99(self.waits)


def most_streams(url: str, audio: np.ndarray, message_s: float) -> dict[str, Any]:
    """Doubles the streams until the p99 misses the target, and then closes in. `audio` is int16 at 16 kHz."""
    held, held_p99, failed, refinements = 0, None, None, _REFINEMENTS
    while failed is None or (refinements := refinements - 1) >= 0:
        tried = max(_FIRST_TRIAL, 2 * held) if failed is None else (held + failed) // 2
        outcome = asyncio.run(trial(url, audio, message_s, tried))
        console.say(
            f"{outcome.admitted} of {tried} streams: p99 {1000 * outcome.p99_s:.0f} ms, "
            f"with audio sent up to {1000 * _p99(outcome.late_sends):.0f} ms late"
        )
        if outcome.p99_s < TARGET_S and outcome.admitted > held:
            held, held_p99 = outcome.admitted, round(1000 * outcome.p99_s, 1)
        if held < tried:
            failed = tried
    return {"message_ms": round(1000 * message_s), "streams": held, "p99_ms": held_p99}


async def trial(
    url: str,
    audio: np.ndarray,
    message_s: float,
    tried: int,
    seconds: float = 10,
    arrivals_per_s: float = _ARRIVALS_PER_S,
) -> Outcome:
    """Each call plays from when it is admitted, and all hang up `seconds` after the last one came."""
    traffic = _Traffic(Server.at(url), audio, message_s)
    calls = asyncio.gather(*(traffic.call(number, number / arrivals_per_s) for number in range(tried)))
    playing = asyncio.create_task(traffic.play(tried / arrivals_per_s + seconds))
    gc.disable()  # a collection here would hold up every call, and count against the server
    try:
        await calls
    except (OSError, WebSocketException) as error:
        raise TurncueError(f"{url}: cannot open {tried} streams ({error})") from None
    finally:
        gc.enable()
        playing.cancel()
    return traffic.outcome


@dataclass(eq=False)
class _Caller:
    socket: ClientConnection
    next_message: int
    first_due: float | None = None


class _Traffic:
    """It may share the server's cores, so one task writes ready-made frames to all the sockets."""

    def __init__(self, server: Server, audio: np.ndarray, message_s: float) -> None:
        self.outcome = Outcome()
        self._server, self._message_s, self._is_over = server, message_s, False
        size = to_samples(message_s)
        messages = audio[: len(audio) // size * size].reshape(-1, size)
        self._frames = [Frame(Opcode.BINARY, message.tobytes()).serialize(mask=True) for message in messages]
        self._phases: list[list[_Caller]] = [[] for _ in range(max(1, round(message_s / _PHASE_S)))]

    async def call(self, number: int, after_s: float) -> None:
        await asyncio.sleep(after_s)
        asked = time.perf_counter()
        if self._is_over:
            return
        try:
            async with self._server.connected({}) as (socket, _):
                self.outcome.admitted += 1
                if not self._is_over:
                    await self._listen(number, socket)
        except Busy:
            self.outcome.refusals.append(time.perf_counter() - asked)

    async def play(self, seconds: float) -> None:
        started, phase_s = time.perf_counter(), self._message_s / len(self._phases)
        for tick in count():
            if tick * phase_s >= seconds or self.outcome.was_cut_short:
                break
            due = started + tick * phase_s
            await asyncio.sleep(due - time.perf_counter())
            for caller in self._phases[tick % len(self._phases)]:
                caller.first_due = caller.first_due or due
                caller.socket.transport.write(self._frames[caller.next_message % len(self._frames)])
                caller.next_message += 1
            self.outcome.late_sends.append(time.perf_counter() - due)
        self._is_over = True
        for caller in [caller for phase in self._phases for caller in phase]:
            with suppress(WebSocketException):
                await caller.socket.send('{"type": "close"}')

    async def _listen(self, number: int, socket: ClientConnection) -> None:
        caller = _Caller(socket, int(number * _GOLDEN_RATIO % 1 * len(self._frames)))
        (phase := self._phases[number % len(self._phases)]).append(caller)
        try:
            async for said in socket:
                if "time" in (event := json.loads(said)) and event.get("reason") != "closed":
                    self._time(caller, event["time"])
        except WebSocketException:
            self.outcome.was_cut_short = True
        phase.remove(caller)

    def _time(self, caller: _Caller, decided_s: float) -> None:
        """From when the message was due, so a sender that runs late does not flatter the server."""
        assert caller.first_due
        due = caller.first_due + (math.ceil(decided_s / self._message_s - 1e-6) - 1) * self._message_s
        self.outcome.waits.append(wait_s := time.perf_counter() - due)
        self.outcome.was_cut_short |= wait_s > _HOPELESS_S


def _p99(seconds: list[float]) -> float:
    return float(np.percentile(seconds, 99)) if seconds else math.inf
