"""Training scenes: several turns in a row on one line, as a live stream would hear them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from turncue.audio import effects
from turncue.clock import SAMPLE_RATE, STEP_SAMPLES, Samples, Span, to_samples
from turncue.corpus.schema import Label, Row, flac_audio, intervals
from turncue.training.hesitations import with_hesitations, word_gaps
from turncue.training.retiming import retimed
from turncue.training.scene_config import SceneConfig
from turncue.training.timeline import Turn

_BRIEF_S = 1.2
_SOUND_SPEED = (0.55, 1.6)


@dataclass(frozen=True)
class Surroundings:
    noises: Sequence[Row]
    rooms: Sequence[Row]

    def room(self, rng: Generator) -> Samples:
        if self.rooms and rng.random() < 0.8:
            return self.rooms[int(rng.integers(len(self.rooms)))].samples()
        return effects.synthetic_room(rng)

    def noise(self, rng: Generator) -> Row:
        """A longer recording holds more variety, and is drawn more often."""
        seconds = np.array([row.duration for row in self.noises])
        return self.noises[rng.choice(len(seconds), p=seconds / seconds.sum())]

    def background(self, rng: Generator, size: int) -> Samples:
        hiss = effects.coloured_noise(rng, size, rng.uniform(0, 2.2))
        if not self.noises or rng.random() < 0.65:
            return hiss
        return effects.at_level(np.resize(self.noise(rng).samples(), size), 0) + np.float32(rng.uniform(0, 0.5)) * hiss


def compose(
    rows: Sequence[Row], surroundings: Surroundings, config: SceneConfig, rng: Generator
) -> Iterator[tuple[Samples, list[Turn]]]:
    """Scenes that use each of `rows` once, in a random order."""
    waiting = [rows[index] for index in rng.permutation(len(rows)) if rows[index].label is not Label.IMPULSE_RESPONSE]
    talkers = [row for row in rows if row.spans]
    while waiting:
        parts: list[Samples] = []
        turns: list[Turn] = []
        elapsed_s = 0.0
        while waiting and elapsed_s < config.length_s:
            if surroundings.noises and rng.random() < config.sound_share:
                row = surroundings.noise(rng)
            elif waiting[-1].spans and rng.random() < config.fragment_share:
                row = fragment_of(waiting[-1], rng)
            else:
                row = waiting.pop()
            samples, turn = _placed(row, surroundings, config, rng)
            if turn.playback and not turn.distant and talkers and rng.random() < config.echo_share:
                samples = samples + _echo(talkers[int(rng.integers(len(talkers)))], len(samples), surroundings, rng)
            parts.append(samples)
            turns.append(turn.later(elapsed_s))
            elapsed_s += len(samples) / SAMPLE_RATE
        scene = np.concatenate(parts)
        yield on_the_line(np.pad(scene, (0, -len(scene) % STEP_SAMPLES)), surroundings, config, rng), turns


def fragment_of(row: Row, rng: Generator) -> Row:
    """A word or two of the row. Without these, a brief sound in a real recording would nearly always be noise."""
    samples, (start, end) = row.samples(), row.spans[int(rng.integers(len(row.spans)))]
    end = min([end, *word_gaps(samples, [(start, end)], row.word_ends)[int(rng.integers(2)) :]])
    alone = effects.room_tone(rng, samples, to_samples(end - start + 1)).copy()
    effects.fade_in_over(alone[to_samples(0.5) :], samples[to_samples(start) : to_samples(end) + 1], 0.01, 0.03)
    only_speech = {"label": Label.HOLDS, "speech": intervals([(0.5, 0.5 + end - start)]), "playback": []}
    kept = {"audio": flac_audio(alone)}
    return row.model_copy(update=only_speech | kept | dict.fromkeys(("text", "words", "teacher", "intent_time")))


def _echo(talker: Row, size: int, surroundings: Surroundings, rng: Generator) -> Samples:
    """The agent's own voice, back through the room."""
    voice = effects.reverberate(np.resize(talker.samples(), size), surroundings.room(rng), rng.uniform(0.7, 3))
    return effects.at_level(voice, rng.uniform(-38, -20))


def _placed(row: Row, surroundings: Surroundings, config: SceneConfig, rng: Generator) -> tuple[Samples, Turn]:
    """The row at about unit level, with silence around it."""
    assert row.label is not None
    lead_s = rng.uniform(0, 0.5) + (rng.uniform(0, 7) if rng.random() < 0.05 else 0)
    # Over the agent, the hard cases are the brief ones: "yeah" must not stop it, and "no" must.
    is_brief = row.label is Label.BACKCHANNEL or (row.label.is_finished_turn and row.duration < _BRIEF_S)
    share = min(0.75, 3 * config.playback_share) if is_brief else config.playback_share
    playback = row.begins_in_playback or rng.random() < share
    if not row.label.is_speech:
        sound = sound_from(row.samples(), rng)
        turn = Turn(row.label, [(lead_s, lead_s + len(sound) / SAMPLE_RATE)], [None], playback)
        return np.pad(sound, (to_samples(lead_s), to_samples(rng.uniform(0.3, 1)))), turn

    samples, spans, speed = in_another_voice(row, config, rng)
    teacher = row.teacher or [None] * len(spans)
    origins: Sequence[int | None] = range(len(spans))
    may_hesitate = row.intent_time is None and row.label is not Label.BACKCHANNEL
    if may_hesitate and rng.random() < config.hesitation_share:
        gaps = word_gaps(samples, spans, [end / speed for end in row.word_ends])
        samples, spans, origins = with_hesitations(rng, samples, spans, gaps)
        teacher = [None if origin is None else teacher[origin] for origin in origins]
    trail_s = rng.uniform(
        *(1.2, 3) if row.label.is_unfinished else (0.6, 1.2) if row.label is Label.HOLDS else (0.8, 2)
    )
    # Nobody expects to keep the floor through a long silence after what sounds like an end.
    may_stretch = [(score or 0) < 0.5 and row.intent_time is None for score in teacher]
    samples, moved = retimed(rng, samples, spans, may_stretch, lead_s, trail_s)
    if distant := rng.random() < config.distant_share:
        samples = effects.reverberate(samples, surroundings.room(rng), wet := rng.uniform(1.5, 4))
        samples *= np.float32(10 ** (rng.uniform(-22, -10) / 20) / wet)
    intent_time = row.intent_time and row.intent_time / speed - spans[0][0] + moved[0][0]
    cut_short = tuple(index for index, origin in enumerate(origins) if origin is None)
    described = (intent_time, row.text, row.language, cut_short, row.source)
    return samples, Turn(row.label, moved, teacher, playback or distant, distant, *described)


def in_another_voice(row: Row, config: SceneConfig, rng: Generator) -> tuple[Samples, list[Span], float]:
    """The row at about unit level, its spans, and how much faster it is."""
    samples, speed = row.samples(), 1.0
    if rng.random() < 0.6:
        speed = rng.uniform(*config.tempo)
        # FFmpeg cannot slow sound to under half.
        samples = effects.respoken(samples, min(2 * speed, rng.uniform(*config.pitch)), speed)
    spans = [(start / speed, end / speed) for start, end in row.spans]
    spoken = np.concatenate([samples[to_samples(start) : to_samples(end) + 1] for start, end in spans])
    samples = samples * np.float32(10 ** (rng.uniform(-4, 4) / 20) / effects.rms(spoken))
    return samples, spans, speed


def sound_from(recording: Samples, rng: Generator) -> Samples:
    """A few hundred noises have to stand for all, so each is heard at many pitches, and often from its loudest part."""
    if rng.random() < 0.8:
        recording = effects.respoken(recording, speed := np.exp(rng.uniform(*np.log(_SOUND_SPEED))), speed)
    size = min(len(recording), to_samples(rng.uniform(0.4, 3.5)))
    if rng.random() < 0.7:
        start = int(np.abs(recording).argmax() - rng.uniform(0.1, 0.7) * size)
    else:
        start = int(rng.integers(len(recording)))
    sound = recording[np.clip(start, 0, len(recording) - size) :][:size]
    sound = effects.colour(rng, sound) if rng.random() < 0.5 else sound
    return sound * np.float32(10 ** (rng.uniform(-8, 6) / 20) / max(effects.rms(sound), np.abs(sound).max() / 8))


def on_the_line(scene: Samples, surroundings: Surroundings, config: SceneConfig, rng: Generator) -> Samples:
    if rng.random() < config.room_share:
        scene = effects.reverberate(scene, surroundings.room(rng), rng.uniform(0.05, 0.7))
    if rng.random() < config.noisy_share:
        scene = scene + surroundings.background(rng, len(scene)) * np.float32(10 ** (-rng.uniform(*config.snr_db) / 20))
    if rng.random() < 0.5:
        scene = effects.colour(rng, scene)
    scene = np.clip(scene * np.float32(10 ** (rng.uniform(*config.level_db) / 20)), -1, 1)
    return effects.telephone(rng, scene) if rng.random() < config.telephone_share else scene
