"""A replica's app and its coordinator in this process, without Ray between them."""

import asyncio
import threading
from contextlib import contextmanager

import uvicorn

from support.commands import wait_for
from turncue_flows.compute.cluster import free_port
from turncue_flows.serving.control.coordinator import Coordinator
from turncue_flows.serving.control.plan import Plan
from turncue_flows.serving.replica.admission import Admission
from turncue_flows.serving.replica.app import build_app
from turncue_flows.serving.settings import ServerSettings


class Replica:
    def __init__(self, settings, port):
        self.address, self._coordinator = f"127.0.0.1:{port}", Coordinator(settings, {})
        self.champion = self._coordinator._follower.plan.champion
        self.reports, self.spoils_transfers = [], False

    def plan(self, champion, trial=None, **folders):
        """What the coordinator would have read from a registry."""
        self._coordinator._follower.folders |= folders
        self._coordinator._follower.plan = Plan(champion, trial)

    def end_calls(self):
        """As the launcher does on SIGTERM."""
        wait_for(lambda: asyncio.run(self._coordinator.end_calls()))

    async def ask(self, method, *arguments):
        if method == "exchange":
            self.reports += arguments[1]
        answer = await getattr(self._coordinator, method)(*arguments)
        return answer[::-1] if method == "piece" and self.spoils_transfers else answer


@contextmanager
def replica(port=None, **settings):
    settings, port = ServerSettings(anonymous=True, **settings), port or free_port()
    running = Replica(settings, port)
    app = build_app(settings, running.ask, Admission(settings))
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    try:
        wait_for(lambda: server.started or not thread.is_alive())
        yield running
    finally:
        server.should_exit = True
        thread.join(60)
