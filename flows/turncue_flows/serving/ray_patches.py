"""Things for which Ray Serve has no setting. These reach into its private parts, so its version is pinned."""

import os
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# Ray has one host for all of its ports. A private cluster is given loopback, and the served port alone gets this one.
HOST_VARIABLE = "TURNCUE_SERVED_HOST"


def never_start_ray_unasked() -> None:
    """A handle's late poll would start a new Ray, with none of our settings, while ours shuts down, and hang there."""
    from ray._private import auto_init_hook

    auto_init_hook.enable_auto_connect = False


def keep_grpc_on_loopback() -> None:
    """Once it is built, a replica opens a gRPC port on every interface."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _address: bind(server, "127.0.0.1:0")


def open_the_replicas_port() -> None:
    """For the direct ingress, where that is the served port."""
    from ray.serve._private import replica

    start, host = replica.start_asgi_http_server, os.environ[HOST_VARIABLE]

    def start_on_host(app: Any, options: Any, **named: Any) -> Any:
        return start(app, options.model_copy(update={"host": host}), **named)

    replica.start_asgi_http_server = start_on_host


def open_only_haproxys_frontend() -> None:
    """Ray runs this first in each of its workers. HAProxy's statistics would otherwise be on every interface."""
    from ray.serve._private import haproxy

    haproxy.HAProxyConfig.frontend_host = os.environ[HOST_VARIABLE]
    haproxy.start_metrics_wsgi_server = partial(haproxy.start_metrics_wsgi_server, addr="127.0.0.1")


def keep_sockets_while_draining() -> None:
    """Behind HAProxy, a leaving replica stops listening by shutting uvicorn down, which closes every WebSocket."""
    from ray.serve._private.replica import Replica

    def stop_listening(replica: Any) -> None:
        for listener in getattr(replica._direct_ingress_http_server, "servers", []):
            listener.close()

    assert Replica._stop_accepting_direct_ingress
    Replica._stop_accepting_direct_ingress = stop_listening


def time_the_drain() -> Callable[[], float]:
    """For how long this replica has been leaving. Ray kills it at the end of that without a word."""
    from ray.serve._private.replica import Replica

    shut_down, began = Replica._perform_graceful_shutdown, list[float]()

    def timed(replica: Any) -> Any:
        began.append(time.monotonic())
        return shut_down(replica)

    Replica._perform_graceful_shutdown = timed
    return lambda: time.monotonic() - began[0] if began else 0


def reuse_the_port() -> None:
    """For a minute after a replica ends, its closed connections would keep the next one from its port."""
    from ray.serve._private import http_util, replica

    start = replica.start_asgi_http_server
    http_util.set_socket_reuse_port = lambda listener: listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    replica.start_asgi_http_server = lambda *given, **named: start(*given, **named | {"enable_so_reuseport": True})
