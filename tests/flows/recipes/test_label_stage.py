"""Teachers in a run."""

import json

import pytest

from support.commands import json_lines, turncue
from turncue.corpus.schema import Label, read_rows, write_rows
from turncue_flows.recipes.pipeline.pruning import prune
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.workdir import Workdir


@pytest.mark.slow
def test_added_data_and_other_settings_ask_only_about_new_pauses(cluster, sample_rows, tmp_path):
    workdir, data = Workdir(tmp_path / ".turncue"), tmp_path / "data"
    turns = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2]

    def add(source, rows):
        data.mkdir(exist_ok=True)
        write_rows([row.model_copy(update={"source": source}) for row in rows], data / f"{source}.parquet")

    def labelled(teacher):
        settings = f"label={{teacher: {teacher}, whisper: openai/whisper-tiny, aligner: null}}"
        options = ["--set", settings, "--set", "data.sources.digits.teacher=false", "--until", "label", "--json"]
        folder = json_lines(turncue("run", "--data", data, *options, env=cluster, cwd=tmp_path))[-1]["stages"]["label"]
        return {row.id: row.teacher for shard in (tmp_path / folder).glob("*.parquet") for row in read_rows(shard)}

    def answers(teacher):
        files = workdir.teacher_scores.glob(f"{teacher}-*/*")
        return sum(len(json.loads(line)) for file in files for line in file.read_text().splitlines())

    add("calls", turns[:2])
    add("digits", turns[2:3])
    first = labelled("whisper")
    assert [first[row.id] and len(first[row.id]) for row in turns[:3]] == [1, 1, None]
    assert answers("whisper") == 2

    prune(workdir.stages, Mirror(workdir.root), days=-1)
    add("added", turns[3:4])
    second = labelled("[whisper, smart-turn]")
    assert (answers("whisper"), answers("smart-turn")) == (3, 3)
    assert 0 < second[turns[0].id][0] != first[turns[0].id][0]
