import numpy as np
import pytest
import soundfile

from support.bundles import with_policy
from support.commands import json_lines, turncue
from turncue.audio.effects import at_level, coloured_noise
from turncue.corpus.schema import flac_audio, write_rows


def test_eval_scores_the_model_beside_both_baselines(sample_rows, tmp_path):
    write_rows(sample_rows[:40], tmp_path / "rows.parquet")
    (report,) = json_lines(turncue("eval", tmp_path / "rows.parquet", "--json"))
    assert report["all"]["counts"]["clips"] == 40
    assert list(report["all"]["systems"]) == ["turncue", "silence_timer", "smart_turn"]
    for figures in report["all"]["systems"].values():
        assert figures["turns_ended"]["value"] > 0.8
        assert figures["mean_wait_s"]["low"] <= figures["mean_wait_s"]["value"] <= figures["mean_wait_s"]["high"]
    assert report["all"]["systems"]["silence_timer"]["mean_wait_s"]["value"] == 0.6
    assert report["kind=short_answer"]["counts"]["holds"] == 0
    ours, _, baseline = (figures.get("cutoffs_at_300ms") for figures in report["all"]["systems"].values())
    saved = report["all"]["systems"]["smart_turn"]["cutoffs_at_300ms_saved"]
    assert saved["value"] == pytest.approx(1 - ours["value"] / baseline["value"], abs=1e-3)


def test_turns_are_sliced_by_how_noisy_they_are(sample_rows, tmp_path):
    rng, turns = np.random.default_rng(0), [row for row in sample_rows if row.spans and row.duration < 1.5][:6]
    noisy = [
        row.model_copy(update={"audio": flac_audio(samples + at_level(coloured_noise(rng, len(samples), 0), level))})
        for row, level in zip(turns, [-35, -35, -35, -52, -52, -90], strict=True)
        for samples in [row.samples()]
    ]
    write_rows(noisy, tmp_path / "rows.parquet")
    (report,) = json_lines(turncue("eval", tmp_path / "rows.parquet", "--no-smart-turn", "--json"))
    assert [report[f"noise={name}"]["counts"]["clips"] for name in ("loud", "moderate", "quiet")] == [3, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("own_calls", [False, True])
def test_bench_gives_ratios(own_calls, two_turns, tmp_path):
    soundfile.write(tmp_path / "call.wav", two_turns, 16000)
    (measures,) = json_lines(turncue("bench", "--seconds", 10, "--json", *(["--audio", tmp_path] if own_calls else [])))
    assert [name.split(":")[0] for name in measures][:6] == 3 * ["Whole calls"] + 3 * ["Dense speech"]
    assert all(
        measure["ratio"] == pytest.approx(measure["turncue_ms"] / measure["baseline_ms"])
        for measure in measures.values()
    )


@pytest.mark.slow
def test_two_models_are_compared_on_the_same_pauses(sample_rows, tmp_path):
    write_rows([row for row in sample_rows if len(row.spans) > 1][:40], rows := tmp_path / "rows.parquet")
    deaf = with_policy(tmp_path / "<b>deaf", "medium", speech=1.0)
    done = turncue("eval", rows, "--model", "bundled", "--model", deaf, "--report", tmp_path / "report.html")
    assert done.stdout.endswith("Verdict on B: worse than A.\n"), done.stderr
    assert (
        "ends fewer turns" in done.stdout and "&lt;b&gt;deaf loses to bundled" in (tmp_path / "report.html").read_text()
    )
    assert "twice to compare two" in turncue("eval", rows, *["--model", "bundled"] * 3).stderr
