"""`turncue deploy` and `turncue rollback` as an operator types them, on a real registry."""

import json
import re
import time

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from support.bundles import with_policy
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import read_rows, write_rows
from turncue_flows.cli import app


@pytest.fixture
def command(client):
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def champion(client):
    return lambda: str(client.get_model_version_by_alias("turncue", "champion").version)


def begin_rollout(client, name):
    """Of version 3 against version 2, as release 0.1.0 wrote it."""
    terms = {"format_version": 1, "id": name, "champion": "2", "challenger": "3", "started": time.time()}
    client.create_registered_model("turncue-rollout", {"terms": json.dumps(terms | {"config": {"max_hours": 20}})})


def test_one_test_clip_promotes_nothing_and_the_answer_says_how_much_is_missing(
    command, champion, sample_rows, tmp_path
):
    write_rows([next(row for row in sample_rows if row.label == "complete")], tmp_path / "one.parquet")
    done = command("deploy", 2, "--data", tmp_path / "one.parquet")
    assert (champion(), done.exit_code) == ("1", 1)
    assert re.search(r"needs about 49 more finished turns .* and about 1\d\d more pauses inside turns", done.stdout)


@pytest.mark.slow
def test_the_reference_set_catches_what_the_test_set_cannot_show(command, champion, tmp_path):
    """The test set has no backchannel and no noise, and the model stops the agent for every sound."""
    rows = (row for shard in sorted(sample_corpus().glob("*.parquet")) for row in read_rows(shard))
    write_rows([row for row in rows if row.label == "complete" and len(row.spans) > 1][:90], tmp_path / "t.parquet")
    done = command("deploy", with_policy(tmp_path / "jumpy", "medium", interrupt=0), "--data", tmp_path / "t.parquet")
    assert (champion(), done.exit_code) == ("1", 1)
    assert "on the reference set false_interrupts is" in done.stdout
    assert command("deploy", 2, "--data", tmp_path / "t.parquet").exit_code == 0
    assert champion() == "2"


def test_deploy_reads_the_side_of_a_call_that_it_is_told_to(command, sample_rows, tmp_path):
    """The sides take turns, and only the left one is always answered."""
    turn = next(row for row in sample_rows if row.label == "complete" and len(row.spans) == 1 and row.duration > 2)
    said, quiet = np.pad(turn.samples(), (4000, 12000)), np.zeros(len(turn.samples()) + 16000)
    sides = np.stack([np.concatenate([said, quiet] * 3 + [quiet]), np.concatenate([quiet, said] * 3 + [quiet])], axis=1)
    soundfile.write(tmp_path / "call.wav", sides, 16000)
    answers = [command("deploy", 2, "--data", tmp_path / "call.wav", "--user-channel", side).stdout for side in (0, 1)]
    assert all("too little evidence" in answer for answer in answers)
    assert answers[0] != answers[1]


def test_a_second_rollback_does_not_bring_back_what_the_first_withdrew(command, champion):
    for number in (2, 1):
        command("deploy", number, "--now")
    for _ in range(3):
        assert command("rollback").exit_code == 0
        assert champion() == "2"
    assert "which was rolled back" in str(command("rollback", 2).exception)


def test_going_further_back_takes_a_version_number(command, champion):
    for number in (2, 3):
        command("deploy", number, "--now")
    for arguments, left in [([], "2"), ([], "2"), ([3], "2"), ([2], "1"), ([2], "1"), ([], "1")]:
        assert command("rollback", *arguments).exit_code == 0
        assert champion() == left


def test_a_second_rollback_after_ending_a_rollout_spares_the_champion(command, client, champion):
    command("deploy", 2, "--now")
    begin_rollout(client, "first")
    assert "version 3 is withdrawn, and version 2 stays" in command("rollback").stdout
    command("rollback")
    assert champion() == "2"


def test_a_rollback_just_after_the_canarys_own_spares_the_champion(command, client, champion):
    command("deploy", 2, "--now")
    begin_rollout(client, "second")
    client.set_model_version_tag(
        "turncue", "3", "rollout.second.rolled_back", '{"decision": "rolled_back", "reason": "x"}'
    )
    command("deploy", 3, "--no-wait", "--data", "gone")  # settles it, as any server would
    assert json.loads(command("status", "--json").stdout)["rollout"] is None
    command("rollback")
    assert champion() == "2"


@pytest.mark.parametrize("arguments", [[], ["--now"], ["models:/turncue@challenger", "--now"]])
def test_a_withdrawn_version_comes_back_only_by_name(command, client, champion, arguments):
    client.set_registered_model_alias("turncue", "challenger", "2")
    command("deploy", "--now")
    command("rollback")
    done = command("deploy", *arguments)
    assert (champion(), done.exit_code) == ("1", 1)
    assert "only turncue deploy 2 brings it back" in done.stdout
    command("deploy", 2, "--now")
    assert champion() == "2"
    command("rollback")
    assert champion() == "1"
