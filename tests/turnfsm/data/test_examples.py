from itertools import islice, pairwise

import numpy as np
import pytest
import torch

from support.tiny import turnfsm
from turncue.audio.effects import rms
from turncue.audio.spans import levels_db, within
from turncue.core.states import QUESTIONS, State, probe, successors
from turncue.corpus.labelling.rows import LabelConfig
from turncue.corpus.labelling.rows import label as labelled
from turncue.corpus.pools import Surroundings
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label
from turncue.turnfsm.config import StateConfig
from turncue.turnfsm.data.features import encode
from turncue.turnfsm.data.pauses import with_hesitations, word_gaps
from turncue.turnfsm.data.scene_config import SceneConfig
from turncue.turnfsm.data.scenes import compose
from turncue.turnfsm.data.store import Scene, SceneStore, write_scenes
from turncue.turnfsm.data.targets import targets_for
from turncue.turnfsm.data.timeline import Turn

SPANS = [(0.5, 1.5), (2.0, 3.0)]


def target_of(turn, asked, at_s, teacher_weight=0.5):
    targets, step = targets_for([turn], 80, StateConfig(teacher_weight=teacher_weight)), int(at_s / 0.08)
    answer = targets.answers[step, asked]
    return (
        {State(state): round(float(answer[state]), 2) for state in answer.nonzero()[0]}
        if targets.sampling_rate[step, asked]
        else None
    )


@pytest.mark.parametrize(
    ("label", "state", "at_s", "answer"),
    [
        (Label.COMPLETE, State.SILENCE, 0.2, State.SILENCE),
        (Label.COMPLETE, State.SILENCE, 1.0, State.LISTEN),  # inside speech, where the labelled path never asks
        (Label.COMPLETE, State.LISTEN, 1.8, State.LISTEN),
        (Label.COMPLETE, State.SUBMIT, 1.8, State.ACCEPT),
        (Label.COMPLETE, State.LISTEN, 3.1, State.SUBMIT),
        (Label.COMPLETE, State.LISTEN, 6.0, State.SUBMIT),  # all through the trailing silence
        (Label.INCOMPLETE, State.LISTEN, 4.0, State.LISTEN),
        (Label.HOLDS, State.LISTEN, 1.8, State.LISTEN),
        (Label.HOLDS, State.LISTEN, 4.0, None),
        (Label.BACKCHANNEL, State.LISTEN, 3.1, State.SUBMIT),
        (Label.NOISE, State.SILENCE, 1.0, State.SILENCE),
        (Label.NOISE, State.SUBMIT, 3.1, State.REJECT),
        (Label.NOT_ADDRESSED, State.SUBMIT, 3.1, State.REJECT_UNADDRESSED),
    ],
)
def test_targets_while_the_agent_listens(label, state, at_s, answer):
    assert target_of(Turn(label, SPANS, [None, None], playback=False), probe(state), at_s) == (answer and {answer: 1})


def test_targets_during_playback():
    asked = probe(State.LISTEN, playback=True)
    assert target_of(Turn(Label.BACKCHANNEL, SPANS, [None, None], True), asked, 3.2) == {State.BACKCHANNEL: 1}
    late = Turn(Label.COMPLETE, SPANS, [None, None], True, intent_time=2.3)
    assert [target_of(late, asked, at_s) for at_s in (1.8, 2.4)] == [{State.LISTEN: 1}, {State.INTERRUPT: 1}]


def test_a_teacher_shares_the_target_but_a_true_end_wins_in_the_end():
    turn, asked = Turn(Label.COMPLETE, SPANS, [0.8, 0.2], False), probe(State.LISTEN)
    in_hold, *after_end = (target_of(turn, asked, at_s)[State.SUBMIT] for at_s in (1.7, 3.2, 3.7, 4.5))
    assert 0 < in_hold < after_end[0] < after_end[1] < after_end[2] == 1


def test_a_source_with_only_holds_takes_its_targets_from_the_teacher_alone():
    turn = Turn(Label.HOLDS, [(0.5, 1.0), (2.0, 2.5)], [0.8, 0.2], False)
    assert [target_of(turn, probe(State.LISTEN), at_s)[State.SUBMIT] for at_s in (1.7, 3.2)] == [0.8, 0.2]


def test_scenes_hold_every_row_once_and_only_legal_targets(sample_rows):
    scenes = list(compose(sample_rows, Surroundings([], []), SceneConfig(), np.random.default_rng(0)))
    placed = [turn.text or "" for _, turns in scenes for turn in turns if turn.label is not Label.HOLDS]
    assert sorted(placed) == sorted(row.text or "" for row in sample_rows)
    for audio, turns in scenes:
        targets = targets_for(turns, len(audio) // 1280, StateConfig())
        np.testing.assert_allclose(targets.answers.sum(-1)[targets.sampling_rate > 0], 1)
        for state in QUESTIONS:
            for playback in (False, True):
                assert set(targets.answers[:, probe(state, playback)].any(0).nonzero()[0]) <= set(
                    successors(state, playback)
                )


def test_spans_follow_the_audio_through_speed_changes_and_stretched_pauses(sample_rows):
    dry = SceneConfig(noisy_share=0, babble_share=0, room_share=0, distant_share=0, echo_share=0, level_db=(-20, -20))
    speech = [row for row in sample_rows if row.spans]
    for audio, turns in compose(speech, Surroundings([], []), dry, np.random.default_rng(0)):
        levels, spans = levels_db(audio), [span for turn in turns for span in turn.spans]
        times = np.arange(len(levels)) / 100
        assert np.sum(levels[~within(times, [(start - 0.08, end + 0.06) for start, end in spans])] > -40) <= 1
        assert all(
            np.percentile(levels[within(times, [(start, end)])], 80) > -40 for start, end in spans if end - start > 0.2
        )


@pytest.mark.parametrize("kind", ["whisper", "conformer"])
def test_cached_features_of_a_long_scene_are_those_of_one_pass(kind, two_turns, tmp_path):
    model, scene = turnfsm(kind), Scene.whole(np.resize(two_turns, 500 * 1280), [])
    write_scenes([scene], tmp_path / "scenes.arrow")
    ((cached, _, _),) = encode(SceneStore([tmp_path / "scenes.arrow"]), model.encoder)
    whole = model.encoder(model.log_mel(torch.from_numpy(scene.array.reshape(1, -1)) / 32768)).detach()
    np.testing.assert_allclose(cached, whole.reshape(500, -1), atol=3e-3)


def test_a_pause_cut_into_speech_is_silent_and_loses_none_of_it(sample_rows):
    row = next(row for row in sample_rows if len(row.spans) == 1 and row.duration > 3)
    gaps = word_gaps(row.samples(), row.spans, [1.0, 2.0, row.spans[0][1]])
    assert gaps == [1.0, 2.0]
    fluent = Turn(row.label, row.spans, [0.9], False)
    samples, turn = with_hesitations(row.samples(), fluent, gaps, SceneConfig(), np.random.default_rng(0))
    spans = turn.spans
    assert turn.teacher == [None] * (len(spans) - 1) + [0.9] != [0.9]
    assert turn.cut_short == tuple(range(len(spans) - 1))
    assert sum(end - start for start, end in spans) == pytest.approx(row.spans[0][1] - row.spans[0][0])
    assert rms(samples[round(16000 * spans[0][1]) : round(16000 * spans[1][0])]) < rms(row.samples()) / 10


def test_the_silence_itself_does_not_tell_a_hold_from_an_end(real_data):
    """With clips simply followed by zeros it would, since a hold lies in the sound of the room."""
    batches = find_batches([real_data / "speech/librispeech_speakers.parquet"])
    rows = [
        labelled(row, LabelConfig())
        for row in islice(ingest(batches[0], DataConfig(sources={"*": {"role": "holds"}})), 40)
    ]

    def told_apart(recordings):
        """How far the level a third of a second into a pause, against that of the speech, is from an AUC of half."""
        holds, ends = [], []
        for audio, turns in recordings:
            levels = levels_db(np.pad(audio, (0, 16000)))
            for spans in turns:
                for (start, end), (resume, _) in pairwise([*spans, (np.inf, 0)]):
                    if resume - end > 0.5:
                        after = levels[round(100 * end) + 30 :][:10].mean() - levels[round(100 * start) :][:30].max()
                        (ends if resume == np.inf else holds).append(after)
        return abs(np.mean(np.subtract.outer(holds, ends) > 0) - 0.5)

    plain = SceneConfig(fragment_share=0, hesitation_share=0)
    scenes = compose(rows * 4, Surroundings([], []), plain, np.random.default_rng(0))
    assert told_apart((row.samples()[: round(16000 * row.spans[-1][1])], [row.spans]) for row in rows) > 0.25
    assert told_apart((audio, [turn.spans for turn in turns]) for audio, turns in scenes) < 0.08


def test_overlap_scenes_hold_every_kind_of_sound_over_the_agent_and_no_targets_about_ends(sample_rows):
    around = Surroundings([row for row in sample_rows if row.label is Label.NOISE], [])
    scenes = list(compose(sample_rows, around, SceneConfig(), np.random.default_rng(0), overlap_s=150))
    assert 150 <= sum(len(audio) for audio, _ in scenes) / 16000 < 180
    answered = set()
    for audio, turns in scenes:
        assert all(one.end <= other.start for one, other in pairwise(turns)) and turns[-1].end < len(audio) / 16000
        targets = targets_for(turns, len(audio) // 1280, StateConfig())
        assert not targets.sampling_rate[:, probe(State.LISTEN)].any()
        answered |= set(targets.answers[:, [probe(state, True) for state in QUESTIONS]].nonzero()[2])
    assert answered == set(State) - {State.START}


def test_a_request_that_is_over_no_longer_interrupts():
    turn, asked = Turn(Label.COMPLETE, SPANS, [None, None], True), probe(State.LISTEN, playback=True)
    assert [target_of(turn, asked, at_s) for at_s in (3.5, 4.2)] == [{State.INTERRUPT: 1}, {State.SUBMIT: 1}]
