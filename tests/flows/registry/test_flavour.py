"""A registered model, through MLflow's own functions and commands."""

import base64
import io
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import mlflow
import numpy as np
import pandas as pd
import pytest
import soundfile

from support.backends import mlflow_server, s3_server
from support.bundles import with_policy
from support.commands import BIN, environment, wait_for
from turncue import Detector
from turncue.streaming.recordings import detect_file
from turncue_flows import registry
from turncue_flows.compute.cluster import free_port
from turncue_flows.registry import flavour
from turncue_flows.registry.registration import register_bundle
from turncue_flows.storage.workdir import Workdir

CHAMPION = "models:/turncue@champion"


@pytest.fixture(scope="module")
def slower(tmp_path_factory):
    """Its events are not the bundled model's."""
    return with_policy(tmp_path_factory.mktemp("bundle") / "slower", "medium", min_silence_s=0.96)


@pytest.fixture(scope="module")
def client(slower, tmp_path_factory):
    workdir = Workdir(tmp_path_factory.mktemp("registry") / "work")
    entry = register_bundle(slower, workdir)
    (client := registry.connect(workdir)).set_registered_model_alias(entry.name, "champion", entry.version)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        yield client


@pytest.fixture(scope="module")
def model(client):
    return mlflow.pyfunc.load_model(CHAMPION)


def encoded(samples, format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, 16000, format=format)
    return file.getvalue()


def library_events(bundle, recording, **options):
    events = [event.to_dict() for event in detect_file(Detector.load(bundle), io.BytesIO(recording), **options)]
    assert events
    return events


@pytest.fixture(scope="module")
def recording(two_turns):
    """It ends in zero bytes, which NumPy's type for bytes would drop."""
    return encoded(two_turns)


@pytest.fixture(scope="module")
def events(slower, recording):
    found = library_events(slower, recording)
    assert found != library_events(None, recording)
    return found


@pytest.mark.parametrize(
    "given",
    [
        lambda audio: pd.DataFrame({"audio": [audio]}),
        lambda audio: {"audio": [audio]},
        lambda audio: {"audio": audio},
        lambda audio: [{"audio": base64.b64encode(audio).decode()}],
    ],
    ids=["frame", "columns", "one", "base64 records"],
)
def test_predict_gives_the_librarys_events(model, recording, events, given):
    assert model.predict(given(recording))["events"].tolist() == [events]


def test_each_row_has_its_own_options_and_params_hold_for_all(model, slower, two_turns):
    turn, agent = two_turns[: len(two_turns) // 2], np.random.default_rng(0).normal(0, 0.1, 8000)
    call, alone = encoded(np.column_stack([np.pad(agent, (0, len(turn) - 8000)), turn]), "FLAC"), encoded(turn)
    rows = [{"audio": call, "user_channel": 1}, {"audio": alone, "playback": "0-9"}, {"audio": encoded(turn[:2000])}]
    params = {"eagerness": "low", "expect": "digits"}
    found = model.predict(pd.DataFrame(rows, index=["a", "b", "c"]), params)
    assert found["events"].to_dict() == {
        "a": library_events(slower, call, user_channel=1, **params),
        "b": library_events(slower, alone, playback=[(0, 9)], **params),
        "c": [],
    }


@pytest.mark.parametrize(
    ("row", "params", "complaint"),
    [
        ({"audio": __file__}, {}, "row 1: audio holds the contents of an audio file"),
        ({"audio": b"\x00 not audio"}, {}, "row 1: "),
        ({"audio": None}, {}, "row 1: audio holds"),
        ({"playback": "soon"}, {}, "row 1: playback 'soon' is not START-END"),
        ({"channel": -1}, {}, "row 1: .*channel"),
        ({"user_channel": 0}, {}, "row 1: has no user's channel"),
        ({}, {"eagerness": "keen"}, "eagerness"),
    ],
)
def test_bad_input_is_refused_by_its_row(model, row, params, complaint):
    quiet = {"audio": encoded(np.zeros(800))}
    with pytest.raises(mlflow.MlflowException, match=complaint):
        model.predict(pd.DataFrame([quiet, quiet | row]), params)


def test_the_model_describes_itself_and_is_still_a_bundle(model, client, slower, events):
    assert model.metadata.flavors["turncue"]["kind"] == "turnfsm"
    assert model.metadata.get_input_schema().required_input_names() == ["audio"]
    declared = {field.name for field in model.metadata.get_output_schema().inputs[0].type.dtype.properties}
    assert {name for event in events for name in event} <= declared
    assert model.predict(model.input_example)["events"].tolist() == [[]]
    needs = Path(mlflow.pyfunc.get_model_dependencies(CHAMPION)).read_text()
    assert "onnxruntime==" in needs and "torch" not in needs and "turncue==" not in needs
    assert flavour.load_model(CHAMPION).manifest == Detector.load(CHAMPION).manifest == Detector.load(slower).manifest


def test_a_bundles_own_metrics_share_no_name_with_those_of_another(client, slower):
    entry = client.get_model_version_by_alias("turncue", "champion")
    names = client.get_run(entry.run_id).data.metrics
    assert names and all(name.startswith(f"turnfsm/model-{entry.tags['identity'][:8]}/") for name in names)


def test_a_bundle_can_be_logged_to_a_run_of_ones_own(client, slower, recording, events, tmp_path):
    with mlflow.start_run(experiment_id=mlflow.create_experiment("own", tmp_path.as_uri())):
        logged = flavour.log_model(slower, name="detector")
    assert mlflow.pyfunc.load_model(logged.model_uri).predict({"audio": recording})["events"][0] == events


@contextmanager
def mlflow_serving(folder, env):
    port = free_port()
    command = [folder / "mlflow", "models", "serve", "-m", CHAMPION, "--env-manager", "local", "--port", str(port)]

    def is_up():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return http.get("/ping").is_success

    with (
        subprocess.Popen(command, env=env, start_new_session=True) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        try:
            wait_for(is_up, 180)
            yield http
        finally:
            os.killpg(server.pid, signal.SIGTERM)


@pytest.mark.slow
def test_mlflow_models_serve_gives_the_librarys_events(client, slower, recording, events):
    text = base64.b64encode(recording).decode()
    with mlflow_serving(BIN, environment()) as http:
        for request in (
            {"json": {"dataframe_records": [{"audio": text}]}},
            {"json": {"dataframe_split": {"columns": ["audio"], "data": [[text]]}}},
            {"json": {"inputs": {"audio": [text]}}},
            {"json": {"instances": [{"audio": text}]}},
            {"content": f"audio\n{text}\n", "headers": {"content-type": "text/csv"}},
        ):
            assert http.post("/invocations", **request).json() == {"predictions": [{"events": events}]}
        eager = http.post("/invocations", json={"inputs": {"audio": [text]}, "params": {"eagerness": "high"}})
        assert eager.json()["predictions"] == [{"events": library_events(slower, recording, eagerness="high")}]
        refused = http.post("/invocations", json={"dataframe_records": [{"audio": "AAAA"}]})
        assert refused.status_code == 400 and "row 0: " in refused.json()["message"]


@pytest.mark.slow
def test_its_requirements_are_all_that_a_new_environment_needs(client, recording, events, tmp_path):
    folder, scripts = mlflow.artifacts.download_artifacts(CHAMPION, dst_path=tmp_path / "model"), tmp_path / "env/bin"
    subprocess.run([sys.executable, "-m", "venv", scripts.parent], check=True)
    subprocess.run([scripts / "pip", "install", "-q", "--no-compile", "-r", "requirements.txt"], cwd=folder, check=True)
    with mlflow_serving(scripts, environment(PATH=f"{scripts}{os.pathsep}{os.defpath}", PYTHONPATH="")) as http:
        answer = http.post("/invocations", json={"inputs": {"audio": [base64.b64encode(recording).decode()]}})
    assert answer.json() == {"predictions": [{"events": events}]}


@pytest.mark.slow
def test_a_model_goes_through_a_tracking_server_and_s3(slower, recording, events, tmp_path, monkeypatch):
    with s3_server(tmp_path / "s3", "127.0.0.1") as s3, mlflow_server(tmp_path, "127.0.0.1", s3) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        entry = register_bundle(slower, Workdir(tmp_path / "work"))
        assert not entry.source.startswith("file:")
        assert Detector.load(entry.uri).manifest == Detector.load(slower).manifest
        assert mlflow.pyfunc.load_model(entry.uri).predict({"audio": recording})["events"][0] == events
