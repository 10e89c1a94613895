"""One socket to a server."""

import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlencode, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus

from turncue.core.errors import TurncueError

TOKEN_VARIABLE = "TURNCUE_TOKEN"
_SCHEMES = {"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}
_PATH = "/v1/stream"


class Busy(ConnectionError):
    def __init__(self, retry_after_s: float) -> None:
        super().__init__("the server is full")
        self.retry_after_s = retry_after_s


@dataclass(frozen=True)
class Server:
    url: str
    token: str | None = field(repr=False)

    @classmethod
    def at(cls, url: str, token: str | None = None) -> Self:
        """`url` may leave out its scheme and its path. The token is by default the first in TURNCUE_TOKEN."""
        parts = urlsplit(url.strip() if "://" in url else f"ws://{url.strip()}")
        if parts.scheme not in _SCHEMES or not parts.hostname or parts.query or parts.username:
            raise TurncueError(f"a server's address is like ws://HOST:8000, with no query or user: {parts.hostname}")
        path = parts.path.rstrip("/").removesuffix(_PATH) + _PATH
        token = token or os.environ.get(TOKEN_VARIABLE, "").split(",")[0].strip()
        return cls(f"{_SCHEMES[parts.scheme]}://{parts.netloc}{path}", token or None)

    @asynccontextmanager
    async def connected(self, options: Mapping[str, object]) -> AsyncIterator[tuple[ClientConnection, str | None]]:
        """Yields it and the call's id once the server is ready. A refusal that will not pass is a TurncueError."""
        opening = connect(
            f"{self.url}?{urlencode(options)}",
            additional_headers={"Authorization": f"Bearer {self.token}"} if self.token else {},
            compression=None,  # audio does not compress, and trying costs both ends more than the model does
            proxy=None,
            max_queue=None,
            ping_interval=3,
            ping_timeout=3,
            close_timeout=1,
        )
        try:
            async with opening as socket:
                greeting = json.loads(await socket.recv())
                if "retry_after" in greeting:
                    raise Busy(greeting["retry_after"])
                if greeting["type"] != "ready":
                    raise TurncueError(f"{self.url}: {greeting['message']}")
                yield socket, greeting.get("call_id")
        except InvalidStatus as error:
            if error.response.status_code < 500:
                raise TurncueError(f"{self.url}: HTTP {error.response.status_code}") from None
            if (after := error.response.headers.get("Retry-After", "")).isdigit():
                raise Busy(int(after)) from None
            raise
