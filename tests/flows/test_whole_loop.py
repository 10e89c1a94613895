"""The whole loop on real callers, by the documented commands, with real S3, MLflow, Ray and a browser."""

import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, pairwise
from urllib.parse import quote_plus

import httpx
import numpy as np
import pytest

from support.backends import mlflow_server, s3_server, without_proxies
from support.calls import assemble
from support.commands import environment, turncue, wait_for
from support.review import answer, contrary, reviewing
from support.searching import Search, files_under, objects_in
from support.server import metric, served
from turncue.audio.pcm import to_int16
from turncue.canary.config import Margins, Tolerances
from turncue.client import Client
from turncue.core.clock import to_samples
from turncue.core.ids import key_of
from turncue.corpus.corrections import CorrectionFile
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label, Row, read_rows

pytestmark = pytest.mark.slow

CALLS, STORAGE = "s3://turncue/calls", "s3://turncue/store"
CALLERS, TURNS = 14, 6
# So few calls can prove nothing about a model, so the gates are wide open. Simulations test them at their defaults.
CANARY = {
    **{"shadow": 1, "steps": [0.5], "step_calls": 10, "step_minutes": 0},
    **{"min_pauses": 0, "min_turns": 0, "reference": []},
    "margins": dict.fromkeys(Margins.model_fields, (1, 1)),
    "tolerances": dict.fromkeys(Tolerances.model_fields, 1),
}
RECIPE = [f"storage={STORAGE}", "ship=false", "evaluate.report_clips=12", "data.test_share=0.25", "scenes.copies=1"]
RECIPE += ["scenes.overlap_hours=0.02", "train.max_steps=20", "gate={beat_silence_timer: false, max_regression: 1}"]
RECIPE += ["gate.min_turns_ended=0.5", "gate.max_mean_wait_s=3"]


def as_options(settings):
    return [part for setting in settings for part in ("--set", setting)]


@pytest.fixture
def calls(real_data, sample_rows):
    """By caller: their side of a call, and when the agent spoke. Each has turns with pauses in them."""
    by_speaker = defaultdict(list)
    for batch in find_batches([real_data / "speech/getgoing.parquet"]):
        for row in ingest(batch, DataConfig()):
            wanted = row.split == "train" and 2.5 < row.duration < 7 and len(by_speaker[row.speaker]) < TURNS
            if wanted and isinstance(row := label(row, LabelConfig()), Row) and row.spans:
                by_speaker[row.speaker].append(row)
        if len(talkative := [rows for rows in by_speaker.values() if len(rows) == TURNS]) >= CALLERS:
            break
    replies = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2]
    rng, made = np.random.default_rng(0), {}
    for number, rows in enumerate(talkative[:CALLERS]):
        user, agent = assemble(rows, replies, [], rng)[0].T.copy()
        made[f"<i>+1 555 01{number:02}</i>/.."] = user, speech_spans(agent)
    return made


def some_corrected(case):
    """Not by ear: the gate set's labels are confirmed, and the doubtful ones turned over."""
    return case["labelled"] if case["held_out"] and case["labelled"] != "unsure" else contrary(case)


def place_call(address, audio, playback, **options):
    edges, events = [0, *(to_samples(edge) for span in playback for edge in span), len(audio)], []
    with Client(address).stream(**options) as stream:
        for number, (start, end) in enumerate(pairwise(edges)):
            stream.playback = number % 2 == 1
            if number == 4:
                stream.update(expect="address")
            events += stream.push(to_int16(audio[start:end]))
        return [event.to_dict() for event in events + stream.close()]


def test_from_a_captured_call_to_a_new_champion_and_a_forgotten_caller(calls, tmp_path):
    workdir = tmp_path / "project/.turncue"
    workdir.parent.mkdir()
    with ExitStack() as stack:
        s3 = stack.enter_context(s3_server(tmp_path / "s3", "127.0.0.1"))
        mlflow = stack.enter_context(mlflow_server(tmp_path, "127.0.0.1", s3))
        env = without_proxies(environment(**s3.env, **mlflow.env, TURNCUE_WORKDIR=str(workdir)))

        def command(*arguments):
            done = turncue(*arguments, "--json", env=env, cwd=workdir.parent)
            print(f"$ turncue {' '.join(map(str, arguments))}\n{done.stderr}", flush=True)
            assert done.returncode == 0, done.stdout
            return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

        def everything():
            """The workdir, and the bucket with MLflow's artifacts in it."""
            return [*files_under(workdir.parent), *objects_in(s3)]

        # Serve with capture, and take calls with ids.
        command("deploy", "bundled")
        _, address = stack.enter_context(served("--model", "models:/turncue@champion", "--capture", CALLS, env=env))
        live = {
            caller: place_call(address, *call, call_id=f"call of {caller}", caller_id=caller)
            for caller, call in calls.items()
        }
        wait_for(lambda: s3.client.list_objects_v2(Bucket="turncue", Prefix="calls/")["KeyCount"] >= CALLERS)
        assert not metric(address, "capture_failures_total")
        assert "+1 555" not in httpx.get(f"http://{address}/metrics", trust_env=False, timeout=60).text

        # Find one, and replay it.
        troubled = min(command("calls", "--trouble", "any", "--since", "1h"), key=lambda call: len(call["files"]))
        (replay,) = command("replay", troubled["call_id"], "--plot", tmp_path / "call.png")
        assert replay["identical"] and replay["live"] == live[troubled["caller_id"]]
        assert [event | {"probability": 0} for event in replay["replayed"]] == [
            event | {"probability": 0} for event in replay["live"]
        ]

        # Correct some labels in a browser.
        with reviewing(CALLS, env=env) as page:
            answer(page, 12, choose=some_corrected)
        corrections = CorrectionFile(workdir / "corrections.jsonl")
        assert len(corrections.read()) == 12

        # Calibrate, retrain, and get a verdict. So short a wait cuts callers off, which puts them in the report.
        calibrated = command("calibrate", CALLS, "--wait", 0.25)[-1]
        run = command("run", "--data", CALLS, *as_options([*RECIPE, f"start_from={calibrated['model']}"]))[-1]
        (compared,) = command("eval", CALLS, "--model", calibrated["model"], "--model", run["model"])
        verdict = compared["all"]["comparison"]
        print(verdict)
        assert verdict["models"] == [calibrated["model"], run["model"]]
        assert verdict["verdict"] in ("better", "worse", "too_close", "too_few")

        # Roll it out, on calls that are not kept.
        is_over = threading.Event()

        def keep_calling():
            for audio, playback in cycle(calls.values()):
                if is_over.is_set():
                    return
                place_call(address, audio[: to_samples(playback[2][1])], playback[:3], capture=False)

        with ThreadPoolExecutor(1) as pool:
            calling = pool.submit(keep_calling)
            try:
                canary = as_options(f"{name}={json.dumps(value)}" for name, value in CANARY.items())
                (shipped,) = command("deploy", run["version"], *canary)
            finally:
                is_over.set()
            calling.result()
        assert shipped["result"] == "champion" and shipped["outcome"].startswith("promoted")

        # Forget one who was trained on, one who is in the report, and one who is in the gate set.
        def search_for(*callers):
            return Search([turn for caller in callers for turn in turns_of(calls[caller][0])])

        caller_of = {key_of("caller", caller): caller for caller in calls}
        dataset = workdir / "datasets" / run["data_hash"]
        trained_on = next(read_rows(min(dataset.glob("train-*.parquet")))).speaker
        checked = next(read_rows(corrections.gate_files()[0])).speaker
        tested_on = {row.speaker for shard in dataset.glob("test-*.parquet") for row in read_rows(shard)}
        reports = [(name, content) for name, content in everything() if name.endswith("report.html")]
        quoted = next(key for key in sorted(tested_on) if search_for(caller_of[key]).among(reports))
        gone = {caller_of[key] for key in (trained_on, checked, quoted)}
        theirs, stays = search_for(*gone), min(calls.keys() - gone)
        places = [CALLS, f"{STORAGE}/files", f"{STORAGE}/work", "s3://turncue/mlflow"]
        places += [f".turncue/{part}" for part in ("datasets", "stages", "inputs", corrections.gate_set.name)]
        before = theirs.among(everything())
        assert [place for place in places if not any(name.startswith(place) for name in before)] == []

        (forgotten,) = command("forget", *(part for caller in gone for part in ("--caller", caller)), "--yes")
        left = everything()
        print(f"their audio was in {len(before)} files; {len(left)} files were searched afterwards")
        assert theirs.among(left) == []
        assert [name for name, _ in left if name.endswith(".arrow")] == []  # scenes and features, which mix callers
        ids = [form.encode() for caller in gone for form in (caller, quote_plus(caller))]
        assert [name for name, content in left if any(one in content for one in ids)] == []
        assert not {caller_of[one.speaker] for one in corrections.read()} & gone
        assert any(name.startswith(f"{STORAGE}/files") for name in search_for(stays).among(left))
        champion = next(model for model in forgotten["models"] if model["model"] == run["model"])
        assert "champion" in champion["aliases"] and champion["rows"]["train"]

        # They stay out, and the dataset says what became of it.
        place_call(address, *calls[min(gone)], caller_id=min(gone))
        place_call(address, *calls[stays], caller_id=stays)
        wait_for(lambda: len(command("calls", "--caller", stays)) == 2)
        assert not {call["caller_id"] for call in command("calls")} & gone
        restored = turncue("restore", "champion", tmp_path / "restored", env=env)
        assert restored.returncode == 0 and "has changed: turncue forget removed rows" in restored.stderr
        assert not theirs.among(files_under(tmp_path / "restored"))


def turns_of(audio):
    """Each stretch of speech that is long enough to be known again."""
    return [audio[to_samples(start) : to_samples(end)] for start, end in speech_spans(audio) if end - start > 0.4]
