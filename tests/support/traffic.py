"""Live calls, for rollouts."""

import json
import re
import threading
import time
from contextlib import suppress
from itertools import cycle

import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from turncue.audio.pcm import to_int16


def assert_whole_turns(events):
    """They follow the grammar, with one clock and turns numbered from 1."""
    types = "".join(f"{event['type']} " for event in events if event["type"] != "interrupt")
    turn = "turn_start (turn_ending turn_resumed )*(turn_ending )?(turn_end|turn_rejected|backchannel) "
    assert re.fullmatch(f"({turn})+", types)
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)
    assert [event["turn"] for event in events] == np.cumsum([e["type"] == "turn_start" for e in events]).tolist()


class LiveCall(threading.Thread):
    """Loops its audio in real time until it is told to hang up."""

    def __init__(self, address, audio, query="", **options):
        super().__init__(daemon=True)
        self._messages = [part.tobytes() for part in to_int16(audio[: len(audio) // 1280 * 1280]).reshape(-1, 1280)]
        self._over, self.sent, self.said, self.was_cut = threading.Event(), [], [], False
        try:
            self._socket = connect(
                f"ws://{address}/v1/stream?{query}", proxy=None, max_queue=None, **options
            ).__enter__()
        except InvalidStatus as refused:
            self.is_admitted, self.retry_after = False, refused.response.headers["Retry-After"]
            return
        self.greeting = json.loads(self._socket.recv())
        self.is_admitted = self.greeting["type"] == "ready"
        self.start() if self.is_admitted else self._socket.close()

    def run(self):
        started = time.monotonic()
        try:
            for message in cycle(self._messages):
                if self._over.wait(started + 0.08 * len(self.sent) - time.monotonic()):
                    break
                self._socket.send(message)
                self.sent.append(message)
                with suppress(TimeoutError):
                    self.said.append(json.loads(self._socket.recv(0)))
            self._socket.send('{"type": "close"}')
            self.said += map(json.loads, self._socket)
        except ConnectionClosed as closed:
            self.was_cut, self.close_code = True, closed.rcvd and closed.rcvd.code

    @property
    def seconds(self):
        return 0.08 * len(self.sent)

    def hang_up(self):
        self._over.set()
        self.join(60)
        assert not self.is_alive()
        return self

    def assert_whole(self):
        """It was answered up to its end. Its audio has a turn in every 15 s."""
        assert not self.hang_up().was_cut
        assert {"error", "ready"}.isdisjoint(message["type"] for message in self.said)
        assert self.seconds - max([0, *(message["time"] for message in self.said)]) < 15
