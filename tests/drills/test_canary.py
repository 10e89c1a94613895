import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from support.backends import mlflow_server, s3_server
from support.bundles import crashing, with_policy
from support.commands import ROOT, environment, json_lines, turncue, wait_for
from support.listening import assert_same, hear, of_type
from support.server import converse, metric, served
from support.traffic import LiveCall, assert_whole_turns
from turncue import Detector
from turncue.audio.pcm import to_int16
from turncue.canary.config import Margins
from turncue.corpus.schema import Label, write_rows

# Wide margins let a hundred calls decide. The simulation keeps the defaults.
BRIEF = ["step_calls=12", "step_minutes=0", "steps=[0.25, 0.5]"]
BRIEF += [f"margins.{sign}=[0.25, 0.1]" for sign in Margins.model_fields if sign != "step_s"]
BRIEF += ["margins.step_s=[10, 1]"]  # the models cost the same, and a busy machine must not say otherwise
# The offline gate would find too few clips here, and the long ones of its reference set could crash a model too soon.
BRIEF += ["min_pauses=0", "min_turns=0", "tolerances.cutoffs=1", "tolerances.mean_wait_s=1", "reference=[]"]
CRASHING = "models:/turncue/3"


def test_1_bad_models_are_rolled_back_and_a_better_one_is_promoted(sample_rows, two_turns, tmp_path, show, capfd):
    """The models differ only at high eagerness, or 20 s into a call, so the offline gate cannot tell them apart."""
    folders = [
        with_policy(tmp_path / "slow", "high", end=0.5, min_silence_s=0.96),
        with_policy(tmp_path / "trigger-happy", "high", end=0, min_silence_s=0.08),
        crashing(tmp_path / "crashing", after_steps=250, like=tmp_path / "slow"),
        with_policy(tmp_path / "better", "high", end=0.5, min_silence_s=0.64),
    ]
    turns = [
        row
        for row in sample_rows
        if row.label is Label.COMPLETE and len(row.spans) > 1 and row.duration < 7
        if all(0.2 < resume - end < 0.55 for (_, end), (resume, _) in pairwise(row.spans))
    ]
    write_rows(turns, tmp_path / "test.parquet")
    calls = [
        to_int16(np.concatenate([np.pad(row.samples(), (0, 48000)) for row in pair])) for pair in pairwise(turns[:9])
    ]
    calls.append(np.concatenate(calls[:2]))  # only this one is long enough to crash a model
    heard, over, outcomes, forecasts = [], threading.Event(), [], []

    def call_again_and_again(address, first):
        while not over.is_set():
            # The crashing model passes its shadow on short calls, and gets only long ones once it answers any.
            is_answering = len(outcomes) == 1 and any(said[0]["model"] == CRASHING for _, said in heard)
            number = -1 if is_answering else (first + len(heard)) % (len(calls) - 1)
            heard.append((number, converse(address, [calls[number].tobytes()], "eagerness=high")))

    with s3_server(tmp_path / "s3", "127.0.0.1") as store, mlflow_server(tmp_path, "127.0.0.1", store) as mlflow:
        env = environment(**mlflow.env)

        def deploy(folder):
            settings = [part for setting in BRIEF for part in ("--set", setting)]
            done = turncue("deploy", folder, "--data", "test.parquet", "--json", *settings, env=env, cwd=tmp_path)
            assert done.stdout, done.stderr
            forecasts.append(json.loads(done.stdout).get("forecast"))
            return json.loads(done.stdout)["outcome"]

        assert deploy(folders[0]) == "became the first champion"
        options = ["--model", "models:/turncue@champion", "--workdir", tmp_path / "serve"]
        with served(*options, env=env) as (_, address), ThreadPoolExecutor(8) as pool:
            throughout = [LiveCall(address, two_turns, "eagerness=high") for _ in range(3)]
            callers = [pool.submit(call_again_and_again, address, first) for first in range(8)]
            try:
                for folder in folders[1:]:
                    outcomes.append(deploy(folder))
                show(" | ".join(outcomes))
                wait_for(lambda: converse(address, [])[0]["model"] == "models:/turncue/4")
                assert json_lines(turncue("status", "--json", env=env))[0]["aliases"]["champion"] == "4"
                mlflow.kill()
                store.kill()
                wait_for(lambda: metric(address, "in_sync") == 0)
                assert converse(address, [calls[0].tobytes()])[-1]["type"] == "turn_end"
            finally:
                over.set()
            for caller in callers:
                caller.result()
            for call in throughout:
                call.assert_whole()

    assert outcomes[0].startswith("rolled back: it is worse in the shadow: cutoffs")
    assert outcomes[1].startswith("rolled back: it failed on")
    assert outcomes[2].startswith("promoted")
    assert forecasts[-1]["calls_a_day"] > 0
    logged = capfd.readouterr().err
    assert "models:/turncue/2 takes no new calls: rolled back: it is worse" in logged
    assert "models:/turncue/4 takes new calls in place of models:/turncue/1: promoted" in logged
    assert "Traceback" not in logged
    # Each call got exactly the events of the version that greeted it, unless the champion had to take it over.
    detectors = {f"models:/turncue/{number}": Detector.load(folders[number - 1]) for number in (1, 2, 4)}
    detectors[CRASHING], expected = detectors["models:/turncue/1"], {}
    for number, (ready, *events) in heard:
        if (key := (number, ready["model"])) not in expected:
            expected[key] = hear(detectors[ready["model"]], [calls[number]], eagerness="high")
        if ready["model"] != CRASHING:
            assert_same(events, expected[key])
            continue
        assert_whole_turns(events)
        for turn in of_type(expected[key], "turn_end"):
            assert any(got["start"] < turn["end"] and turn["start"] < got["end"] for got in of_type(events, "turn_end"))
    assert (-1, CRASHING) in expected
    for call in throughout:
        assert_same(call.said, hear(detectors["models:/turncue/1"], call.sent, eagerness="high"))
    show(f"{len(heard)} calls and 3 of {throughout[0].seconds:.0f} s were whole, through the loss of MLflow and S3")


def test_1_in_simulation(real_data, show):
    done = subprocess.run([sys.executable, ROOT / "benchmarks/canary.py", real_data], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    equal, *worse = json_lines(done)
    show(f"of 1,000 rollouts at 300 calls a day, {equal['promoted_in_time']} promote an equal model within 2 days")
    for row in worse:
        show(f"{row['promoted']} promote {row['challenger']}")
    assert equal["promoted_in_time"] >= 900
    more_cut_offs, more_false_interruptions = (row["promoted"] for row in worse)
    assert more_cut_offs <= 10
    assert more_false_interruptions <= 50  # the goal is 10; docs/operate.md says why it is missed
