from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from support.commands import json_lines, turncue
from support.data import read
from turncue import Detector
from turncue.corpus.schema import read_rows


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--wait", 700], "--wait is in seconds"), (["--cutoffs", 10], "written as 0.1 or 10%")],
)
def test_a_target_in_the_wrong_unit_is_refused(options, cause, tmp_path):
    done = turncue("calibrate", "calls", *options, cwd=tmp_path)
    assert done.returncode == 1 and cause in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_calibrated_on_70_turns_of_children_it_is_registered_and_holds_on_other_children(
    real_data, tmp_path, monkeypatch
):
    wanted = (pc.field("age") < 16) & (pc.field("split") == "train")
    children = pq.read_table(real_data / "speech/speechocean762.parquet", filters=wanted).sort_by("speaker")
    pq.write_table(children[:70], tmp_path / "ours.parquet")
    pq.write_table(children[80:], tmp_path / "others.parquet")
    done = turncue("calibrate", "ours.parquet", "--wait", 0.45, "--json", cwd=tmp_path)
    (result,) = json_lines(done)
    print(done.stderr)
    assert result["splits"] == {"dev": 70, "test": 0} and "Verdict: " in done.stderr

    models = "--model", "bundled", "--model", "models:/turncue@challenger"
    overall = json_lines(turncue("eval", "others.parquet", *models, "--json", cwd=tmp_path))[0]["all"]
    ours = {name: figure["value"] for name, figure in overall["systems"]["turncue"].items()}
    spans = (pairwise(row.spans) for row in read(tmp_path / "others.parquet")[0])
    pauses_s = np.array([resume - end for own in spans for (_, end), (resume, _) in own])
    assert ours["mean_wait_s"] == pytest.approx(0.45, abs=0.1)
    assert ours["cutoffs"] <= np.mean(pauses_s[pauses_s >= 0.2] > ours["mean_wait_s"]), "a timer with the same wait"
    assert overall["comparison"]["models"] == ["bundled", "models:/turncue@challenger"]

    monkeypatch.setenv("TURNCUE_WORKDIR", str(tmp_path / ".turncue"))
    manifest = Detector.load(result["model"]).manifest
    assert manifest.weights_digest == Detector.load().manifest.weights_digest
    assert manifest.thresholds["medium"].model_dump() == result["thresholds"]["medium"]
    assert "Version 1: " in turncue("calibrate", "ours.parquet", "--wait", 0.45, cwd=tmp_path).stdout
    assert "give a test set with --data" in turncue("deploy", cwd=tmp_path).stderr
    assert turncue("restore", "1", "dataset", cwd=tmp_path).returncode == 0
    assert len(list(read_rows(tmp_path / "dataset/dev-00000.parquet"))) == 70
