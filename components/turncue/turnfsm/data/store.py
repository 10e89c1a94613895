"""Scenes on disk, as audio or as encoder features, in Arrow files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from turncue.audio.pcm import to_int16
from turncue.core.clock import STEP_SAMPLES, Samples
from turncue.training.records import File, Folder, Records, files_of, write_records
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
    timeline, steps = TypeAdapter(list[Turn]), []

    def record(scene: Scene) -> pa.RecordBatch:
        array, turns, step_weights = scene
        steps.append(len(array))
        columns = [[array.tobytes()], [array.dtype.str], [len(array)], [timeline.dump_json(turns)], [step_weights]]
        return pa.record_batch(columns, schema)

    write_records(map(record, scenes), schema, ("steps", "turns", "step_weights"), path)
    return sum(steps)


class SceneStore:
    def __init__(self, files: Sequence[File]) -> None:
        self._scenes, self._timeline = Records(files), TypeAdapter(list[Turn])
        self.file_of, self.steps = self._scenes.file_of, self._scenes.column("steps").astype(int)
        self.expect = self._scenes.expect

    @classmethod
    def of(cls, folder: Folder, split: str) -> "SceneStore":
        return cls(files_of(folder, split))

    def __len__(self) -> int:
        return len(self._scenes)

    def __iter__(self) -> Iterator[Scene]:
        return (Scene(self.array(index), self.turns(index), self.step_weights(index)) for index in range(len(self)))

    def outlines(self) -> Iterator[tuple[list[Turn], np.ndarray]]:
        """Every scene's turns and step weights, with no array read."""
        for table in self._scenes.outlines():
            for turns, step_weights in zip(table["turns"], table["step_weights"], strict=True):
                yield self._timeline.validate_json(turns.as_py()), step_weights.values.to_numpy()

    def array(self, index: int) -> np.ndarray:
        scene = self._scenes[index]
        return np.frombuffer(scene["data"][0].as_buffer(), scene["dtype"][0].as_py()).reshape(self.steps[index], -1)

    def turns(self, index: int) -> list[Turn]:
        return self._timeline.validate_json(self._scenes[index]["turns"][0].as_py())

    def step_weights(self, index: int) -> np.ndarray:
        return self._scenes[index]["step_weights"][0].values.to_numpy()
