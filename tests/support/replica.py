"""A replica's app and its coordinator in this process, without Ray between them."""

import threading
from contextlib import contextmanager

import uvicorn

from support.commands import wait_for
from turncue_flows.cluster import free_port
from turncue_flows.serving.app import build_app
from turncue_flows.serving.coordinator import Coordinator
from turncue_flows.serving.plan import Plan
from turncue_flows.serving.settings import ServerSettings


class Replica:
    def __init__(self, settings):
        self.address, self._coordinator = f"127.0.0.1:{free_port()}", Coordinator(settings, {})
        self.champion = self._coordinator._follower.plan.champion
        self.reports, self.spoils_transfers = [], False

    def plan(self, champion, trial=None, **folders):
        """What the coordinator would have read from a registry."""
        self._coordinator._follower.folders |= folders
        self._coordinator._follower.plan = Plan(champion, trial)

    async def ask(self, method, *arguments):
        if method == "exchange":
            self.reports += arguments[1]
        answer = await getattr(self._coordinator, method)(*arguments)
        return answer[::-1] if method == "piece" and self.spoils_transfers else answer


@contextmanager
def replica(**settings):
    running = Replica(settings := ServerSettings(anonymous=True, **settings))
    port = int(running.address.split(":")[1])
    server = uvicorn.Server(uvicorn.Config(build_app(settings, running.ask), port=port, log_config=None))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    try:
        wait_for(lambda: server.started or not thread.is_alive())
        yield running
    finally:
        server.should_exit = True
        thread.join(60)
