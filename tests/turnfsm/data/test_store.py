"""Scenes are read one at a time, so that a worker fetches only those that it trains on."""

import io
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
import torch

from turncue.corpus.schema import Label
from turncue.training.config import Schedule
from turncue.training.loop import Loop
from turncue.training.records import mapped_array
from turncue.turnfsm.config import StateConfig
from turncue.turnfsm.data.store import Scene, SceneStore, write_scenes
from turncue.turnfsm.data.timeline import Turn
from turncue.turnfsm.objectives.state_prediction import ProbedScenes


@dataclass
class Metered:
    """A file that is not a `Path`, and counts the bytes read from it."""

    name: str
    content: bytes
    fetched: int = 0

    def open(self, mode):
        class Reader(io.BytesIO):
            def read(reader, size=-1):
                self.fetched += len(piece := super().read(size))
                return piece

        return Reader(self.content)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("features"), np.random.default_rng(0)
    for number, count in enumerate([40, 0, 24]):
        turn = Turn(Label.COMPLETE, [(0.2, 1.0), (1.4, 2.0)][: 1 + number], [None, None][: 1 + number], False)
        arrays = (rng.normal(size=(steps, 1024)).astype(np.float16) for steps in rng.integers(40, 60, count))
        scenes = (Scene(array, [turn], np.ones(len(array), np.float32)) for array in arrays)
        write_scenes(scenes, folder / f"train-{number}.arrow")
    return sorted(folder.iterdir())


def epoch_of(files, rank, workers):
    examples = ProbedScenes(SceneStore(files), StateConfig(), 0.1)
    loop = Loop(Schedule(batch_size=8), examples, examples, seed=0)
    return [loop.batches_of(step, rank, workers) for step in range(loop.steps)]


def test_a_worker_fetches_its_share_and_gets_the_batches_that_local_files_give(files):
    distant = [Metered(file.name, file.read_bytes()) for file in files]
    torch.testing.assert_close(epoch_of(distant, 1, 4), epoch_of(files, 1, 4), atol=0, rtol=0)
    assert 0.2 < sum(file.fetched for file in distant) / sum(len(file.content) for file in distant) < 0.3


def test_a_file_without_an_outline_gives_the_same(files, tmp_path):
    reader = pa.ipc.open_file(files[0])
    with pa.ipc.new_file(tmp_path / "bare.arrow", reader.schema) as writer:
        for index in range(40):
            writer.write(reader.get_batch(index))
    torch.testing.assert_close(epoch_of([tmp_path / "bare.arrow"], 0, 1), epoch_of(files[:1], 0, 1), atol=0, rtol=0)


def test_one_row_of_an_array_is_fetched_alone(tmp_path):
    np.save(tmp_path / "rows.npy", rows := np.arange(50 * 256 * 2, dtype=np.int32).reshape(50, 256, 2))
    distant = mapped_array(file := Metered("rows.npy", (tmp_path / "rows.npy").read_bytes()))
    np.testing.assert_array_equal(distant[np.int64(49)], rows[49])
    assert file.fetched < 2 * rows[0].nbytes
    np.testing.assert_array_equal(distant[..., 0], rows[..., 0])
