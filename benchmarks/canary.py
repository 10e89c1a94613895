"""How often a rollout promotes an equal model and a worse one, with default settings on few calls.

python benchmarks/canary.py DATA, where DATA has `speech/` and `noise/` tables in the Hugging Face layout.
The network runs once. Calls are then played from its probabilities, through the server's own comparison and decision.
"""

import argparse
import gc
import json
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

import canary_clips
from canary_calls import Call, Model, Scene, is_mistaken, script
from canary_clips import Clip, Clips
from turncue import Detector
from turncue.canary.config import CanaryConfig
from turncue.canary.sequential_test import decide
from turncue.canary.statistics import Pair, StepStatistics

CALLS_A_DAY, IN_TIME_DAYS = 300, 2
_LABELLED_CLIPS, _BISECTIONS, _MOST_LOGITS = 4000, 9, 8.0


class Outcomes(NamedTuple):
    """Of one call: as a shadow reports it, and with the challenger answering."""

    champion: dict[str, float]
    shadow: dict[str, float]
    pairs: dict[str, Pair]
    challenger: dict[str, float]


def outcomes(clips: Clips, scene: Scene, champion: Model, challenger: Model, count: int) -> Iterator[Outcomes]:
    rng = np.random.default_rng(1)
    for _ in range(count):
        said = script(rng, clips, scene)
        shadowed, answered = Call(rng, said, [champion, challenger], scene), Call(rng, said, [challenger], scene)
        old, new = shadowed.proxy_metrics()
        yield Outcomes(old, new, shadowed.pairs(), *answered.proxy_metrics())


def rollout(rng: Generator, calls: Sequence[Outcomes], config: CanaryConfig) -> tuple[str, int]:
    """How it ends, and after how many calls. It is decided again after every call, as on a quiet server."""
    steps, most = [StepStatistics()], round(config.max_hours / 24 * CALLS_A_DAY)
    for number, index in enumerate(rng.integers(len(calls), size=most), 1):
        call, step, is_chosen = calls[index], steps[-1], rng.random() < config.shares[len(steps) - 1]
        if is_chosen and len(steps) > 1:
            step.challenger.add_call(call.challenger)
        else:
            step.champion.add_call(call.champion)
        if is_chosen and len(steps) == 1:
            step.challenger.add_call(call.shadow)
            step.add_pairs(call.pairs)
        if (action := decide(steps, config).action) == "advance":
            steps.append(StepStatistics())
        elif action != "wait":
            return action, number
    return "unproven", most


def mistakes(model: Model, clips: Sequence[Clip], seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.array([wrong for clip in clips for wrong in is_mistaken(rng, model, clip)])


def made_worse(moved: Callable[[float], Model], clips: Sequence[Clip], factor: float) -> Model:
    """The one that makes so many times the mistakes, by the labels."""
    wanted, low, high = factor * mistakes(moved(0), clips).mean(), 0.0, _MOST_LOGITS
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if mistakes(moved(middle), clips).mean() < wanted else (low, middle)
    return moved((low + high) / 2)


def labelled(clips: Clips, scene: Scene) -> tuple[list[Clip], list[Clip]]:
    """Turns with pauses, and harmless sounds, as often as calls have them."""
    rng, turns = np.random.default_rng(2), list[Clip]()
    while len(turns) < _LABELLED_CLIPS:
        turns += [said.clip for said in script(rng, clips, scene) if len(said.clip.spans) > 1]
    return turns, clips.harmless * (_LABELLED_CLIPS // len(clips.harmless))


def study(clips: Clips, scene: Scene, rollouts: int, calls: int) -> Iterator[dict[str, Any]]:
    champion, (turns, sounds) = Model(Detector.load().manifest.thresholds["medium"]), labelled(clips, scene)
    challengers = {
        "equal": champion,
        "50 % more cut-offs": made_worse(lambda by: champion._replace(eagerness=by), turns, 1.5),
        "twice the false interruptions": made_worse(lambda by: champion._replace(jumpiness=by), sounds, 2),
    }
    for name, challenger in challengers.items():
        pool, rng = list(outcomes(clips, scene, champion, challenger, calls)), np.random.default_rng(3)
        endings, lengths = map(
            np.array, zip(*(rollout(rng, pool, CanaryConfig()) for _ in range(rollouts)), strict=True)
        )
        yield {
            "challenger": name,
            "promoted": int(np.sum(endings == "promote")),
            "promoted_in_time": int(np.sum((endings == "promote") & (lengths <= IN_TIME_DAYS * CALLS_A_DAY))),
            "rolled_back": int(np.sum(endings == "roll_back")),
            "median_calls": int(np.median(lengths)),
            "cutoffs": _by_the_labels(champion, challenger, turns),
            "false_interrupts": _by_the_labels(champion, challenger, sounds),
        }


def _by_the_labels(champion: Model, challenger: Model, clips: Sequence[Clip]) -> dict[str, float]:
    old, new = mistakes(champion, clips, seed=4), mistakes(challenger, clips, seed=5)
    rates = {"champion": old.mean(), "challenger": new.mean(), "differ": np.mean(old != new)}
    return {name: round(float(rate), 3) for name, rate in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--splits", nargs="+", default=["test"])
    parser.add_argument("--turns", type=int, default=700, help="the most to take from each corpus")
    parser.add_argument("--rollouts", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=4000, help="from which the rollouts draw theirs")
    parser.add_argument("--scene", type=json.loads, nargs="+", default=[{}], help="changes to Scene, as JSON")
    parser.add_argument("--traces", type=Path, help="a file that keeps the network's answers for the next run")
    given = parser.parse_args()
    gc.disable()  # it would walk a million steps again and again
    if given.traces and given.traces.exists():
        clips = pickle.loads(given.traces.read_bytes())
    else:
        clips = canary_clips.load(given.data, given.splits, given.turns)
        if given.traces:
            given.traces.write_bytes(pickle.dumps(clips))
    for changes in given.scene:
        for row in study(clips, Scene(**changes), given.rollouts, given.calls):
            print(json.dumps(row | {"scene": changes}), flush=True)


if __name__ == "__main__":
    main()
