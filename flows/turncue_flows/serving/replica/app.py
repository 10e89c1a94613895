"""The server's routes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from turncue.core.errors import ModelFailure, TurncueError
from turncue_flows.serving.replica import protocol
from turncue_flows.serving.replica.access import check_access
from turncue_flows.serving.replica.admission import Admission
from turncue_flows.serving.replica.conversations import Conversations
from turncue_flows.serving.replica.heartbeat import Heartbeat
from turncue_flows.serving.replica.metrics import Metrics
from turncue_flows.serving.replica.models import Ask, Models
from turncue_flows.serving.replica.sockets import Sockets, refuse
from turncue_flows.serving.replica.streams import Streams
from turncue_flows.serving.replica.uploads import Uploads
from turncue_flows.serving.settings import ServerSettings

_PAGE = Path(__file__).parents[1] / "page"
_PAGE_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


def build_app(
    settings: ServerSettings, ask: Ask, admission: Admission, is_out_of_time: Callable[[], bool] = lambda: False
) -> FastAPI:
    """`is_out_of_time` says that Ray is about to end this replica, whatever calls it has."""
    metrics, uploads, sockets = Metrics(settings.max_streams, admission), Uploads(), Sockets(settings)
    models = Models(ask, settings, metrics)
    streams = Streams(sockets, models, settings, metrics, admission)
    conversations = Conversations(sockets, ask, settings)

    async def stop() -> None:
        await sockets.close_all()
        await streams.wait_until_stored()

    heartbeat = Heartbeat(ask, models, metrics, stop=stop, is_out_of_time=is_out_of_time)

    @asynccontextmanager
    async def loaded(_: FastAPI) -> AsyncIterator[None]:
        await heartbeat.start()
        if settings.tape:
            await conversations.refresh()
        yield
        await stop()  # a replica leaves as soon as its last call ends, which may not be stored yet

    # FastAPI's documentation pages load scripts from another host.
    app = FastAPI(title="turncue", docs_url=None, redoc_url=None, openapi_url=None, lifespan=loaded)
    app.websocket("/v1/stream")(streams.serve)
    app.websocket("/v1/converse")(conversations.serve)

    @app.get("/")
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok", "model": models.champion.name}

    @app.get("/metrics")
    async def scrape(request: Request) -> Response:
        check_access(request, settings)
        return Response(await heartbeat.render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.post("/v1/detect")
    async def detect(request: Request) -> Response:
        check_access(request, settings)
        return await uploads.detect(request, models.champion)

    async def explain(connection: Request | WebSocket, error: Exception) -> Response | None:
        if isinstance(connection, WebSocket):
            await refuse(connection, error, metrics)
            return None
        if isinstance(error, protocol.Refusal):
            status, counter = error.status, metrics.refusals.labels(error.reason)
        elif isinstance(error, ModelFailure):
            status, counter = 500, metrics.model_failures.labels(models.champion.name)
        else:
            status, counter = getattr(error, "status_code", 400), metrics.client_errors.labels(models.champion.name)
        counter.inc()
        return JSONResponse(protocol.error_message(error), status, protocol.HEADERS.get(status))

    for kind in (protocol.Refusal, ModelFailure, TurncueError, ValidationError, HTTPException):
        app.exception_handler(kind)(explain)
    return app
