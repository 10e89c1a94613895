"""Scenes on disk, as audio or as encoder features, in memory-mapped Arrow files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from turncue.turnfsm.data.timeline import Turn


def write_scenes(scenes: Iterable[tuple[np.ndarray, list[Turn]]], path: Path) -> int:
    """Each array has one row per step. Returns the number of steps written."""
    schema = pa.schema({"data": pa.large_binary(), "dtype": pa.string(), "steps": pa.int32(), "turns": pa.binary()})
    timeline, steps = TypeAdapter(list[Turn]), 0
    with pa.ipc.new_file(path, schema) as writer:
        for array, turns in scenes:
            columns = [[array.tobytes()], [array.dtype.str], [len(array)], [timeline.dump_json(turns)]]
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

    def __iter__(self) -> Iterator[tuple[np.ndarray, list[Turn]]]:
        return ((self.array(index), self.turns(index)) for index in range(len(self)))

    def array(self, index: int) -> np.ndarray:
        scene = self._scenes[index]
        return np.frombuffer(scene["data"][0].as_buffer(), scene["dtype"][0].as_py()).reshape(self.steps[index], -1)

    def turns(self, index: int) -> list[Turn]:
        return self._timeline.validate_json(self._scenes[index]["turns"][0].as_py())
