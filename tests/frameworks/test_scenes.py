import asyncio
import gc
import socket
from functools import partial

import livekit.agents.inference.eot.transports
import livekit.agents.inference.vad
import pytest

import in_livekit
import in_pipecat
import scenes
from runner import Scene, check, chosen, each_of, play_all
from scenes import Call
from turncue import Detector
from turncue.streaming.detector import bundled_detector

FRAMEWORKS = {"pipecat": in_pipecat.running, "livekit": in_livekit.running}


@pytest.fixture(scope="module", autouse=True)
def none_of_livekits_own_models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(livekit.agents.inference.eot.transports, "_EOT", None)
        patch.setattr(livekit.agents.inference.vad, "_NativeVAD", None)
        yield


async def play(running, scene, call=None, **options):
    async with asyncio.timeout(90), running(call := call or Call(), **options):
        await call.wait(0.5) if "_at_" not in scene.__name__ else None
        await scene(call)


@pytest.fixture(scope="module")
def outcomes(request):
    return play_all(chosen(request), at_once=len(scenes.SCENES))


@each_of(
    [
        Scene(f"{framework}-{script.__name__}", partial(play, running, script))
        for framework, running in FRAMEWORKS.items()
        for script in scenes.SCENES
    ]
)
def test_scene(outcomes, scene):
    check(outcomes, scene)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_server_that_cannot_be_reached_is_logged_once(framework, caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        call = Call(url=f"ws://127.0.0.1:{deaf.getsockname()[1]}")
        asyncio.run(
            play(FRAMEWORKS[framework], scenes.a_server_that_is_down_leaves_the_call_to_the_bundled_model, call)
        )
    assert caplog.text.count("goes on with the bundled model") == 1


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_fifty_calls_share_one_model_and_leave_nothing_behind(framework):
    async def fifty():
        everyone, peak = asyncio.Barrier(50), []

        async def scene(call):
            await everyone.wait()
            await call.wait(0.3)
            peak.append(bundled_detector().open_streams)
            await everyone.wait()

        await asyncio.gather(*(play(FRAMEWORKS[framework], scene) for _ in range(50)))
        await asyncio.sleep(0.2)
        return max(peak), [
            task for task in asyncio.all_tasks() if "components/turncue" in task.get_coro().cr_code.co_filename
        ]

    gc.collect()  # streams that earlier tests abandoned
    assert asyncio.run(fifty()) == (50, [])
    gc.collect()
    assert bundled_detector().open_streams == 0
    assert sum(type(thing) is Detector for thing in gc.get_objects()) == 1
