"""What release 0.1.0 stored still opens, whole.

That release wrote the archive: a tiny model's run on five rows of the sample corpus, a rollout of a second version in
its first step, tiny models of the other kinds, tapes and a captured call. `read.json` is what it read back from them.
The registry is kept as SQL, because it names its own folder. Never write the archive again.
"""

import hashlib
import json
import sqlite3
import tarfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
import soundfile

from support.commands import in_process, json_lines, turncue
from support.listening import hear, of_type
from support.rollouts import serve_calls
from turncue import Detector
from turncue.corpus.captures import capture_at
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import read_rows
from turncue.evaluation.scoring import given_rows
from turncue.streaming.recordings import detect_file
from turncue.tape.data.dataset import read_tapes
from turncue.tape.runtime.policy import TapeModel
from turncue.tape.runtime.talking import talk
from turncue_flows.serving.control.follower import Follower
from turncue_flows.serving.control.plan import Plan


def unpacked(root):
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz")) as archive:
        archive.extractall(root, filter="data")
    with closing(sqlite3.connect(root / "workdir/mlflow.db")) as database:
        database.executescript((root / "workdir/mlflow.sql").read_text().replace("{root}", str(root)))
    return root


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpacked(tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module")
def read(stored):
    return json.loads((stored / "read.json").read_text())


def test_a_bundle_gives_the_same_frames(stored, read):
    call, rate = soundfile.read(stored / "calls/call.flac", dtype="int16")
    heard = hear(Detector.load(stored / "bundle"), [call], sample_rate=rate, frames=True)
    assert len(heard) == len(read["detected"]) > 100
    for frame, then in zip(heard, read["detected"], strict=True):
        # int8 rounds a little differently on another CPU.
        assert frame | {"file": then["file"]} == pytest.approx(then, abs=0.02)


def test_a_bundle_keeps_the_barge_in_settings_that_were_in_its_release(stored):
    assert Detector.load(stored / "bundle").manifest.thresholds["medium"].barge_in.model_dump() == {
        "usual_level_db": -23,
        "faint_below_db": 8,
        "faint_trust": 0.65,
        "faint_not_addressed": 0.15,
        "far_field": 0.5,
        "smoothing": 0.1,
        "accept": 0,
        "mean_accept": 0,
        "echo_tail_s": 0.56,
    }


def test_a_bundle_runs_in_torch_too(stored, two_turns):
    in_onnx, in_torch = (
        hear(Detector.load(stored / "bundle", device=device), [two_turns[:16000]], frames=True)
        for device in (None, "cpu")
    )
    assert [frame["p_speech"] for frame in in_torch] == pytest.approx([f["p_speech"] for f in in_onnx], abs=0.05)


def test_bundles_of_the_other_kinds_load(stored, two_turns):
    assert "transcript" in of_type(hear(Detector.load(stored / "hithink-bundle"), [two_turns[:12000]]), "turn_start")[0]
    manifest = TapeModel(stored / "tape-bundle").manifest
    assert (manifest.kind, manifest.tape.perception) == ("tape", "pause")


def test_a_dataset_is_restored_whole_and_is_data_for_another_run(stored, read, tmp_path):
    assert not turncue("restore", "champion", tmp_path / "dataset", "--workdir", stored / "workdir").returncode
    rows = [row for shard in sorted((tmp_path / "dataset").iterdir()) for row in read_rows(shard)]
    for row, then in zip(rows, read["rows"], strict=True):
        now = row.model_dump(mode="json", exclude={"audio"}) | {"samples": hashlib.sha256(row.samples()).hexdigest()}
        assert then.items() <= now.items()
    again = given_rows([tmp_path / "dataset"], DataConfig())
    assert {(row.text, row.label, row.split) for row in again} == {(row.text, row.label, row.split) for row in rows}


def test_tapes_keep_every_entry(stored, read):
    tapes = read_tapes(stored / "tapes.parquet")
    assert [[t.id, t.source, t.origin, [[e.kind.name, e.text] for e in t.entries]] for t in tapes] == read["tapes"]


def assert_kept(then, now):
    """Keys may have been added since, at any depth."""
    if not isinstance(then, dict):
        assert now == then
        return
    for key, value in then.items():
        assert_kept(value, now[key])


def test_a_rollout_goes_on_to_its_promotion_under_its_own_rules(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNCUE_WORKDIR", str(unpacked(tmp_path) / "workdir"))
    follower, shares = Follower("models:/turncue@champion"), []
    for calls in (43, 50, 50, 900):
        shares.append(follower.plan.trial.share)
        serve_calls(follower, calls)
    assert (shares, follower.plan) == ([0.05, 0.25, 0.5, 0.5], Plan("models:/turncue/2"))
    assert "within its margin on 1050 live calls" in follower.changes[-1]


def test_a_rollout_keeps_its_evidence_and_can_be_ended(stored, read, monkeypatch):
    monkeypatch.setenv("TURNCUE_WORKDIR", str(stored / "workdir"))
    (status,) = json_lines(turncue("status", "--json"))
    assert status["rollout"]["calls"] == {"champion": 57, "challenger": 57}
    assert_kept(read["status"], status)
    assert "version 2 is withdrawn" in turncue("rollback").stdout
    assert Detector.load("models:/turncue@champion").manifest == Detector.load(stored / "bundle").manifest


@pytest.mark.slow
def test_a_version_from_before_the_flavour_is_deployed_beside_newer_ones(stored, tmp_path, monkeypatch):
    import mlflow

    from turncue_flows.registry import flavour

    monkeypatch.setenv("TURNCUE_WORKDIR", str(stored / "workdir"))
    turncue("rollback")
    assert turncue("deploy", "bundled", "--now").stdout.startswith("version 3: became champion")
    assert turncue("deploy", "1", "--now").stdout.startswith("version 1: became champion")
    flavour.save_model("models:/turncue@champion", tmp_path / "model")
    loaded = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert loaded.get_raw_model().manifest == Detector.load(stored / "bundle").manifest


@pytest.mark.slow
def test_bundles_of_the_other_kinds_predict_in_mlflow(stored, two_turns, tmp_path):
    import mlflow

    from turncue_flows.registry import flavour

    soundfile.write(call := tmp_path / "call.wav", two_turns[:40000], 16000)

    def predicted(name):
        flavour.save_model(stored / name, tmp_path / name)
        assert "\ntorch==" in (tmp_path / name / "requirements.txt").read_text()
        return mlflow.pyfunc.load_model(str(tmp_path / name)).predict({"audio": call.read_bytes()})["events"][0]

    with call.open("rb") as file:
        events = [event.to_dict() for event in detect_file(Detector.load(stored / "hithink-bundle"), file)]
    assert predicted("hithink-bundle") == events != []
    tape, messages = TapeModel(stored / "tape-bundle"), []
    talk(tape, tape.manifest.speech, call, tmp_path / "talk.wav", messages.append, instant=True)
    assert predicted("tape-bundle") == messages != []


def test_a_captured_call_gives_its_turns(stored, read):
    assert [list(span) for span in capture_at(stored / "calls/call.flac").playback] == read["playback"]
    rows = list(given_rows([stored / "calls"], DataConfig()))
    assert [(row.sample_rate, bool(row.spans)) for row in rows] == [(8000, True)] * 2


def test_a_captured_call_is_replayed(stored):
    (found,) = json_lines(in_process("replay", stored / "calls/call.flac", "--model", "bundled", "--json"))
    assert (found["live"], len(found["commands"])) == (None, 2 * len(capture_at(stored / "calls/call.flac").playback))
    assert found["replayed"]


def test_a_speaker_is_forgotten_and_the_model_that_met_them_is_listed(read, tmp_path):
    workdir, speaker = unpacked(tmp_path) / "workdir", read["rows"][0]["speaker"]
    theirs = Counter(row["split"] for row in read["rows"] if row["speaker"] == speaker)
    for _ in range(2):
        (done,) = json_lines(in_process("forget", "--caller", speaker, "--yes", "--json", "--workdir", workdir))
        assert {"model": "models:/turncue/1", "aliases": ["champion"], "rows": theirs}.items() <= done["models"][
            0
        ].items()
    assert "has changed" in in_process("restore", "champion", tmp_path / "left", "--workdir", workdir).stderr
    left = [row.id for shard in sorted((tmp_path / "left").iterdir()) for row in read_rows(shard)]
    assert left == [row["id"] for row in read["rows"] if row["speaker"] != speaker] != []
