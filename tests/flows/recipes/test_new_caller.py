import numpy as np
import pytest
import soundfile
import soxr

from support.calls import assemble, labelled_pauses
from support.commands import json_lines, turncue
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label, Row, read_rows, write_rows


def rows_of(path):
    return (row for batch in find_batches([path]) for row in ingest(batch, DataConfig()))


def spoken(rows):
    return [row for row in (label(row, LabelConfig()) for row in rows) if isinstance(row, Row) and row.spans]


@pytest.mark.slow
def test_unlabelled_calls_teach_a_new_kind_of_caller_and_spare_the_rest(real_data, sample_rows, tmp_path):
    """The callers are learners of English, who pause often and at length. Each has one call, on an 8 kHz line."""
    learners = spoken(row for row in rows_of(real_data / "speech/speechocean762.parquet") if row.split == "train")
    replies = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2]
    (tmp_path / "calls").mkdir()
    truths, rng = {}, np.random.default_rng(0)
    for speaker in sorted({row.speaker for row in learners}):
        turns = [row for row in learners if row.speaker == speaker]
        audio, truths[f"{speaker}.wav"] = assemble(turns, replies, [], rng, echo=True)
        soundfile.write(tmp_path / f"calls/{speaker}.wav", soxr.resample(audio, 16000, 8000), 8000, "ULAW")

    more_to_test_on = ["--set", "data.test_share=0.3"]
    run = json_lines(
        turncue("run", "--data", "calls", *more_to_test_on, "--until", "register", "--json", cwd=tmp_path)
    )[-1]

    dataset = [row for file in (tmp_path / ".turncue/datasets").glob("*/*.parquet") for row in read_rows(file)]
    right = []
    for call, truth in truths.items():
        found = list(labelled_pauses(row for row in dataset if row.recording == call))
        right += [any(abs(time - at) < 0.25 and kind == wanted for time, kind in found) for at, wanted in truth]

    others = [
        *list(rows_of(real_data / "speech/an4.parquet"))[::2],
        *rows_of(real_data / "speech/coffee_orders.parquet"),
    ]
    write_rows(spoken(others), tmp_path / "others.parquet")
    before, after = (
        json_lines(turncue("eval", "others.parquet", "--no-smart-turn", "--json", *model, cwd=tmp_path))[0]["all"]
        for model in ([], ["--model", run["bundle"]])
    )
    print(f"{np.mean(right):.1%} of {len(right)} pauses labelled right\n{run['metrics']}\n{before}\n{after}")
    before, after = ({k: v["value"] for k, v in one["systems"]["turncue"].items()} for one in (before, after))
    assert np.mean(right) >= 0.95
    assert run["metrics"]["before"]["cutoffs_at_300ms_saved"] > 0.1
    assert after["turns_ended"] >= 0.99
    assert after["cutoffs_at_300ms"] <= before["cutoffs_at_300ms"] + 0.05
