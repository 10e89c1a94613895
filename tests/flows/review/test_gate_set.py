"""What the turns that people checked decide, and what a page that is left open may not bring back."""

import pytest

from support.bundles import with_policy
from support.commands import turncue
from turncue import TurncueError
from turncue.corpus.corrections import CorrectionFile
from turncue.corpus.forgotten import MARKS, keys_of
from turncue.corpus.labelling.checking import audio_md5, questions_about
from turncue.corpus.readers.batches import Batch
from turncue.corpus.readers.newest import Origin
from turncue.corpus.schema import Label, write_rows
from turncue_flows.review.cases import Case
from turncue_flows.review.session import Session


@pytest.fixture
def session(sample_rows, tmp_path):
    """About one held-out turn, which has one pause inside it."""
    row = next(row for row in sample_rows if row.label is Label.COMPLETE and len(questions_about(row)) == 2)
    write_rows([row], data := tmp_path / "rows.parquet")
    origin = Origin(data, Batch("rows", data, tmp_path, row_group=0))
    cases = [Case(row, origin, question, 0.5, held_out=True) for question in questions_about(row)]
    return Session(cases, CorrectionFile(tmp_path / "corrections.jsonl"), tmp_path, None)


def test_a_turn_is_in_the_gate_set_only_while_every_pause_has_a_verdict(session):
    given = [(0, "hold"), (1, "end"), (0, "unsure"), (0, "end")]
    assert [session.save(*verdict)["gate_set"] for verdict in given] == [0, 1, 0, 1]
    assert session.progress().items() >= {"next": None, "checked": 2, "corrected": 1}.items()


def test_an_open_page_neither_plays_nor_saves_a_caller_who_is_forgotten(session, tmp_path):
    (tmp_path / MARKS).mkdir()
    (tmp_path / MARKS / max(keys_of(session.cases[0].row.model_dump()))).touch()
    for request in (lambda: session.excerpt(0), lambda: session.save(0, "end")):
        with pytest.raises(TurncueError, match="has been deleted"):
            request()
    assert not session.file.path.exists()


@pytest.mark.slow
def test_a_challenger_that_only_the_gate_set_shows_to_be_worse_is_refused(sample_rows, tmp_path):
    assert turncue("deploy", "bundled", cwd=tmp_path).returncode == 0
    file = CorrectionFile(tmp_path / ".turncue/corrections.jsonl")
    for row in [row for row in sample_rows if row.label is Label.COMPLETE][:25]:
        file.keep_in_gate_set(audio_md5(row), [row])
    write_rows([row for row in sample_rows if row.label is Label.NOISE][:3], tmp_path / "noises.parquet")
    deaf, lax = with_policy(tmp_path / "deaf", "medium", speech=1.0), ["min_pauses=0", "min_turns=0", "reference=[]"]
    done = turncue("deploy", deaf, "--data", "noises.parquet", *(f"--set={one}" for one in lax), cwd=tmp_path)
    assert done.returncode == 1 and "on the gate set turns_ended is 0.000" in done.stdout, done.stdout + done.stderr
