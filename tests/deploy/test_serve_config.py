"""The chart's Serve config, environment and probes, on a Ray cluster of three machines."""

import time

import httpx
import yaml

from support.backends import listens, without_proxies
from support.commands import wait_for
from support.machines import machines, ray_environment
from support.server import converse, samples
from support.traffic import LiveCall

TOKEN = {"Authorization": "Bearer for-tests"}


def passes(machine, probe):
    port = {"serve": 8000}.get(probe["httpGet"]["port"], probe["httpGet"]["port"])
    url = f"http://{machine.address}:{port}{probe['httpGet']['path']}"
    try:
        return httpx.get(url, trust_env=False, timeout=probe["timeoutSeconds"]).is_success
    except httpx.HTTPError:
        return False


def test_calls_outlast_a_deleted_pod_and_a_lost_head(helm, two_turns, tmp_path):
    rendered = helm("--set=serving.settings.model=bundled,serving.settings.min_replicas=2")
    (service,) = (entry["spec"] for entry in rendered if entry["kind"] == "RayService")
    cluster, shared = service["rayClusterConfig"], without_proxies(ray_environment(TURNCUE_TOKEN="for-tests"))

    def start(machine, group, head=None):
        container = group["template"]["spec"]["containers"][0]
        env = shared | {variable["name"]: variable["value"] for variable in container["env"] if "value" in variable}
        env |= {"RAY_SERVE_HAPROXY_SOCKET_PATH": f"{machine.disk}/admin"}
        machine.start_ray(*(f"--{name}={value}" for name, value in group["rayStartParams"].items()), env=env, head=head)
        wait_for(lambda: passes(machine, container["startupProbe"]))
        return container

    with machines(3, tmp_path) as (head, leaving, staying):
        start(head, cluster["headGroupSpec"])
        for machine in (leaving, staying):
            pod = start(machine, cluster["workerGroupSpecs"][0], head)
        assert not passes(staying, pod["readinessProbe"])
        # As the operator does it.
        wait_for(lambda: listens(head.address, 8265))
        httpx.put(
            f"http://{head.address}:8265/api/serve/applications/",
            json=yaml.safe_load(service["serveConfigV2"]),
            headers={"Authorization": f"Bearer {shared['RAY_AUTH_TOKEN']}"},
            trust_env=False,
            timeout=120,
        ).raise_for_status()
        wait_for(lambda: all(passes(machine, pod["readinessProbe"]) for machine in (leaving, staying)), 180)
        address = f"{staying.address}:8000"
        wait_for(lambda: len(samples(address, "max_streams", TOKEN)) == 2)
        assert "token" in converse(address, [])[0]["message"]

        calls = [
            LiveCall(f"{machine.address}:8000", two_turns, additional_headers=TOKEN)
            for machine in [leaving, staying] * 4
        ]
        assert leaving.processes("turncue:detector")
        leaving.processes("ray start")[-1].terminate()
        wait_for(lambda: not passes(leaving, pod["readinessProbe"]))
        time.sleep(45)  # past Ray's default of 30 s
        for call in calls:
            call.assert_whole()

        calls = [LiveCall(address, two_turns, additional_headers=TOKEN) for _ in range(4)]
        head.pull_the_plug()
        time.sleep(75)  # past the minute after which a worker gives up by default
        assert passes(staying, pod["readinessProbe"])
        assert passes(staying, pod["livenessProbe"])
        assert (
            converse(address, [two_turns.tobytes()], "encoding=float32", additional_headers=TOKEN)[-1]["type"]
            == "turn_end"
        )
        for call in calls:
            call.assert_whole()
