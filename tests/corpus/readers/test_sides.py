"""Whose voice is learned from, and whose decisions label it."""

import json

import numpy as np
import pytest

from support.calls import assemble
from support.commands import turncue
from support.data import read, write
from turncue import TurncueError
from turncue.audio.pcm import to_int16
from turncue.corpus.captures import encode_call
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label
from turncue.evaluation.scoring import labelled_rows


@pytest.fixture(scope="module")
def by_voice(requests):
    """Those with the most requests first."""
    voices = {row.speaker: [one for one in requests if one.speaker == row.speaker] for row in requests}
    return sorted(voices.values(), key=len, reverse=True)


def write_calls(folder, by_voice, clue, agent_left=True, count=4):
    for number in range(count):
        agent = {"voice": by_voice[0], "greeting": by_voice[0][:1] + by_voice[-1 - number] * 9}.get(clue)
        user, rng = (by_voice[1 + number] * 2)[:2], np.random.default_rng(number)
        audio, _ = assemble(user, agent or by_voice[-1 - number], [], rng, clue == "echo", clue == "greeting")
        write(folder, f"{number}.wav", audio[:, ::-1] if agent_left else audio)
    return folder


def heard(*paths, **config):
    notices = []
    rows = list(labelled_rows(paths, DataConfig(**config), None, notices.append, lambda *_: None))
    return rows, " ".join(notice.cause for notice in notices)


def test_eval_scores_the_user_when_the_agent_is_on_the_left_and_says_so(tmp_path, by_voice):
    left, right = (write_calls(tmp_path / str(side), by_voice, "echo", side, count=1) for side in (True, False))
    done = turncue("eval", left / "0.wav", "--no-smart-turn", "--json", cwd=tmp_path)
    assert "the user is on channel 1, the right" in done.stderr
    assert json.loads(done.stdout)["all"]["counts"]["ends"] == 2
    assert [row.audio for row in heard(left)[0]] == [row.audio for row in read(right, user_channel=0)[0]]


@pytest.mark.parametrize(("clue", "agent_left"), [("voice", True), ("voice", False), ("greeting", True)])
def test_the_side_is_found_over_the_source(tmp_path, by_voice, clue, agent_left):
    rows, said = heard(*sorted(write_calls(tmp_path, by_voice, clue, agent_left).iterdir()))
    assert f"the user is on channel {int(agent_left)}" in said
    assert clue in said
    assert [row.label for row in rows] == ["complete"] * 8


def test_with_no_clue_the_side_is_asked_for_and_each_source_may_give_its_own(tmp_path, by_voice):
    left, right = (write_calls(tmp_path / name, by_voice, None, name == "egress", 3) for name in ("egress", "phone"))
    with pytest.raises(TurncueError, match=r"egress: cannot tell which channel is the user's.*data.user_channel"):
        heard(left)
    rows, _ = heard(left, right, user_channel=0, sources={"egress": {"user_channel": 1}})
    assert [row.audio for row in rows[:6]] == [row.audio for row in rows[6:]]


def test_the_echo_of_a_talkative_agent_does_not_make_a_call_one_sound(tmp_path, by_voice):
    agent = np.concatenate([np.pad(row.samples(), (0, 24000)) for row in by_voice[0] * 4])
    user = 0.08 * np.pad(agent, (0, 80000))
    user[len(agent) :][:32000] += by_voice[1][0].samples()[:32000]
    audio = np.stack([np.pad(agent, (0, 80000)), user], 1) + np.random.default_rng(0).normal(0, 1e-4, (len(user), 2))
    rows, said = heard(write(tmp_path, "call.wav", audio))
    assert "the user is on channel 1" in said
    assert len(rows) == 1


def test_calls_with_the_agent_now_left_and_now_right_are_refused(tmp_path, by_voice):
    for side in (True, False):
        write_calls(tmp_path / str(side), by_voice, "echo", side, count=1)
    with pytest.raises(TurncueError, match="the clues disagree"):
        heard(tmp_path)


def test_a_labelled_part_of_a_call_is_the_users_side_with_the_other_as_playback(tmp_path, by_voice):
    write_calls(tmp_path, by_voice, "echo", count=1)
    part = f"0.wav,0,{by_voice[1][0].duration + 2},complete"
    rows, _ = read(write(tmp_path, "a.csv", f"audio,start,end,label,channel\n{part},\n{part},1\n"), user_channel=1)
    assert rows[0].audio == rows[1].audio
    assert rows[0].playback


@pytest.mark.parametrize(("turns", "sides"), [(6, [0, 1]), (3, [0, 1]), (6, [0])])
def test_a_call_on_one_channel_is_never_one_turn(tmp_path, by_voice, turns, sides):
    audio, _ = assemble((by_voice[1] * 6)[:turns], by_voice[0], [], np.random.default_rng(0))
    rows, bad = read(write(tmp_path, "call.wav", audio[:, sides].mean(axis=1)))
    assert not rows
    assert "each side on its own channel" in bad[0].cause


def captured(folder, said, playback):
    user = np.zeros(16000 * 30, np.float32)
    for onset, row in said:
        user[round(16000 * onset) :][: len(row.samples())] = row.samples()
    (folder / "call.flac").write_bytes(encode_call(to_int16(user), 16000, playback, "bundled"))
    return [(round(float(row.id.split("@")[1])), row.label, len(row.spans)) for row in read(folder)[0]]


@pytest.mark.parametrize(
    "playback", [[(6, 18), (26, 29)], [(6, 10.6), (11.5, 18), (26, 29)]], ids=["ignored", "obeyed"]
)
def test_whether_turncue_stopped_the_agent_labels_nothing(tmp_path, sample_rows, requests, playback):
    word = next(row for row in sample_rows if row.label is Label.BACKCHANNEL and row.duration < 1)
    found = captured(tmp_path, [(1, requests[0]), (10, word), (21, requests[0])], playback)
    assert found == [(1, "complete", 1), (21, "complete", 1)]


def test_a_caller_shows_a_hold_by_carrying_on_but_not_by_tiring_of_silence(tmp_path, requests):
    row = min(requests, key=lambda row: row.duration)
    cut_off, waited = 1 + row.duration + 0.8, 14 + row.duration + 3
    playback = [(cut_off - 0.3, cut_off + 0.5), (cut_off + row.duration + 0.3, 13), (26, 29)]
    found = captured(tmp_path, [(1, row), (cut_off, row), (14, row), (waited, row)], playback)
    assert [one[1:] for one in found] == [("complete", 2), ("holds", 1), ("complete", 1)]


@pytest.mark.slow
def test_a_run_finds_the_side_and_says_so_every_time(tmp_path, by_voice):
    write_calls(tmp_path / "calls", by_voice, "voice")
    write(tmp_path, "calls/notes.pdf", "notes")
    for _ in range(2):
        done = turncue("run", "--data", "calls", "--until", "ingest", cwd=tmp_path)
        assert "8 turns are from calls, with the user on channel 1" in done.stderr
        assert "the left has one voice in every call" in done.stderr
        assert "skipped 1 file (1 .pdf)" in done.stderr
