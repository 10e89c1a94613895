"""Runs and servers on real S3, and on an MLflow server with PostgreSQL."""

import os
import time

import pytest
import yaml

from support.backends import mlflow_server, s3_server
from support.commands import contents, environment, json_lines, turncue
from turncue import Detector, TurncueError, bundle
from turncue.corpus.sample import sample_corpus
from turncue_flows.recipes.pipeline.pruning import prune
from turncue_flows.recipes.pipeline.stages.corpus import teacher_scores
from turncue_flows.serving.capture import delete_expired
from turncue_flows.serving.settings import CaptureSettings
from turncue_flows.storage import s3
from turncue_flows.storage.mirror import Mirror


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with (
        s3_server(tmp_path_factory.mktemp("backends") / "s3", "127.0.0.1") as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in server.env.items():
            patch.setenv(name, value)
        s3._client.cache_clear()
        yield server


def test_a_run_keeps_everything_in_s3_and_its_dataset_comes_back(store, first_run, tiny_recipe, tmp_path):
    s3.upload([(min(sample_corpus().glob("*.parquet")), "s3://turncue/calls/00000.parquet")])
    settings = yaml.safe_load(tiny_recipe.read_text())
    del settings["model"]
    settings |= {
        "start_from": first_run["bundle"],
        "storage": "s3://turncue/store",
        "data": {"paths": ["s3://turncue/calls"]},
    }
    settings["train"] |= {"max_steps": 4, "checkpoint_steps": 2}
    (tmp_path / "tune.yaml").write_text(
        yaml.safe_dump(settings | {"evaluate": {"max_dev_rows": 5, "max_test_rows": 5}})
    )
    (clean := tmp_path / "clean").mkdir()
    with mlflow_server(tmp_path, "127.0.0.1", store) as mlflow:
        env = environment(**mlflow.env)
        run = json_lines(turncue("run", "tune.yaml", "--json", env=env, cwd=tmp_path))[-1]
        assert run["aliases"] == ["challenger", "champion"]
        assert not (tmp_path / ".turncue/mlflow.db").exists()
        assert any(name.endswith("artifacts/model.json") for name in s3.listing("s3://turncue/mlflow"))
        assert any(name.endswith("trained.safetensors") for name in s3.listing("s3://turncue/store/work"))

        assert turncue("restore", "champion", "dataset", env=env, cwd=clean).returncode == 0
        assert contents(clean / "dataset") == contents(tmp_path / ".turncue/datasets" / run["data_hash"])
        shard = next(name for name in s3.listing("s3://turncue/store/files") if not name.endswith(".dir"))
        s3.put(f"s3://turncue/store/files/{shard}", b"altered")
        assert "is damaged" in turncue("restore", "1", "again", env=env, cwd=clean).stderr
        assert os.listdir(clean) == ["dataset"]  # noqa: PTH208
    down = turncue("status", env=env | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"})
    assert down.stderr == f"turncue: MLflow: cannot reach {mlflow.env['MLFLOW_TRACKING_URI'].removeprefix('http://')}\n"


def test_data_in_s3_is_copied_exactly(store, tmp_path):
    mirror = Mirror(tmp_path, None)
    for name in ("set/a b.wav", "set/deep/c.wav", "set-two/d.wav"):
        s3.put(f"s3://turncue/{name}", b"one")
    folder = mirror.local_data("s3://turncue/set/")
    s3.delete("s3://turncue/set", ["deep/c.wav"])
    s3.put("s3://turncue/set/a b.wav", b"three")
    assert mirror.local_data("s3://turncue/set") == folder
    assert {file.name: file.read_bytes() for file in folder.rglob("*.wav")} == {"a b.wav": b"three"}
    assert mirror.local_data("s3://turncue/set-two/d.wav").read_bytes() == b"one"
    with pytest.raises(TurncueError, match="s3://turncue/se: no such file or folder"):
        mirror.local_data("s3://turncue/se")


def test_a_bundle_loads_from_s3(store, detector):
    s3.upload((file, f"s3://turncue/models/one/{file.name}") for file in bundle.resolve(None).iterdir())
    assert Detector.load("s3://turncue/models/one/").manifest == detector.manifest
    with pytest.raises(TurncueError, match="no such model"):
        Detector.load("s3://turncue/models/on")


def test_retention_deletes_only_old_captured_calls(store):
    kept = [f"call-{time.time():.0f}-{'a' * 32}.flac", "call-1000-mine.flac"]
    for name in [*kept, f"call-1000-{'b' * 32}.flac"]:
        s3.put(f"s3://turncue/captured/{name}", b"audio")
    delete_expired(CaptureSettings(to="s3://turncue/captured/"))
    assert set(s3.listing("s3://turncue/captured")) == set(kept)


def test_stages_that_no_run_uses_are_pruned(store, tmp_path):
    mirror = Mirror.of(tmp_path, "s3://turncue/pruned")
    for name in ("scenes-old", "evaluate-old", "scenes-new"):
        (folder := tmp_path / "stages" / name).mkdir(parents=True)
        (folder / "stage.json").write_text("{}")
        mirror.push_missing(folder)
        for path in [folder / "stage.json", folder] * name.endswith("old"):
            os.utime(path, (0, 0))
    prune(tmp_path / "stages", mirror, days=1)
    assert {folder.name for folder in (tmp_path / "stages").iterdir()} == {"evaluate-old", "scenes-new"}
    assert len(s3.listing("s3://turncue/pruned")) == 3
    prune(tmp_path / "stages", mirror, days=-1)
    assert not s3.listing("s3://turncue/pruned")


def test_machines_share_their_teachers_scores(store, tmp_path):
    one, other = (teacher_scores(Mirror.of(tmp_path / name, "s3://turncue/taught")) for name in ("one", "other"))
    one.add("whisper", {"a": 1.5})
    other.add("whisper", {"b": None})
    assert other.find("whisper", {"a", "b", "c"}) == {"a": 1.5, "b": None}
    one.add("whisper", {"c": -2.0})
    prune(tmp_path / "one/stages", Mirror.of(tmp_path / "one", "s3://turncue/taught"), days=-1)
    assert other.find("whisper", {"a", "c"}) == {"a": 1.5, "c": -2.0}
    assert other.find("whisper-2", {"a"}) == {}
