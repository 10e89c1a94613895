"""Calls made of real clips, in which a simulated agent obeys one model and the caller gives way to the agent."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from numpy.random import Generator

from canary_clips import Clip, Clips
from turncue.bundle.policy import Policy
from turncue.canary.proxy_metrics import ProxyMetrics
from turncue.canary.shadow import Shadow
from turncue.canary.statistics import Pair, Role
from turncue.core.clock import STEP_S
from turncue.streaming.events import Event, FrameProbabilities
from turncue.streaming.machine import TurnMachine

_ROLES: tuple[Role, Role] = ("champion", "challenger")
_STOPS_IN_S, _BETWEEN_TURNS_S, _NEVER = 0.16, 2.0, math.inf
_COMPUTE_S = 0.003

_Item = TypeVar("_Item")


class Scene(NamedTuple):
    """What no recording says."""

    sentence_share: float = 0.5  # of calls, whose turns are sentences or dictation and not GetGoing's
    reply_after_s: tuple[float, float] = (0.4, 1.2)  # from `turn_end` to the agent's voice
    harmless_share: float = 0.2  # of replies, which meet a "yes", a cough or a household noise
    barge_in_share: float = 0.1  # of turns, which are said over the agent


class Model(NamedTuple):
    """The bundled model with its thresholds moved, in logits. A retrained model has its own luck with each clip."""

    policy: Policy
    eagerness: float = 0
    jumpiness: float = 0
    luck: float = 0.7

    def draw(self, rng: Generator) -> tuple[int, Policy]:
        """Which hearing of a clip it gets, and with what thresholds."""
        end, interrupt = self.luck * rng.standard_normal(2) + (self.eagerness, self.jumpiness)
        return int(rng.integers(2)), _moved(self.policy, round(end, 2), round(interrupt, 2))


def _moved(policy: Policy, end: float, interrupt: float) -> Policy:
    def lowered(probability: float, logits: float) -> float:
        return 1 / (1 + (1 / probability - 1) * math.exp(logits))

    changes = {"end": lowered(policy.end, end), "interrupt": lowered(policy.interrupt, interrupt)}
    return policy.model_copy(update=changes | {"min_silence_s": policy.min_silence_s * math.exp(-end / 4)})


class Said(NamedTuple):
    clip: Clip
    over_the_agent: bool


def script(rng: Generator, clips: Clips, scene: Scene) -> list[Said]:
    """As long as one of GetGoing's calls. Its turns are that call's, or else all one other talker's."""
    turns = _one(rng, clips.calls)
    if rng.random() < scene.sentence_share:
        talker = _one(rng, clips.talkers)
        turns = [_one(rng, talker) for _ in turns]
    said = []
    for turn in turns:
        said.append(Said(turn, rng.random() < scene.barge_in_share))
        if rng.random() < scene.harmless_share:
            said.append(Said(_one(rng, clips.harmless), True))
    return said


def _one(rng: Generator, items: Sequence[_Item]) -> _Item:
    return items[int(rng.integers(len(items)))]


class Call:
    """The first model answers. A second is its shadow."""

    def __init__(self, rng: Generator, said: Sequence[Said], models: Sequence[Model], scene: Scene) -> None:
        self._rng, self._models, self._scene = rng, models, scene
        self._machines = [TurnMachine(model.policy) for model in models]
        self._metrics, self._shadow = [ProxyMetrics() for _ in models], Shadow()
        self._time, self._agent_from, self._agent_until = 0.0, _NEVER, _NEVER
        for one in said:
            self._play(one)
        for metrics in self._metrics:
            metrics.stepped(rng.gamma(4, _COMPUTE_S / 4))

    def proxy_metrics(self) -> list[dict[str, float]]:
        return [metrics.values() for metrics in self._metrics]

    def pairs(self) -> dict[str, Pair]:
        return self._shadow.pairs(*self._metrics)

    @property
    def turns(self) -> int:
        return self._metrics[0].turns

    def _play(self, said: Said) -> None:
        self._time = began = self._time + _BETWEEN_TURNS_S
        self._agent_from, self._agent_until = (began if said.over_the_agent else _NEVER), _NEVER
        hearings = []
        for model, machine in zip(self._models, self._machines, strict=True):
            hearing, policy = model.draw(self._rng)
            machine.follow(policy)
            hearings.append(said.clip.hearings[hearing])
        pauses = [(began + end, began + resume) for (_, end), (resume, _) in pairwise(said.clip.spans)]
        last_word = began + said.clip.spans[-1][1] if said.clip.spans else _NEVER
        for steps in zip(*hearings, strict=True):
            self._step(steps)
            # The worst censoring: a caller who hears the agent during a pause never says the rest.
            if self._agent_from > began and any(
                end < self._agent_from <= self._time < resume for end, resume in pauses
            ):
                break
            if self._time > last_word and not self._is_any_in_turn():
                return
        # How the rest of such a pause would have sounded is not known, so an undecided model times out.
        silence = [tuple(step._replace(p_speech=0) for step in both) for both in steps]
        while self._is_any_in_turn():
            self._step(silence)

    def _is_any_in_turn(self) -> bool:
        return any(machine.in_turn for machine in self._machines)

    def _step(self, steps: Sequence[Sequence[FrameProbabilities]]) -> None:
        agent_speaks = self._agent_from <= self._time < self._agent_until
        playbacks = (agent_speaks, self._shadow.playback(agent_speaks))
        self._time += STEP_S
        runs = zip(_ROLES, self._machines, self._metrics, steps, playbacks, strict=False)
        for role, machine, metrics, both, playback in runs:
            for event in machine.step(self._time, both[machine.in_overlap(playback)], playback):
                metrics.hear(event)
                if len(steps) > 1:
                    self._shadow.hear(role, event)
                if role == "champion":
                    self._obey(event, agent_speaks)

    def _obey(self, event: Event, agent_speaks: bool) -> None:
        if event.type == "turn_end" and not agent_speaks:
            self._agent_from, self._agent_until = event.time + self._rng.uniform(*self._scene.reply_after_s), _NEVER
        elif event.type == "turn_start" and not agent_speaks:
            self._agent_from = _NEVER
        elif event.type == "interrupt":
            self._agent_until = event.time + _STOPS_IN_S


def is_mistaken(rng: Generator, model: Model, clip: Clip) -> list[bool]:
    """By the labels, with no agent to censor anything: for each pause of a turn, or once for a harmless sound."""
    hearing, policy = model.draw(rng)
    machine, over_the_agent, events = TurnMachine(policy), not clip.spans, []
    last_word = clip.spans[-1][0] if clip.spans else _NEVER
    for number, both in enumerate(clip.hearings[hearing], 1):
        if number * STEP_S > last_word + STEP_S:
            break
        events += machine.step(number * STEP_S, both[over_the_agent], over_the_agent)
    if over_the_agent:
        return [any(event.type == "interrupt" for event in events)]
    ends = [event.time for event in events if event.type == "turn_end"]
    return [any(end < at <= resume + STEP_S for at in ends) for (_, end), (resume, _) in pairwise(clip.spans)]
