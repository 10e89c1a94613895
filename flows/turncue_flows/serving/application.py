"""The Ray Serve application. A Serve config names `turncue_flows.serving.application:build`."""

import asyncio
import gc
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turncue.core.device import DEVICES
from turncue_flows.compute import cluster
from turncue_flows.core.overrides import validated
from turncue_flows.core.privacy import stop_usage_reports
from turncue_flows.serving import autoscaling, ray_patches
from turncue_flows.serving.control import follower
from turncue_flows.serving.control.coordinator import Coordinator
from turncue_flows.serving.replica.admission import Admission
from turncue_flows.serving.settings import ServerSettings
from turncue_flows.storage import workdir

NAME = "turncue"
_PASSED_ON = (workdir.VARIABLE, follower.NAME_VARIABLE, "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
_COORDINATOR = "coordinator"
_END_CALLS_WITHIN_S, _ANSWER_WITHIN_S = 120, 10
_BEFORE_THE_KILL_S, _RELAY_EVERY_S = 15, 2
# A full garbage collection holds up every call for 0.1 s or more, and finds next to nothing. Python's default is 10.
_FULL_COLLECTION_EVERY = 1000
_QUIET = {"enable_access_log": False}


def build(args: dict[str, Any]) -> Any:
    """Inference runs in the replica that holds the socket: a call between replicas costs more than a step."""
    from ray import serve

    settings = validated(ServerSettings, args).with_tokens()
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    coordinator = serve.deployment(
        _Coordinator,
        name=_COORDINATOR,
        max_ongoing_requests=1000,
        # Any CPU at all keeps it off a head that offers none, whose loss it then survives.
        ray_actor_options={"num_cpus": 0.1},
        logging_config=_QUIET,
    )
    resource = DEVICES[settings.device].resource if settings.device in DEVICES else None
    scaling = {
        "min_replicas": settings.min_replicas,
        "max_replicas": settings.max_replicas,
        "policy": {"policy_function": f"{autoscaling.__name__}:{autoscaling.replicas_needed.__name__}"},
        "target_ongoing_requests": settings.target_load,  # which that policy reads as a load
        "upscale_delay_s": settings.scale_up_s,
        "downscale_delay_s": settings.scale_down_s,
        "metrics_interval_s": 2,
        "look_back_period_s": 6,
    }
    detector = serve.deployment(
        serve.ingress()(_Replica),
        name="detector",
        # Each open socket counts as a request. The headroom lets the app itself say that it is full.
        max_ongoing_requests=4 * settings.max_streams + 100,
        autoscaling_config=scaling,
        graceful_shutdown_timeout_s=settings.drain_s,
        health_check_period_s=2,
        ray_actor_options={"num_cpus": 0.9} | cluster.accelerator_options(resource),
        logging_config=_QUIET,
    )
    return detector.bind(settings, coordinator.bind(settings, environment))


def relay_changes_of_model(say: Callable[[str], None]) -> None:
    """Until interrupted. The coordinator's own log is in Ray's folder, where a person at a terminal would not look."""
    from ray import serve

    async def relay() -> None:
        # Ray keeps this handle apart from that of `end_calls`, which runs on another event loop.
        coordinator: Any = serve.get_deployment_handle(_COORDINATOR, NAME)
        said: list[str] = []
        while True:
            with suppress(Exception):  # Ray restarts a lost coordinator
                lines = await asyncio.wait_for(coordinator.changes.remote(), _ANSWER_WITHIN_S)
                for line in lines:
                    if line not in said:
                        say(line)
                said = lines
            await asyncio.sleep(_RELAY_EVERY_S)

    asyncio.run(relay())


def end_calls() -> None:
    """Ending Ray cuts sockets with no close frame, and loses their capture. Call this first."""
    from ray import serve

    async def until_ended() -> None:
        # Awaited, since behind the faster ingresses a handle has no blocking calls.
        coordinator: Any = serve.get_deployment_handle(_COORDINATOR, NAME, _check_exists=False)
        while not await asyncio.wait_for(coordinator.end_calls.remote(), _ANSWER_WITHIN_S):
            await asyncio.sleep(0.1)

    try:
        asyncio.run(asyncio.wait_for(until_ended(), _END_CALLS_WITHIN_S))
    except Exception as error:
        logging.getLogger("ray.serve").warning("some calls may not have been closed and stored: %r", error)


class _Coordinator(Coordinator):
    def __init__(self, settings: ServerSettings, environment: dict[str, str]) -> None:
        _prepare_process()
        super().__init__(settings, environment)


class _Replica:
    def __init__(self, settings: ServerSettings, coordinator: Any) -> None:
        _prepare_process()
        self._settings, self._coordinator, self._admission = settings, coordinator, Admission(settings)
        gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_EVERY)

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {autoscaling.LOAD: self._admission.load}

    def __serve_build_asgi_app__(self) -> Any:
        from turncue_flows.serving.replica import shortcut
        from turncue_flows.serving.replica.app import build_app

        shortcut.install()

        async def ask(method: str, *arguments: Any) -> Any:
            return await getattr(self._coordinator, method).remote(*arguments)

        drained_s, limit_s = ray_patches.time_the_drain(), self._settings.drain_s
        last_s = max(limit_s - _BEFORE_THE_KILL_S, limit_s / 2)
        return build_app(self._settings, ask, self._admission, lambda: drained_s() > last_s)


def _prepare_process() -> None:
    stop_usage_reports()
    ray_patches.keep_sockets_while_draining()
    if cluster.is_embedded():
        ray_patches.keep_grpc_on_loopback()
        ray_patches.reuse_the_port()
        if ray_patches.HOST_VARIABLE in os.environ and os.environ.get("RAY_SERVE_ENABLE_HA_PROXY") != "1":
            ray_patches.open_the_replicas_port()
