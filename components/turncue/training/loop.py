"""The one training loop. It knows nothing of the objective, and nothing of what spreads it over workers."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from turncue.training.config import Schedule
from turncue.training.objective import Batch, Examples, Objective, collate

_BATCHES_PER_BUCKET = 32
_STEPS_AHEAD = 2
_FINAL_RATE = 0.02

Stops = Callable[[int, dict[str, float]], bool]


class Engine(Protocol):
    """One worker's handle on the model and its optimizer."""

    rank: int
    workers: int
    objective: Objective

    def losses(self, batch: Batch) -> Tensor: ...
    def learn(self, loss: Tensor, learning_rate: float) -> None: ...
    def mean_over_workers(self, value: float) -> float: ...
    def restore(self) -> int: ...
    def checkpoint(self, step: int) -> None: ...


@dataclass(frozen=True, eq=False)
class Loop:
    """Everything random is drawn from the seed and the step, so a resumed run repeats what it would have done."""

    schedule: Schedule
    train: Examples
    dev: Examples
    seed: int

    @property
    def steps(self) -> int:
        planned = math.ceil(self.schedule.epochs * self._steps_per_epoch)
        return min(planned, self.schedule.max_steps or planned)

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(len(self.train.lengths) / self.schedule.batch_size)

    def run(self, engine: Engine, report: Callable[[dict[str, float]], None], stops: Stops | None = None) -> int:
        """Returns the last step. `stops` is given the step and the scores of each checkpoint."""
        started = time.perf_counter()
        for step, batches in self._prepared(engine, engine.restore()):
            loss, done = self._train_step(engine, step, batches), step + 1
            if not math.isfinite(loss):
                raise FloatingPointError(f"the loss is {loss} at step {done}; try a lower learning_rate")
            progress = {"step": done, "steps": self.steps, "loss": loss, "learning_rate": self.learning_rate(step)}
            progress["seconds"] = time.perf_counter() - started
            started += progress["seconds"]
            if done % self.schedule.checkpoint_steps or done == self.steps:
                report(progress)
                continue
            report(progress | (scores := self.validate(engine, self.dev)))
            if stops and stops(done, scores):
                return done
            engine.checkpoint(done)
        return self.steps

    def learning_rate(self, step: int) -> float:
        """A linear rise, then a linear fall."""
        rise = (step + 1) / max(1, self.schedule.warmup_share * self.steps)
        return self.schedule.learning_rate * min(1, rise, max(_FINAL_RATE, 1.25 * (1 - step / self.steps)))

    @torch.no_grad()
    def validate(self, engine: Engine, examples: Examples) -> dict[str, float]:
        if not len(examples.lengths):
            return {}
        size = self.schedule.micro_batch(engine.workers) * engine.workers
        count = size * math.ceil(min(len(examples.lengths), self.schedule.dev_examples) / size)
        chosen = np.resize(np.random.default_rng(self.seed).permutation(len(examples.lengths)), count)
        by_length = chosen[np.argsort(examples.lengths[chosen], kind="stable")]
        batches = self._share(engine.rank, engine.workers, examples, by_length, epoch=0)
        means = torch.cat([engine.losses(batch) for batch in batches]).mean(0).reshape(-1).tolist()
        scores = engine.objective.summarise(np.array([engine.mean_over_workers(mean) for mean in means]))
        return {name: float(value) for name, value in scores.items()}

    def batches_of(self, step: int, rank: int, workers: int) -> list[Batch]:
        epoch, place = divmod(step, self._steps_per_epoch)
        return list(self._share(rank, workers, self.train, _epoch_batches(self, epoch)[place], epoch))

    def _prepared(self, engine: Engine, first: int) -> Iterator[tuple[int, list[Batch]]]:
        """Each step's batches, made on another thread while the steps before it run."""
        with ThreadPoolExecutor(1, thread_name_prefix="batches") as maker:
            coming: deque[Future[list[Batch]]] = deque()
            for step in range(first, self.steps):
                for later in range(step + len(coming), min(self.steps, step + 1 + _STEPS_AHEAD)):
                    coming.append(maker.submit(self.batches_of, later, engine.rank, engine.workers))
                yield step, coming.popleft().result()

    def _train_step(self, engine: Engine, step: int, batches: list[Batch]) -> float:
        torch.manual_seed(hash((self.seed, step, engine.rank)))
        losses = []
        for batch in batches:
            loss = engine.losses(batch).mean()
            engine.learn(loss, self.learning_rate(step))
            losses.append(loss.item())
        return engine.mean_over_workers(float(np.mean(losses)))

    def _share(self, rank: int, workers: int, examples: Examples, indices: np.ndarray, epoch: int) -> Iterator[Batch]:
        for part in indices.reshape(-1, workers, self.schedule.micro_batch(workers))[:, rank]:
            examples.expect(part)
            yield collate([examples.make(index, np.random.default_rng([self.seed, epoch, index])) for index in part])


@lru_cache(maxsize=1)
def _epoch_batches(loop: Loop, epoch: int) -> np.ndarray:
    """Shuffled batches whose examples are of similar length, so that little is padding."""
    rng, size, lengths = np.random.default_rng([loop.seed, epoch]), loop.schedule.batch_size, loop.train.lengths
    order = np.resize(rng.permutation(len(lengths)), size * math.ceil(len(lengths) / size))
    buckets = np.split(order, range(size * _BATCHES_PER_BUCKET, len(order), size * _BATCHES_PER_BUCKET))
    by_length = np.concatenate([bucket[np.argsort(lengths[bucket], kind="stable")] for bucket in buckets])
    return rng.permutation(by_length.reshape(-1, size))
