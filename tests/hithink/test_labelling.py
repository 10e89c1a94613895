import numpy as np
import pytest

from support.endpoint import chat_endpoint
from turncue.corpus.labelling.rows import BY_DEFAULT
from turncue.corpus.schema import Label, Row, Word, flac_audio, intervals
from turncue.hithink import questions
from turncue.hithink.config import IntentConfig, SampleConfig
from turncue.hithink.intent import IntentLabeller, phrase_ends
from turncue.hithink.samples import CHUNK_S, dropped_samples, samples_of
from turncue.llm.config import JudgeConfig

REQUEST = "yeah, but can you move it to friday"


def spoken(text, **fields):
    """Each word takes 0.3 s, from 0.5 s."""
    words = [Word(word=word, start=0.5 + 0.3 * n, end=0.8 + 0.3 * n) for n, word in enumerate(text.split())]
    samples = np.random.default_rng(0).normal(0, 0.05, round(16000 * (words[-1].end + 0.5))).astype(np.float32)
    known = {"id": text, "audio": flac_audio(samples), "duration": len(samples) / 16000, "source": "s", "text": text}
    known |= {"words": words, "speech": intervals([(0.5, words[-1].end)]), "label": Label.COMPLETE}
    return Row(**known | {"label_by": "rule", "label_how": BY_DEFAULT} | fields)


def answer(request):
    asked, instruction = request["asked"], request["messages"][0]["content"]
    if instruction.startswith(questions.COMPLETENESS.instruction):
        return {"we went to the": "cut", "mumble": "dunno"}.get(asked, "finished")
    if instruction.startswith(questions.PREFIX.instruction):
        return "request" if "can you" in asked else "unclear"
    return "request" if "can you" in asked else "feedback" if asked == "yeah" else "statement"


def labelled(rows, tmp_path, **settings):
    with chat_endpoint(answer) as (url, requests):
        config = IntentConfig(judge=JudgeConfig(model="judge", url=url), **settings)
        return IntentLabeller(config, tmp_path / "judge.db").label(rows), requests


def test_rows_get_their_labels_their_prefix_and_a_record_of_what_made_them(tmp_path):
    rows = [spoken(text) for text in (REQUEST, "Yeah.", "it rained", "we went to the", "mumble")]
    rows.append(spoken("we went to the", label_by="people", label_how="given"))
    found, _ = labelled(rows, tmp_path, complete_above=1, incomplete_below=0)
    assert [row.label for row in found] == ["response", "backchannel", "complete", "incomplete", "holds", "complete"]
    assert [row.label_by for row in found] == ["model"] * 5 + ["people"]
    assert [row.intent_time for row in found] == [rows[0].words[4].end] + [None] * 5
    assert found[0].label_how.startswith("completeness by HuggingFaceTB/SmolLM2-135M-Instruct: 0.")
    assert found[0].label_how.endswith("review by judge: finished; intent by judge: request; prefix by judge: 5 words")


def test_only_scores_between_the_thresholds_are_reviewed(tmp_path):
    found, requests = labelled([spoken("what is the capital of france"), spoken("what is the capital of")], tmp_path)
    assert [row.label for row in found] == ["complete", "incomplete"]
    assert not any(questions.COMPLETENESS.instruction in request["messages"][0]["content"] for request in requests)


def test_phrases():
    assert phrase_ends(spoken(REQUEST).words) == [1, 5, 8]


@pytest.mark.parametrize("seed", range(5))
def test_cuts_fall_on_chunk_boundaries_inside_speech_and_keep_only_whole_words(seed):
    row = spoken(REQUEST, label=Label.RESPONSE, intent_time=1.7)
    whole, prefix, *cuts = samples_of(row, SampleConfig(truncations=20), np.random.default_rng(seed))
    assert (whole.label, whole.text) == (Label.RESPONSE, REQUEST)
    assert (prefix.label, prefix.text, bool(prefix.playback)) == (Label.INTERRUPTION, "yeah, but can you", True)
    assert len(cuts) == 9
    for cut in cuts:
        at = 0.26 + cut.duration
        assert cut.duration / CHUNK_S == pytest.approx(round(cut.duration / CHUNK_S), abs=1e-3)
        assert at < row.words[-1].end
        assert cut.text.split() == [word.word for word in row.words if word.end <= at + 1e-4]
        assert cut.label is (Label.INTERRUPTION if cut.playback and at >= 1.7 - 1e-4 else Label.INCOMPLETE)
        assert (cut.recording, cut.label_how.split("; ")[0]) == (row.id, BY_DEFAULT)


def test_yeah_is_a_backchannel_over_the_agent_and_a_turn_otherwise_and_noise_is_cut_into_clips():
    rng, config = np.random.default_rng(0), SampleConfig(truncations=0, noise_clip_s=(0.5, 1))
    found = samples_of(spoken("yeah", label=Label.BACKCHANNEL), config, rng)
    assert [(row.label, bool(row.playback)) for row in found] == [("backchannel", True), ("complete", False)]
    clips = list(samples_of(spoken(REQUEST, label=Label.NOISE, speech=[]), config, rng))
    assert len(clips) >= 3 and all(
        0.5 <= clip.duration <= 1 and (clip.label, clip.text) == ("noise", "") for clip in clips
    )


def test_conflicts_go_within_one_playback_state_and_the_rest_is_capped():
    rows = [
        ("Yeah.", "backchannel", [1]),
        ("yeah", "complete", []),
        ("Go on", "response", []),
        ("go on!", "complete", []),
    ]
    rows += [("", "noise", []), ("", "incomplete", [])] * 3 + [("stop", "response", [1])] * 5
    rows.append(("yeah,", "incomplete", [1]))
    described = [
        dict(zip(("text", "label", "playback"), row, strict=True), id=n, source="s") for n, row in enumerate(rows)
    ]
    dropped = dropped_samples(described, 2)
    assert sorted(place for place, why in dropped.items() if why == "conflict") == [2, 3, 15]
    assert [rows[place][0] for place, why in dropped.items() if why == "cap"] == ["stop"] * 3
