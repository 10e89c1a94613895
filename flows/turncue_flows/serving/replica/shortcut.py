"""Hands each message from uvicorn's parser straight to its session.

By ASGI it passes through two queues and two tasks, and its socket is paused meanwhile, which costs a replica a sixth of
its streams. This reaches into uvicorn, so its version is pinned.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from fastapi import WebSocket
from uvicorn.protocols.websockets import auto
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.http11 import Request

_EXTENSION = "turncue.shortcut"


def install() -> None:
    """For the servers that this process starts from now on."""
    auto.AutoWebSocketsProtocol = ShortcutProtocol


def divert(socket: WebSocket, take: Callable[[bytes | str], None]) -> None:
    """Call it before `accept`. Where another process or thread holds the socket, messages still come by `receive`."""
    shortcut = socket.scope.get("extensions", {}).get(_EXTENSION)
    if shortcut and shortcut.loop is asyncio.get_running_loop():
        shortcut.take = take


@dataclass
class _Shortcut:
    loop: asyncio.AbstractEventLoop
    take: Callable[[bytes | str], None] | None = None


class ShortcutProtocol(WebSocketsSansIOProtocol):
    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self._shortcut = _Shortcut(self.loop)

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            cast(dict[str, Any], self.scope["extensions"])[_EXTENSION] = self._shortcut

    def send_receive_event_to_app(self) -> None:
        if (take := self._shortcut.take) is None or self.close_sent:
            return super().send_receive_event_to_app()
        data = b"".join(self.frames)
        try:
            message = data.decode() if self.curr_msg_data_type == "text" else data
        except UnicodeDecodeError:
            return super().send_receive_event_to_app()  # which closes the socket
        self.frames = []
        return take(message)
