"""The two other kinds of model, from data to the server."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import yaml
from websockets.sync.client import connect

from support.commands import environment, json_lines, turncue
from support.endpoint import chat_endpoint
from support.listening import of_type
from support.server import converse, served
from turncue.audio.pcm import to_int16, to_mulaw
from turncue.corpus.schema import Label, read_rows, write_rows
from turncue.tape.data.sources import sample_dialogues

pytestmark = pytest.mark.slow


def run(cluster, folder, settings, *arguments, status=0):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(settings | {"compute": {"precision": "fp32", "threads": 1}}))
    done = turncue("run", folder / "recipe.yaml", "--workdir", folder, "--json", *arguments, env=cluster)
    assert done.returncode == status and done.stdout, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) | {"printed": done.stderr}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def tape_settings(tiny_models, folder):
    train = {"batch_size": 8, "learning_rate": 0.02, "checkpoint_steps": 60, "dev_examples": 8, "epochs": 2}
    train["tokens"] = 400_000  # the recipe's few are for a pretrained model, and this one starts from nothing
    return {
        "extends": "tape-small",
        "data": {"paths": [str(shutil.copytree(sample_dialogues(), folder / "dialogues"))]},  # the sample never ships
        "model": tiny_models["backbone"]["name"],
        "speech": {"recogniser": "openai/whisper-tiny", "max_turn_clauses": 2},
        "train": train,
        "gate": {"min_turn_taking_f1": 0.1},
    }


@pytest.fixture(scope="module")
def tape(cluster, folder, tape_settings):
    return run(cluster, folder, tape_settings)


@pytest.fixture(scope="module")
def hithink(cluster, folder, tiny_qwen_asr, tiny_models, sample_rows):
    spoken = [row for row in sample_rows if row.duration < 2.5 and row.label is not Label.NOISE]
    write_rows(spoken[:30] + [row for row in sample_rows if row.label is Label.NOISE][:3], folder / "turns.parquet")
    answers = {True: "request", False: "statement"}
    with chat_endpoint(lambda request: answers[len(request["asked"]) > 5]) as (url, _):
        settings = {
            "extends": "hithink-1.7b",
            "data": {"paths": ["turns.parquet"]},
            "label": {"aligner": "openai/whisper-tiny"},
            "intent": {"judge": {"url": url, "model": "judge"}},
            "model": {"name": tiny_qwen_asr},
            "train": {
                "max_steps": 20,
                "batch_size": 4,
                "micro_batch_size": 2,
                "learning_rate": 0.01,
                "dev_examples": 4,
            },
            "evaluate": {"max_test_rows": 6},
            "gate": {"min_label_accuracy": 0},
        }
        return run(cluster, folder, settings, "--set", "compute={device: cpu, workers: 1}", status=1)


def test_a_tape_run_registers_under_its_own_name_with_its_figures(tape):
    assert (tape["model"], tape["aliases"]) == ("models:/turncue-tape/1", ["challenger", "champion"])
    metrics = tape["metrics"]
    assert metrics["turn_taking_f1"] > metrics["untuned"]["turn_taking_f1"] + 0.1
    assert metrics["response_loss"] < metrics["untuned"]["response_loss"]
    with open(tape["report"]) as report:  # noqa: PTH123
        assert json.load(report)["tuned"]["sources"]["calls (calls)"]["confusion"]["text"]["text"] > 100


def test_training_stops_early_and_keeps_its_best_and_no_later_model_takes_over_unasked(
    tape, cluster, folder, tape_settings
):
    # So high a rate soon makes it worse.
    changes = "train={learning_rate: 3, warmup_share: 1, checkpoint_steps: 2, patience: 2, min_transition_recall: 0}"
    second = run(cluster, folder, tape_settings, "--set", changes, "--set", "gate.min_turn_taking_f1=1", status=1)
    trained = json.loads(
        max(folder.glob("stages/train-*/stage.json"), key=lambda path: path.stat().st_mtime).read_text()
    )
    assert trained["steps"] == trained["best_step"] + 4 < 40
    assert second["aliases"] == ["challenger"]
    for version in (2, 1):
        done = turncue("deploy", f"models:/turncue-tape/{version}", "--now", "--workdir", folder)
        assert done.stdout == f"version {version}: became champion\n"


def test_talk_writes_both_sides_and_the_tape(tape, folder, two_turns, tmp_path):
    soundfile.write(tmp_path / "in.flac", two_turns, 16000)
    messages = json_lines(turncue("talk", "in.flac", "--workdir", folder, "--instant", "--json", cwd=tmp_path))
    sides, rate = soundfile.read(tmp_path / "in-talk.wav", dtype="float32")
    assert rate == 16000 and np.abs(sides[: len(two_turns), 0] - two_turns).max() < 1e-3
    assert len(of_type(messages, "user")) > 8 and of_type(messages, "first_audio") and sides[:, 1].any()
    assert f"<user>{of_type(messages, 'user')[0]['text']}" in (tmp_path / "in-talk.tape.txt").read_text()
    assert "is the recording itself" in turncue("talk", "in.flac", "--out", "in.flac", cwd=tmp_path).stderr


def test_hithinks_labels_say_what_made_them_and_the_mix_is_printed(hithink, folder):
    rows = [row for shard in folder.glob(f"datasets/{hithink['data_hash']}/*.parquet") for row in read_rows(shard)]
    assert {row.label for row in rows} == {"noise", "incomplete", "complete", "response", "backchannel", "interruption"}
    assert all(row.label_how for row in rows)
    assert all(row.playback for row in rows if row.label in ("backchannel", "interruption"))
    assert all(
        "prefix by judge" in row.label_how or "script" in row.label_how for row in rows if row.label == "interruption"
    )
    assert f"keeps {len(rows)}: " in hithink["printed"]
    assert hithink["model"] == "models:/turncue-hithink/1"
    assert hithink["metrics"]["untuned"].keys() == {"label_accuracy", "word_error_rate"}


def test_a_model_that_was_tested_on_a_few_samples_is_not_even_the_first_champion(hithink):
    assert hithink["aliases"] == ["challenger"]
    assert "samples, and needs" in hithink["gate_failures"][-1]


def test_one_server_holds_both(tape, hithink, folder, two_turns):
    refs = ["--model", hithink["model"], "--tape", "models:/turncue-tape@champion"]
    with served(*refs, "--workdir", folder, "--set", "max_conversations=1", env=environment()) as (_, address):
        events = converse(address, [to_int16(two_turns[:24000]).tobytes()])[1:]
        assert events and all("transcript" in event for event in events)

        with connect(
            f"ws://{address}/v1/converse?sample_rate=8000&encoding=mulaw", proxy=None, max_queue=None
        ) as socket:
            assert json.loads(socket.recv()) == {"type": "ready", "model": "models:/turncue-tape/1"}
            with connect(f"ws://{address}/v1/converse", proxy=None) as second:
                assert json.loads(second.recv())["retry_after"] == 5
            for message in ("nonsense", to_mulaw(two_turns[:80000:2]).tobytes(), '{"type": "close"}'):
                socket.send(message)
            received = list(socket)
    messages = [json.loads(message) for message in received if isinstance(message, str)]
    sound = b"".join(message for message in received if isinstance(message, bytes))
    assert messages[0]["type"] == "error" and of_type(messages, "user") and of_type(messages, "first_audio")
    assert len(sound) > 5 * 8000 and len(set(sound)) > 50
