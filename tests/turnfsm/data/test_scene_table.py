"""The recipe's table of event kinds drives the composer."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import yaml

from turncue import TurncueError
from turncue.audio.effects import at_level, coloured_noise, rms
from turncue.audio.spans import levels_db, within
from turncue.corpus.pools import Surroundings
from turncue.corpus.schema import Label, flac_audio
from turncue.turnfsm.data.scene_config import AUGMENTATIONS, EVENT_KINDS
from turncue.turnfsm.data.scenes import compose
from turncue_flows.recipes.recipe import load_recipe

CLEAN = [
    "noisy_share=0",
    "room_share=0",
    "telephone_share=0",
    "colour_share=0",
    "babble_share=0",
    "level_db=[-20, -20]",
]


def scenes_with(rows, *settings, overlap_s=None):
    config = load_recipe("small", [f"scenes.{setting}" for setting in (*CLEAN, *settings)]).scenes
    around = Surroundings([row for row in rows if row.label is Label.NOISE], [])
    return list(compose(rows, around, config, np.random.default_rng(0), overlap_s))


def only(kind):
    return ["echo_before_share=0", *(f"events.{name}.weight=0" for name in EVENT_KINDS if name != kind)]


def turns_of(scenes):
    return [turn for _, turns in scenes for turn in turns]


def test_weights_choose_the_kinds_and_a_change_keeps_the_rest_of_its_kind(sample_rows):
    turns = turns_of(scenes_with(sample_rows, *only("far_field"), "events.far_field.keep_s=[0.2, 0.2]", overlap_s=40))
    assert all(turn.distant and turn.playback and not turn.text for turn in turns)
    assert {0.2, 0.4} <= (lengths := {round(turn.end - turn.start, 3) for turn in turns}) and max(lengths) == 0.4
    assert scenes_with(sample_rows, *only(None), overlap_s=40) == []


def test_a_recipe_adds_a_kind_of_its_own(sample_rows):
    aside = "events.aside={weight: 1, rows: [request], label: not_addressed, keep_s: [1, 1], gain_db: [-30, -30]}"
    scenes = scenes_with(sample_rows, *only(None), aside, overlap_s=10)
    assert {turn.label for turn in turns_of(scenes)} == {Label.NOT_ADDRESSED}
    assert all(10 ** (-65 / 20) < rms(audio) < 10 ** (-45 / 20) for audio, _ in scenes)


def test_backchannels_come_several_in_a_row_with_their_sound_where_their_spans_are(sample_rows):
    settings = ["events.backchannels.in_a_row=[3, 3]", "in_a_row_gap_s=[0.5, 0.5]", "voice_change_share=0"]
    for audio, turns in scenes_with(sample_rows, *only("backchannels"), *settings, overlap_s=30):
        for turn in turns:
            gaps = [(end, start) for (_, end), (start, _) in pairwise(turn.spans) if abs(start - end - 0.5) < 0.01]
            assert turn.label is Label.BACKCHANNEL and len(gaps) == 2
            for end, start in gaps:
                quiet, word = (audio[round(16000 * time) :][:3200] for time in (end + 0.15, start))
                assert rms(word) > 5 * rms(quiet)


def test_turns_as_recorded_keep_the_lengths_of_their_words_and_pauses(sample_rows):
    rows = [row for row in sample_rows if len(row.spans) > 1][:30]

    def rhythms(turns):
        return sorted(np.diff(np.ravel(turn.spans)).round(4).tolist() for turn in turns)

    def composed(config):
        return turns_of(compose(rows, Surroundings([], []), config, np.random.default_rng(0)))

    config = load_recipe("small").scenes
    assert rhythms(composed(config.as_recorded())) == rhythms(rows) != rhythms(composed(config))


def test_sounds_are_sometimes_as_faint_as_distant_speech(sample_rows):
    sounds = [row for row in sample_rows if row.label is Label.NOISE] * 8

    def loudest_db(*settings):
        return [levels_db(audio).max() for audio, _ in scenes_with(sounds, "length_s=0.1", *settings)]

    near, mixed = loudest_db("distant_sound_share=0"), loudest_db()
    assert min(mixed) < min(near) - 10 and max(mixed) > np.median(near)


def test_a_faint_noise_is_made_as_loud_as_a_user_unless_there_is_talk_in_it(sample_rows):
    noise = next(row for row in sample_rows if row.label is Label.NOISE)
    talk = next(row for row in sample_rows if row.label is Label.COMPLETE and row.duration > 2).samples()
    hiss = coloured_noise(np.random.default_rng(0), len(talk), 1)

    def loudest_db(samples, level_db):
        rows = [noise.model_copy(update={"audio": flac_audio(at_level(samples, level_db))})] * 8
        return max(levels_db(audio).max() for audio, _ in scenes_with(rows, "distant_sound_share=0"))

    assert min(loudest_db(hiss, -70), loudest_db(talk, -30)) > -25
    assert loudest_db(talk, -70) < -40


def test_sounds_ring_on_across_a_room(sample_rows):
    click = np.zeros(16000, np.float32)
    click[1600] = 0.5
    noise = next(row for row in sample_rows if row.label is Label.NOISE)
    rows = [noise.model_copy(update={"audio": flac_audio(click)})]

    def audible_frames(share):
        settings = [f"sound_room_share={share}", "sound_speed_share=0", "sound_share=0", "sound_length_s=[1, 1]"]
        ((audio, _),) = scenes_with(rows, *settings)
        return np.sum(levels_db(audio) > levels_db(audio).max() - 30)

    assert audible_frames(1) > 2 * audible_frames(0)


def test_a_second_voice_joins_the_first_and_leaves_the_silence_alone(sample_rows):
    def scene(level_db):
        settings = ["events.far_field.augment=[excerpt, crosstalk, pad]", f"crosstalk_db=[{level_db}, {level_db}]"]
        return scenes_with(sample_rows, *only("far_field"), "crosstalk_share=1", *settings, overlap_s=10)[0]

    (alone, turns), (both, _) = scene(-200), scene(-6)
    spoken = within(np.arange(len(alone)) / 16000, [span for turn in turns for span in turn.spans])
    assert 20 * np.log10(rms((both - alone)[spoken])) == pytest.approx(-26, abs=2)
    assert rms((both - alone)[~spoken]) < 1e-4


def test_babble_fills_the_silence_at_the_level_asked_for(sample_rows):
    def quietest_db(*settings):
        ((audio, _),) = scenes_with(sample_rows, *only("brief"), *settings, overlap_s=1)
        return np.percentile(levels_db(audio), 30)

    assert quietest_db() < -65
    assert -50 < quietest_db("babble_share=1", "babble_snr_db=[20, 20]") < -38


def test_the_table_drives_turn_scenes_too(sample_rows):
    rows = [row for row in sample_rows if row.spans][:10]
    settings = ["fragment_share=0", "hesitation_share=1", "distant_share=1", "voice_change_share=0"]
    assert all(turn.distant for turn in turns_of(scenes_with(rows, *settings)))
    turns = turns_of(scenes_with(rows, *settings, "events.turn.augment=[pad]"))
    assert not any(turn.distant or turn.cut_short for turn in turns)
    lengths = sorted(row.spans[-1][1] - row.spans[0][0] for row in rows)
    assert sorted(turn.end - turn.start for turn in turns) == pytest.approx(lengths)


@pytest.mark.parametrize("augment", [[], *([name] for name in AUGMENTATIONS), list(AUGMENTATIONS)], ids=str)
def test_any_choice_of_augmentations_keeps_turns_in_order_and_inside_the_audio(sample_rows, augment):
    always = [f"{name}_share=1" for name in ("hesitation", "crosstalk", "echo", "echo_before")]
    kind = f"events.any={{weight: 1, rows: [speech, noise], augment: {augment}}}"
    for audio, turns in scenes_with(sample_rows, *only(None), *always, kind, overlap_s=20):
        edges = [0, *(edge for turn in turns for span in turn.spans for edge in span), len(audio) / 16000]
        assert np.isfinite(audio).all() and np.diff(edges).min() > -0.01


def test_a_saved_recipe_records_the_tables_and_loads_as_it_was(tmp_path):
    changes = ["scenes.events.word.weight=2", "scenes.events.mine.rows=[late]", "train.targets.teacher_fade=false"]
    recipe = load_recipe("small", changes)
    saved = recipe.as_file()
    assert saved["scenes"]["events"]["request"]["keep_s"] == [1.1, 2]
    assert saved["train"]["targets"]["teacher_fade"] is False
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(saved, sort_keys=False))
    assert load_recipe(str(tmp_path / "recipe.yaml")) == recipe


def test_a_recipe_saved_without_the_tables_keeps_its_values(tmp_path):
    shares = ("noisy", "room", "telephone", "sound", "fragment", "hesitation", "distant", "playback", "echo")
    scenes = {"copies": 3, "length_s": 9, "overlap_hours": 2} | {f"{name}_share": 0.11 for name in shares}
    scenes |= {"level_db": [-30, -20], "snr_db": [5, 9], "pitch": [0.9, 1], "tempo": [1, 1.1]}
    train = {"teacher_weight": 0.1, "feature_dropout": 0.2, "max_scene_steps": 99, "pause_weights": {"a*": 2}}
    train |= {"tasks": "rejection", "single_path": True}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"scenes": scenes, "train": train}))
    loaded = load_recipe(str(tmp_path / "recipe.yaml")).as_file()
    assert scenes.items() <= loaded["scenes"].items() and train.items() <= loaded["train"].items()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("scenes.events.far_feild.weight=3", "scenes.events: far_feild is none of turn, .*far_field"),
        ("scenes.events.word.wieght=3", r"word\.wieght: unknown key \(did you mean weight\?\)"),
        ("scenes.events.mine={rows: [late], wieght: 3}", r"mine\.wieght: unknown key"),
        ("scenes.events.word.augment=[pad, ecko]", r"word\.augment\.1: Input should be .*'echo'"),
        ("scenes.events.word=0", "scenes.events: give each kind its settings"),
        ("scenes.stretched_s=[0, 1]", r"stretched_s\.0: Input should be greater than 0"),
        ("scenes.fragment_share=1", "fragment_share: Input should be less than 1"),  # no turn would ever come
        ("train.targets.teacher_fades=false", r"teacher_fades: unknown key \(did you mean teacher_fade\?\)"),
    ],
)
def test_a_mistake_is_refused_by_name(setting, cause):
    with pytest.raises(TurncueError, match=cause):
        load_recipe("small", [setting])


def test_reading_a_recipe_imports_no_torch():
    code = "import sys, turncue_flows.recipes.recipe as r; r.load_recipe('small'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
