import base64
import csv
import html
import io
import re

import numpy as np
import pytest
import soundfile

from support.commands import turncue
from turncue.corpus.schema import Label
from turncue.evaluation.reports.report import MODEL, build_report
from turncue.evaluation.reports.report_page import report_page
from turncue.evaluation.traces import trace

LEAD_S = {"train": 0, "test": 14}


def embedded(card, tag):
    return base64.b64decode(re.search(f'<{tag} [^>]*src="data:[^,]*,([^"#]*)', card)[1])


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


@pytest.fixture(scope="module")
def finished(sample_rows):
    return [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2][:2]


@pytest.fixture(scope="module", params=["no ids", "one id for all"])
def evaluated(request, finished, tmp_path_factory):
    """Two manifests whose rows are named alike. Each turn is a sentence said twice, so it is cut off in between."""
    folder, given_id = tmp_path_factory.mktemp("data"), {} if request.param == "no ids" else {"id": "7"}
    for (split, lead_s), row in zip(LEAD_S.items(), finished, strict=True):
        (folder / split).mkdir()
        twice = np.concatenate([np.pad(row.samples(), (16000 * lead_s, 48000)), row.samples()])
        soundfile.write(folder / split / f"{split}.wav", twice, 16000)
        fields = {"file_name": f"{split}.wav", "text": f"said in {split}", "label": "complete"} | given_id
        with (folder / split / "metadata.csv").open("w") as file:
            csv.writer(file).writerows([fields, fields.values()])
    done = turncue("eval", ".", "--no-smart-turn", "--eagerness", "low", "--report", "report.html", cwd=folder)
    assert done.returncode == 0, done.stderr
    page = (folder / "report.html").read_text()
    return done.stdout, page, page.split("<h3>")[1:]


def test_each_mistake_has_its_own_audio_text_file_and_label(evaluated, finished):
    cards = evaluated[2]
    assert sorted(re.search("said in [a-z]+", card)[0] for card in cards) == ["said in test", "said in train"]
    for (split, lead_s), row in zip(LEAD_S.items(), finished, strict=True):
        (card,) = (card for card in cards if f"said in {split}" in card)
        assert words(card).startswith("Cut the speaker off")
        assert f"{split}.wav · labelled complete" in words(card)
        played = soundfile.read(io.BytesIO(embedded(card, "audio")))[0][16000 * lead_s :]
        assert np.corrcoef(played[: len(row.samples())], row.samples())[0, 1] > 0.9


def test_the_caption_and_the_picture_of_a_late_mistake_share_a_clock(evaluated):
    (card,) = (card for card in evaluated[2] if "said in test" in card)
    time = float(re.search(r"at (\d+\.\d\d) s", card)[1])
    ticks = [int(tick) for tick in re.findall(r"<!-- (\d+) s -->", embedded(card, "img").decode())]
    assert 16 < time < max(ticks) and time - 8 <= min(ticks) < time


def test_the_eagerness_and_a_verdict_are_named(evaluated):
    for text in evaluated[:2]:
        assert "At low eagerness" in text and "default settings" not in text
        assert "turncue and the silence timer are too close to tell apart" in text


def test_a_report_without_excerpts_counts_mistakes_and_says_how_to_hear_them(finished, detector):
    rows = [row.model_copy(update={"label": Label.INCOMPLETE, "id": "+15550100"}) for row in finished]
    traces, policy = list(trace(rows, {MODEL: detector})), detector.manifest.thresholds["medium"]
    page = report_page("model", build_report(traces, {MODEL: policy}), traces, policy, rows, 0)
    assert "Cut the speaker off 2" in words(page) and "--clips 12" in page and "At medium eagerness" in page
    assert not any(private in html.unescape(page) for private in ("<audio", "15550100", rows[0].text))
