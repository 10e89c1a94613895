import pytest

from support.commands import json_lines, turncue
from turncue.corpus.schema import write_rows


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


@pytest.mark.slow
def test_bench_gives_ratios():
    (measures,) = json_lines(turncue("bench", "--seconds", 20, "--json"))
    assert len(measures) == 4
    assert all(
        measure["ratio"] == pytest.approx(measure["turncue_ms"] / measure["peer_ms"]) for measure in measures.values()
    )
