"""`tape-small` on its own sample, with the real language model, recogniser and voice."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.commands import json_lines, turncue
from support.listening import of_type
from turncue.corpus.schema import read_rows
from turncue.evaluation.scenarios import Case, write_case

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tape")
    json_lines(turncue("run", "tape-small", "--workdir", folder, "--json", env=cluster))
    assert turncue("deploy", "models:/turncue-tape/1", "--workdir", folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def said():
    return {row.id: row.samples() for row in read_rows(Path(__file__).parents[2] / "streaming/field_cases.parquet")}


def talk(folder, model, *parts):
    soundfile.write(folder / "user.wav", np.concatenate(parts), 16000)
    messages = json_lines(turncue("talk", "user.wav", *model, "--instant", "--json", cwd=folder))
    return messages, soundfile.read(folder / "user-talk.wav", dtype="float32")[0][:, 1]


def test_a_spoken_question_gets_a_spoken_answer(trained, said):
    from turncue.evaluation.metrics.word_errors import word_error_rate
    from turncue.tape.config import SpeechConfig
    from turncue.tape.runtime.stt import load_stt

    messages, answer = talk(trained, ["--workdir", trained], said["finished-0-af_nova"])
    assert "change my booking" in " ".join(message["text"] for message in of_type(messages, "user"))
    meant = " ".join(message["text"] for message in of_type(messages, "agent"))
    assert word_error_rate([meant], [load_stt(SpeechConfig())(answer)]) < 0.3


def test_an_interruption_stops_the_answer(said, tmp_path):
    if not (bundle := os.environ.get("TURNCUE_TEST_TAPE")):
        pytest.skip(
            "the sample is too small to teach this; set TURNCUE_TEST_TAPE to a bundle trained on real dialogues"
        )
    question = said["finished-0-af_nova"]
    messages, answer = talk(tmp_path, ["--model", bundle], question)
    begins = round(16000 * of_type(messages, "first_audio")[0]["time"])
    waited = np.pad(question, (0, max(0, begins - len(question))))
    messages, cut_short = talk(tmp_path, ["--model", bundle], waited, said["command-1-af_nova"])
    stops = round(16000 * of_type(messages, "interrupted")[0]["time"])
    assert answer[stops:][:4000].any() and cut_short[:stops].any() and not cut_short[stops:][:4000].any()


def test_the_whole_system_is_scored_on_a_case(said, tmp_path):
    if not (bundle := os.environ.get("TURNCUE_TEST_TAPE")):
        pytest.skip("set TURNCUE_TEST_TAPE to a bundle trained on real dialogues")
    question = said["finished-0-af_nova"]
    ends = len(question) / 16000
    write_case(Case("1", "turn", question, (0.5, ends), None), tmp_path)
    write_case(Case("1", "request", np.pad(question, (32000, 0)), (2, 2 + ends), 1), tmp_path)
    (found,) = json_lines(turncue("tape", "eval", "--duplex", tmp_path, "--model", bundle, "--instant", "--json"))
    assert found["turns_taken"]["value"] == 1
    assert found["cases_left_out"] == {"no speech before the overlap": 1}
    assert "holds no cases" in turncue("tape", "eval", "--duplex", tmp_path / "none", "--model", bundle).stderr


def test_the_time_to_first_audio_is_measured(trained, said):
    soundfile.write(trained / "question.wav", said["finished-2-am_eric"], 16000)
    (found,) = json_lines(turncue("tape", "eval", "--spoken", trained / "question.wav", "--workdir", trained, "--json"))
    assert found["first_audio"]["answered"] == 1 and found["first_audio"]["mean_s"] > 0.2
