"""`turncue forget` on a site that holds two callers everywhere that audio goes. Nothing here needs Ray."""

import json
import shutil
from contextlib import ExitStack
from itertools import count

import numpy as np
import pytest
from filelock import FileLock

from support.backends import s3_server, without_proxies
from support.bundles import with_policy
from support.commands import environment, in_process, json_lines, turncue
from support.data import read, write
from support.searching import Search, files_under, objects_in
from turncue import TurncueError
from turncue.audio.pcm import to_int16
from turncue.core.ids import key_of
from turncue.corpus.captures import CaptureName, Live, encode_call
from turncue.corpus.corrections import Correction, CorrectionFile
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label, read_rows, write_rows
from turncue.evaluation.reports.report import MODEL, build_report
from turncue.evaluation.reports.report_page import report_page
from turncue.evaluation.traces import trace
from turncue_flows.recipes.pipeline.run import Run
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.registry.tracking import Tracker
from turncue_flows.storage import versioning
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.places import Place
from turncue_flows.storage.records import MADE_FROM, write_json
from turncue_flows.storage.workdir import Workdir

ANN, BOB = "../+1 555 <0100>", "bob"


@pytest.fixture(scope="module")
def turns(sample_rows):
    """Two calls of one turn for each caller."""
    rows = [
        row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and 1.5 < row.duration < 3
    ]
    return {ANN: [row.samples() for row in rows[:2]], BOB: [row.samples() for row in rows[2:4]]}


@pytest.fixture(scope="module")
def searches(turns):
    return {caller: Search(own) for caller, own in turns.items()}


def capture(folder, call_id, caller_id, turn):
    live = Live(call_id=call_id, caller_id=caller_id, started=1, model_ref="bundled", model_digest="")
    end = len(turn) / 16000
    flac = encode_call(to_int16(np.pad(turn, (0, 48000))), 16000, [(end + 0.5, end + 3)], "model", live)
    Place.at(folder).write(CaptureName.new(live).text, flac)
    return flac


def add_dataset(workdir, remote, **splits):
    (folder := workdir.root / "incoming").mkdir()
    for split, rows in splits.items():
        write_rows([row.model_copy(update={"split": split}) for row in rows], folder / f"{split}-00000.parquet")
    return versioning.add(folder, workdir.datasets, str(remote))[1]


@pytest.fixture(scope="module")
def original(tmp_path_factory, turns, detector):
    root = tmp_path_factory.mktemp("site")
    (workdir := Workdir(root / "work")).create()
    for caller, own in turns.items():
        flacs = [capture(root / "calls", f"{caller} {number}", caller, turn) for number, turn in enumerate(own)]
        (root / f"calls/.{len(caller):02}_crash").write_bytes(flacs[0])
    rows = sorted(read(root / "calls")[0], key=lambda row: row.speaker)
    assert len(rows) == 4
    hashes = {
        "both": add_dataset(workdir, root / "remote", train=rows[1:3], dev=rows[:1], test=rows[3:]),
        "later": add_dataset(workdir, root / "remote", train=rows[1:3], test=rows[:1] + rows[3:]),
    }
    shutil.copytree(root / "calls", workdir.root / "inputs/bucket/calls", ignore=shutil.ignore_patterns(".*"))
    write_rows(rows, write(workdir.stages, "ingest-1/00000-000004.parquet", ""))
    for name, data_hash in (("scenes-1", hashes["both"]), ("scenes-2", "another"), ("train-1", hashes["both"])):
        write_json(write(workdir.stages, f"{name}/{MADE_FROM}", ""), data_hash)
    write(workdir.stages, "features-of-0.1.0/train.arrow", "")
    checked = CorrectionFile(workdir.corrections)
    for number, row in enumerate(rows):
        named = row.model_dump(include={"id", "source", "recording", "speaker"}) | {"audio_md5": f"{number:032}"}
        checked.add(Correction(kind="pause", verdict="end", time=1, **named))
        checked.keep_in_gate_set(named["audio_md5"], [row])
    # A model that never ends a turn in time makes a mistake on every row.
    never = detector.manifest.thresholds["medium"].model_copy(update={"min_silence_s": 9, "timeout_s": 9})
    traces = list(trace(rows, {MODEL: detector}, None))
    page = report_page("model", build_report(traces, {MODEL: never}), traces, never, rows, clips=12)
    for folder in (workdir.stages / "evaluate-1", root / "own"):
        write(folder, "report.html", page)
    return root, hashes


@pytest.fixture
def site(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "site")


def forget(site, *arguments):
    places = ["--capture", site / "calls", "--report", site / "own/report.html"]
    return in_process("forget", "--workdir", site / "work", *places, "--storage", site / "remote", *arguments)


def restored(site, data_hash, folder):
    versioning.restore({"dataset": "", "data_hash": data_hash, "storage": str(site / "remote")}, folder)
    return [row for shard in sorted(folder.iterdir()) for row in read_rows(shard)]


def test_the_plan_is_shown_and_nothing_changes_without_consent(site):
    before = dict(files_under(site))
    unasked, dry = forget(site, "--caller", ANN), forget(site, "--caller", ANN, "--dry-run", "--yes")
    assert (unasked.returncode, dry.returncode, unasked.stdout) == (1, 0, dry.stdout)
    assert f"delete 2 captured calls in {site}/calls" in dry.stdout
    assert f"out of 2 datasets in {site}/remote" in dry.stdout
    assert dict(files_under(site)) == before


def test_a_caller_goes_from_everywhere_and_another_stays(site, original, searches, tmp_path, capsys):
    places = {"calls", "own", "remote", "work/datasets", "work/inputs", "work/stages", "work/corrections-gate-set"}

    def holding(caller):
        found = searches[caller].among(files_under(site))
        return {next((place for place in places if name.startswith(place)), name) for name in found}

    assert holding(ANN) == holding(BOB) == places
    assert forget(site, "--caller", ANN, "--yes").returncode == 0
    assert (holding(ANN), holding(BOB)) == (set(), places)
    assert {stage.name for stage in (site / "work/stages").iterdir()} == {"scenes-2", "train-1", "evaluate-1"}
    assert [one.speaker for one in CorrectionFile(site / "work/corrections.jsonl").read()] == [
        key_of("caller", BOB)
    ] * 2
    assert not any(ANN.encode() in content for _, content in files_under(site))
    assert json_lines(forget(site, "--caller", ANN, "--json"))[0]["steps"] == []

    assert len(restored(site, original[1]["both"], tmp_path / "once")) == 2
    assert "has changed: turncue forget removed rows (" in capsys.readouterr().err
    forget(site, "--call", f"{BOB} 0", "--yes")
    assert len(restored(site, original[1]["both"], tmp_path / "twice")) == 1
    forget(site, "--caller", BOB, "--yes")
    with pytest.raises(TurncueError, match=r"\(1 from dev, 1 from test, 2 from train\).*none is left"):
        restored(site, original[1]["both"], tmp_path / "thrice")


def test_after_a_crash_at_any_point_the_same_command_finishes(original, searches, tmp_path, monkeypatch):
    def crashing(method):
        def call(*arguments, **options):
            if next(changes) == last:
                raise RuntimeError("a crash")
            return method(*arguments, **options)

        return call

    for name in ("write", "delete"):
        monkeypatch.setattr(Place, name, crashing(getattr(Place, name)))
    outcomes = []
    for last in count():
        site, changes = shutil.copytree(original[0], tmp_path / str(last)), count()
        try:
            forget(site, "--caller", ANN, "--yes")
        except RuntimeError:
            forget(site, "--caller", ANN, "--yes")
        outcomes.append(dict(files_under(site)))
        if next(changes) <= last:
            break
    assert len(outcomes) > 10 and not searches[ANN].among(outcomes[0].items())
    assert all(outcome.keys() == outcomes[-1].keys() for outcome in outcomes)
    records = [[json.loads(text)["rows"] for name, text in sorted(o.items()) if "changed/" in name] for o in outcomes]
    assert all(own == records[-1] for own in records)


def test_a_call_is_found_after_its_capture_has_expired_and_stays_out_if_it_comes_back(site, turns, searches):
    shutil.rmtree(site / "calls")
    (site / "calls").mkdir()
    forget(site, "--caller", ANN, "--yes")
    assert not searches[ANN].among(files_under(site))
    (site / "calls/renamed.flac").write_bytes(capture(site / "calls", "again", ANN, turns[ANN][0]))
    capture(site / "calls", "welcome", BOB, turns[BOB][0])
    assert len(read(site / "calls")[0]) == 1


def test_in_a_manifest_a_caller_is_a_speaker_and_their_files_are_named(tmp_path, turns):
    for name, turn in zip("ab", turns[BOB], strict=True):
        write(tmp_path, f"mine/{name}.wav", turn)
    write(tmp_path, "mine/list.csv", "audio,caller_id,label\na.wav,ann,complete\nb.wav,bob,complete\n")
    (workdir := Workdir(tmp_path / "work")).create()
    data_hash = add_dataset(workdir, tmp_path / "remote", train=read(tmp_path / "mine")[0])
    done = in_process("forget", "--caller", "ann", "--yes", "--workdir", workdir.root)
    assert "1 row came from your own data in mine, which you must delete yourself: a.wav" in done.stdout
    assert [row.speaker for row in restored(tmp_path, data_hash, tmp_path / "left")] == ["bob"]
    scored = in_process("eval", tmp_path / "mine", "--no-smart-turn", "--json", "--workdir", workdir.root)
    assert json_lines(scored)[0]["all"]["counts"]["ends"] == 1
    run = Run(load_recipe("quickstart", [], [str(tmp_path / "mine")]), workdir, Mirror(workdir.root), ExitStack())
    assert [row.speaker for batch in run.batches for row in ingest(batch, DataConfig())] == ["bob"]


def test_it_refuses_during_a_run_and_with_a_place_that_is_not_there(site):
    with FileLock(site / "work/stages/train-1/lock"), pytest.raises(TurncueError, match="a run is working in"):
        forget(site, "--caller", ANN, "--yes")
    for option in ("--capture", "--storage", "--report", "--corrections"):
        with pytest.raises(TurncueError, match="mistyped: no such"):
            forget(site, "--caller", ANN, "--yes", option, site / "mistyped")


@pytest.mark.slow
def test_a_caller_goes_from_s3_and_mlflow_and_the_models_that_met_them_are_listed(site, original, searches, tmp_path):
    tracker = Tracker(Workdir(site / "work"), "run", "run", {"data": {"corrections": "s3://turncue/corrections.jsonl"}})
    tracker.client.log_artifact(tracker.run_id, str(site / "own/report.html"), "identity")
    tracker.client.create_registered_model("turncue")
    trained = {"dataset": "", "data_hash": original[1]["both"], "storage": "s3://turncue/store", "weights": "first"}
    for tags in (trained, {"weights": "second", "start_weights": "first"}, {"weights": "other"}):
        tracker.client.create_model_version("turncue", str(site), tracker.run_id, tags)
    uploads = {"calls": "calls", "remote": "store", "work/stages": "store/work/stages"}
    uploads["work/corrections-gate-set"] = "corrections-gate-set"
    with s3_server(tmp_path / "s3", "127.0.0.1") as s3:
        s3.client.upload_file(str(site / "work/corrections.jsonl"), "turncue", "corrections.jsonl")
        for folder, prefix in uploads.items():
            for name, content in files_under(site / folder):
                s3.client.put_object(Bucket="turncue", Key=f"{prefix}/{name}", Body=content)

        def holding(caller):
            found = searches[caller].among([*objects_in(s3), *files_under(site / "work/artifacts")])
            return {name.removeprefix("s3://turncue/").removeprefix("store/").split("/")[0] for name in found}

        places = {"calls", "files", "work", "corrections-gate-set", tracker.run_id}
        assert holding(ANN) == places
        env = without_proxies(environment(**s3.env, TURNCUE_WORKDIR=str(site / "work")))
        (done,) = json_lines(
            turncue("forget", "--caller", ANN, "--capture", "s3://turncue/calls", "--yes", "--json", env=env)
        )
        assert (holding(ANN), holding(BOB)) == (set(), places)
        assert dict(objects_in(s3))["s3://turncue/corrections.jsonl"].count(b"\n") == 2
        origins = {model["model"]: model["weights_from"] for model in done["models"]}
        assert origins == {"models:/turncue/1": None, "models:/turncue/2": "models:/turncue/1"}
        assert "has changed" in turncue("restore", 1, tmp_path / "left", env=env).stderr
        assert sum(len(list(read_rows(shard))) for shard in (tmp_path / "left").iterdir()) == 2


@pytest.mark.slow
def test_deploy_does_not_score_a_forgotten_caller_whose_calls_come_back(turns, tmp_path):
    assert turncue("deploy", "bundled", cwd=tmp_path).returncode == 0
    assert turncue("forget", "--caller", ANN, "--yes", cwd=tmp_path).returncode == 0
    capture(tmp_path / "backup", "restored", ANN, turns[ANN][0])
    done = turncue("deploy", with_policy(tmp_path / "other", "medium", end=0.6), "--data", "backup", cwd=tmp_path)
    assert "the test set has no rows to score" in done.stderr, done.stdout + done.stderr
