"""The page and its routes, under a path that cannot be guessed.

Loopback alone would let every other user of the machine, and every site open in the browser, hear the callers.
"""

import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from turncue import TurncueError
from turncue.corpus.corrections import Verdict
from turncue_flows.review.session import Session

_HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise TurncueError(f"port {port} cannot be used ({error.strerror}); choose another with --port") from None


def serve(session: Session, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Until interrupted. `on_ready` gets the page's address."""
    app, secret = FastAPI(openapi_url=None), secrets.token_urlsafe(16)
    app.mount(f"/{secret}", _routes(session))
    on_ready(f"http://{_HOST}:{listener.getsockname()[1]}/{secret}/")
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3)).run([listener])


def _routes(session: Session) -> FastAPI:
    app = FastAPI(openapi_url=None)

    def known(number: int) -> int:
        if not 0 <= number < len(session.cases):
            raise HTTPException(404, "no such case")
        return number

    @app.get("/progress")
    def progress() -> dict[str, Any]:
        return session.progress()

    @app.get("/cases/{number}")
    def case(found: Annotated[int, Depends(known)]) -> dict[str, Any]:
        return session.describe(found)

    @app.get("/cases/{number}/audio")
    def audio(found: Annotated[int, Depends(known)]) -> Response:
        return Response(session.excerpt(found).as_wav(), media_type="audio/wav")

    @app.put("/cases/{number}")
    def save(found: Annotated[int, Depends(known)], verdict: Annotated[Verdict, Body(embed=True)]) -> dict[str, Any]:
        return session.save(found, verdict)

    @app.exception_handler(TurncueError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, 409)

    @app.middleware("http")
    async def keep_private(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        (response := await answer(request)).headers.update(_HEADERS)
        return response

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app
