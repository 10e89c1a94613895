"""Scenes on disk, as audio or as encoder features, in memory-mapped Arrow files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from turncue.audio.pcm import to_int16
from turncue.core.clock import STEP_SAMPLES, Samples
from turncue.turnfsm.data.timeline import Turn


class Scene(NamedTuple):
    array: np.ndarray  # a row for each step that the network hears
    turns: list[Turn]
    step_weights: np.ndarray  # how much each step on the turns' clock counts; 0 if the network sleeps through it

    @classmethod
    def whole(cls, samples: Samples, turns: list[Turn]) -> "Scene":
        steps = to_int16(samples).reshape(-1, STEP_SAMPLES)
        return cls(steps, turns, np.ones(len(steps), np.float32))


def write_scenes(scenes: Iterable[Scene], path: Path) -> int:
    """Returns the number of steps written."""
    schema = pa.schema(
        {"data": pa.large_binary(), "dtype": pa.string(), "steps": pa.int32()}
        | {"turns": pa.binary(), "step_weights": pa.list_(pa.float32())}
    )
    timeline, steps = TypeAdapter(list[Turn]), 0
    with pa.ipc.new_file(path, schema) as writer:
        for array, turns, step_weights in scenes:
            columns = [[array.tobytes()], [array.dtype.str], [len(array)], [timeline.dump_json(turns)], [step_weights]]
            writer.write(pa.record_batch(columns, schema))
            steps += len(array)
    return steps


class SceneStore:
    def __init__(self, files: Sequence[Path]) -> None:
        readers = [pa.ipc.open_file(pa.memory_map(str(file))) for file in files]
        self._scenes = [reader.get_batch(index) for reader in readers for index in range(reader.num_record_batches)]
        self._timeline = TypeAdapter(list[Turn])
        self.file_of = np.repeat(np.arange(len(files)), [reader.num_record_batches for reader in readers])
        self.steps = np.array([scene["steps"][0].as_py() for scene in self._scenes], int)

    @classmethod
    def of(cls, folder: Path, split: str) -> "SceneStore":
        return cls(sorted(folder.glob(f"{split}-*.arrow")))

    def __len__(self) -> int:
        return len(self._scenes)

    def __iter__(self) -> Iterator[Scene]:
        return (Scene(self.array(index), self.turns(index), self.step_weights(index)) for index in range(len(self)))

    def array(self, index: int) -> np.ndarray:
        scene = self._scenes[index]
        return np.frombuffer(scene["data"][0].as_buffer(), scene["dtype"][0].as_py()).reshape(self.steps[index], -1)

    def turns(self, index: int) -> list[Turn]:
        return self._timeline.validate_json(self._scenes[index]["turns"][0].as_py())

    def step_weights(self, index: int) -> np.ndarray:
        return self._scenes[index]["step_weights"][0].values.to_numpy()
