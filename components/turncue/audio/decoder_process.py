"""Decoding in a child process, so that a file which crashes or hangs a native decoder hurts nothing else.

The parent sends a line of JSON with the open file. The child answers in lines of JSON, some followed by samples.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, BinaryIO

import numpy as np

from turncue.audio.files import name_of
from turncue.audio.tracks import Warn
from turncue.audio.user_audio import ReadOptions, UserAudio, read_user_audio
from turncue.core.clock import Samples
from turncue.core.errors import TurncueError

MAX_MEMORY_BYTES = 2**30
STALL_S = 30


class DecoderProcess:
    """Reads one file at a time. A child that died, or was left in mid-file, is replaced for the next."""

    def __init__(self) -> None:
        self.stall_s, self._is_busy = STALL_S, False
        self._start()

    @property
    def pid(self) -> int:
        return self._child.pid

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is the parent's to handle
            )
        self._replies = self._socket.makefile("rb")
        self.close = weakref.finalize(self, _stop, self._child, self._replies, self._socket)

    def kill(self) -> None:
        """From any thread. The file that is being read then fails."""
        self._child.kill()

    def read(self, file: BinaryIO, options: ReadOptions, warn: Warn) -> UserAudio:
        """As `read_user_audio`, of a seekable file that has a descriptor."""
        if self._is_busy or self._child.poll() is not None:
            self.close()
            self._start()
        self._is_busy = True
        self._socket.settimeout(self.stall_s)
        request = json.dumps(asdict(replace(options, name=options.name or name_of(file))))
        with suppress(ConnectionError):  # waiting for the reply tells why
            socket.send_fds(self._socket, [b"\n"], [file.fileno()])
            self._socket.sendall(request.encode() + b"\n")
        opened, _ = self._receive(warn)
        return UserAudio(opened["rate"], [(start, end) for start, end in opened["playback"]], self._blocks(warn))

    def _blocks(self, warn: Warn) -> Iterator[Samples]:
        while samples := self._receive(warn)[1]:
            yield np.frombuffer(samples, np.float32)
        self._is_busy = False

    def _receive(self, warn: Warn) -> tuple[dict[str, Any], bytes]:
        try:
            while (line := self._replies.readline()).endswith(b"\n"):
                message = json.loads(line)
                if len(data := self._replies.read(message["bytes"])) < message["bytes"]:
                    break
                if message["type"] == "error":
                    self._is_busy = False
                    raise TurncueError(message["text"])
                if message["type"] == "warning":
                    warn(message["text"])
                elif message["type"] != "progress":
                    return message, data
        except TimeoutError:
            self.close()
            raise TurncueError(f"its decoder was stopped after {self.stall_s:g} s without progress") from None
        except ConnectionError:
            pass
        self.close()
        status = self._child.returncode
        raise TurncueError(f"its decoder crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})")


def _stop(child: subprocess.Popen[bytes], *connections: BinaryIO | socket.socket) -> None:
    child.kill()
    child.wait()
    for connection in connections:
        connection.close()


def serve() -> None:
    """The child's side. It ends when the parent does."""
    import resource  # Windows lacks it

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold callers' audio
    with suppress(ValueError):  # the limit is lower already, or the system has none
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    parent = socket.socket(fileno=sys.stdin.fileno())

    def send(kind: str, data: bytes = b"", **fields: object) -> None:
        # If a decoder spins after the parent has gone, this timer's signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, 2 * STALL_S)
        parent.sendall(json.dumps({"type": kind, "bytes": len(data), **fields}).encode() + b"\n" + data)

    signal.setitimer(signal.ITIMER_PROF, 2 * STALL_S)
    while descriptors := socket.recv_fds(parent, 1, 1)[1]:
        with parent.makefile("rb") as requests:
            options = ReadOptions(**json.loads(requests.readline()))
        try:
            with os.fdopen(descriptors[0], "rb") as file:
                audio = read_user_audio(
                    file, options, lambda text: send("warning", text=text), lambda: send("progress")
                )
                send("opened", rate=audio.rate, playback=audio.playback)
                for block in audio.blocks:
                    send("samples", block.tobytes())
        except TurncueError as error:
            send("error", text=str(error))
        except MemoryError:
            send("error", text=f"decoding it takes over {MAX_MEMORY_BYTES // 2**20} MB of memory")
        else:
            send("end")
