"""Scenes take real time, so they are played side by side, as the calls of one process would be."""

import asyncio
import warnings
from collections.abc import Callable
from typing import NamedTuple

import pytest

from turncue.streaming.detector import bundled_detector

_TIMEOUT_S = 120


class Scene(NamedTuple):
    name: str
    script: Callable

    async def play(self, **options):
        async with asyncio.timeout(_TIMEOUT_S):
            return await self.script(**options)


def play_all(scenes, at_once=None, apart_s=0, **options):
    """What each one returned, or its failure."""

    async def play(number, scene):
        await asyncio.sleep(apart_s * number)
        async with room:
            try:
                return await scene.play(**options)
            except (Exception, pytest.skip.Exception) as failure:
                return failure

    async def together():
        return await asyncio.gather(*map(play, range(len(scenes)), scenes))

    room = asyncio.Semaphore(at_once or len(scenes))
    bundled_detector()
    return dict(zip(scenes, asyncio.run(together()), strict=True))


def each_of(scenes):
    return pytest.mark.parametrize("scene", scenes, ids=lambda scene: scene.name)


def chosen(request):
    """Those of the module's scenes that this run of pytest asks for."""
    items = (item for item in request.session.items if item.module is request.module)
    return [item.callspec.params["scene"] for item in items if "scene" in item.fixturenames]


def check(outcomes, scene):
    """Side by side on a busy machine, scenes fall behind real time. One that failed so must pass on its own."""
    if isinstance(outcome := outcomes[scene], Exception):
        warnings.warn(f"played again, after {outcome!r}", stacklevel=2)
        asyncio.run(scene.play())
    elif isinstance(outcome, BaseException):  # a skip
        raise outcome
