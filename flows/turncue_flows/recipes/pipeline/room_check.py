"""Refuses a run that cannot finish on this cluster, before it has taken any of the cluster's time."""

from collections.abc import Sequence
from typing import Any

from turncue_flows.compute import nodes, room
from turncue_flows.compute.ray_job import Hopeless
from turncue_flows.recipes.pipeline.needs import HALF, needs_of
from turncue_flows.recipes.pipeline.stage import Context
from turncue_flows.recipes.pipeline.weight_counts import counts_of

_WITH_THE_MODEL = {"untuned", "encoder", "features", "align", "train", "tune", "export", "evaluate"}


class RoomCheck:
    """It looks before the first stage that has work to do, and again once `ingest` has measured the data."""

    def __init__(self, stages: Sequence[str]) -> None:
        self._stages = list(stages)
        self._checked_hours: float | None = None

    def require(self, context: Context[Any]) -> None:
        run, remaining = context.run, self._stages[self._stages.index(context.name) :]
        hours = run.results["ingest"].summary["hours"] if "ingest" in run.results else 0
        if not run.recipe.check_room or hours == self._checked_hours or _WITH_THE_MODEL.isdisjoint(remaining):
            return
        self._checked_hours, device, counts = hours, run.device(), counts_of(run.recipe, run.start_bundle)
        needs = needs_of(run.recipe, remaining, counts, hours, bool(device.resource))
        machines = nodes.survey(
            context.folder, {name: HALF * count for name, count in counts.pretrained.items()}, device
        )
        if shortage := next(room.shortages(needs, machines, bool(run.mirror.uri)), None):
            raise Hopeless(f"{run.recipe.name} cannot finish here: {shortage}; --set check_room=false tries anyway")
