import json
import shutil

import numpy as np
import pytest
import soundfile

from support.commands import json_lines, turncue
from turncue.audio.spans import levels_db
from turncue.corpus.sample import sample_corpus
from turncue.evaluation.duplex import Outcome, duplex_report
from turncue.evaluation.overlap_set import assemble
from turncue.evaluation.scenarios import read_cases


def outcome(kind, times, speech_s=0.0, level_db=-25.0):
    windows = np.arange(150) * 0.032
    return Outcome(kind, (1, 2), (), times, np.where((windows >= 1) & (windows < 1 + speech_s), level_db, np.nan))


def test_the_figures_and_both_rules():
    found = [outcome("request", times, 1) for times in ([1.5], [1.9], [0.8, 1.2], [])]
    found += [outcome("backchannel", [], 0.6), outcome("backchannel", [1.3], 0.3), outcome("echo", [], 1, -45)]
    report = duplex_report(found)["all"]
    values = {system: [one["value"] for one in figures.values()] for system, figures in report["systems"].items()}
    assert values["turncue"] == pytest.approx([0.5, 0.7, 0.5, 1, 0.625])
    assert values["vad_half_second"] == pytest.approx([1, 0.536, 0.5, 0, 0.625])
    assert values["best_rule"][-1] == 1
    assert report["best_rule"] == {"seconds": 0.6, "least_db": -44}


def test_assembled_kinds_match_in_level_and_length(sample_rows):
    cases = [case for case in assemble(sample_rows, 60) if case.playback_from is not None]

    def mean_of(kind, measure):
        return np.mean([measure(case) for case in cases if case.kind == kind])

    def level(case):
        return np.percentile(levels_db(case.samples[round(16000 * case.span[0]) : round(16000 * case.span[1])]), 90)

    for kind in ("side_talk", "background", "echo"):
        assert mean_of(kind, level) == pytest.approx(mean_of("request", level), abs=2.5)
        assert mean_of(kind, lambda case: np.ptp(case.span)) == pytest.approx(
            mean_of("request", lambda case: np.ptp(case.span)), abs=0.3
        )
    assert mean_of("backchannel", level) == pytest.approx(mean_of("request", level), abs=2.5)


def test_a_set_is_assembled_and_scored(tmp_path):
    shard = min(sample_corpus().glob("*.parquet"))
    assert "6 request" in turncue("assemble", tmp_path / "set", shard, "--cases", 6).stdout
    assert "is not empty" in turncue("assemble", tmp_path / "set", shard).stderr
    (report,) = json_lines(turncue("eval", tmp_path / "set", "--json"))
    assert report["all"]["counts"] == {"cases": 48}
    scores = {system: figures["balanced_accuracy"]["value"] for system, figures in report["all"]["systems"].items()}
    assert scores["turncue"] > scores["vad_half_second"]


def test_the_benchmarks_own_layout(two_turns, tmp_path):
    listed = [{"text": "x", "timestamp": [0.3, 2.0]}]
    for subset, name, described in (
        ("v1_0/candor_pause_handling/1", "pause.json", listed),
        ("v1_0/candor_turn_taking/1", "turn_taking.json", listed),
        ("v1_0/synthetic_user_interruption/1", "interrupt.json", listed),
        ("v1_0/icc_backchannel/1", "transcription.json", listed),
        ("v1_5/user_interruption/1", "metadata.json", {"context_text": "x", "timestamps": [0.3, 2.0]}),
        ("v1_5/user_backchannel/1", "metadata.json", {"timestamps": [300, 2000]}),
    ):
        (tmp_path / subset).mkdir(parents=True)
        soundfile.write(tmp_path / subset / "input.wav", two_turns, 16000)
        (tmp_path / subset / name).write_text(json.dumps(described), "utf-8-sig")
    shutil.copytree(tmp_path / "v1_5/user_backchannel/1", broken := tmp_path / "v1_5/user_backchannel/2")
    (broken / "metadata.json").write_text('{"timestamps": [0.3, 2.0],}')
    done = turncue("eval", tmp_path, "--json")
    figures = json_lines(done)[0]["all"]["systems"]["turncue"]
    assert (
        figures["requests_interrupt"]["value"],
        figures["pause_taken"]["value"],
        figures["turn_taken"]["value"],
    ) == (1, 0, 1)
    assert done.stderr.count("\n") == 2 and "user_backchannel/1: its times" in done.stderr
    assert "user_backchannel/2: metadata.json line 1: not JSON" in done.stderr


def test_a_case_with_both_sides_of_a_call_is_never_mixed(two_turns, tmp_path):
    (folder := tmp_path / "user_interruption/1").mkdir(parents=True)
    soundfile.write(folder / "input.wav", np.stack([np.roll(two_turns, 50000), two_turns], axis=1), 16000)
    (folder / "metadata.json").write_text('{"timestamps": [0.3, 2.0]}')
    assert "--user-channel" in next(read_cases(folder)).cause
    np.testing.assert_allclose(next(read_cases(folder, 1)).samples, two_turns, atol=1e-4)
