"""What is done to one event of a scene. A new augmentation is a method of `Clip`, named in `Augmentation`."""

from typing import Self

import numpy as np
from numpy.random import Generator
from scipy.signal.windows import tukey

from turncue.audio import effects
from turncue.core.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.pools import Surroundings
from turncue.corpus.schema import Label, Row
from turncue.turnfsm.data.pauses import fragment_of, in_a_row, log_uniform, retimed, with_hesitations
from turncue.turnfsm.data.scene_config import AUGMENTATIONS, EventKind, SceneConfig
from turncue.turnfsm.data.timeline import Turn

_BRIEF_S, _FADED_SHARE = 1.2, 0.1
_MARGIN_S, _RING_S, _ECHO_HEAD_START_S = 0.1, 0.3, 0.3
_USUAL_DB, _FAINT_DB = -30, -45  # of a recording, in dBFS


def hides_talk(noise: Samples) -> bool:
    """Whether a faint recording holds talk, such as a television next door, that would come out if it were loud."""
    return effects.rms(noise) < 10 ** (_FAINT_DB / 20) and bool(speech_spans(effects.at_level(noise, _USUAL_DB)))


def _spoken(samples: Samples, spans: list[Span]) -> Samples:
    return np.concatenate([samples[to_samples(start) : to_samples(end) + 1] for start, end in spans])


class Clip:
    """A row at about unit level. Each augmentation changes `samples`, and keeps `turn` true to them."""

    def __init__(
        self, kind: EventKind, row: Row, around: Surroundings, config: SceneConfig, rng: Generator, opens_scene: bool
    ) -> None:
        self.kind, self.around, self.config, self.rng = kind, around, config, rng
        row = fragment_of(row, rng) if kind.one_word and row.spans else row
        if max(kind.in_a_row) > 1:
            row = in_a_row(self._more_by_the_speaker_of(row), config.in_a_row_gap_s, rng)
        label, self.lead_s = Label(str(row.label)), rng.uniform(*kind.lead_s)
        if rng.random() < (kind.first_long_lead_share if opens_scene else config.long_lead_share):
            self.lead_s += rng.uniform(*kind.long_lead_s)
        share = config.playback_share
        # Over the agent, the hard cases are the brief ones: "yeah" must not stop it, and "no" must.
        if label is Label.BACKCHANNEL or (label.is_finished_turn and row.duration < _BRIEF_S):
            share = min(config.brief_playback_max_share, config.brief_playback_factor * share)
        playback = kind.always_playback or row.begins_in_playback or rng.random() < share
        self.samples, self.word_ends, self.earlier = row.samples(), row.word_ends, list[Turn]()
        if label.is_speech:
            self.turn = Turn.of(row, Label(kind.label or label), playback)
            self._change_voice()
        else:
            self._change_sound()
            self.turn = Turn(label, [(0, len(self.samples) / SAMPLE_RATE)], [None], playback)

    def augmented(self, without: tuple[str, ...] = ()) -> Self:
        for name in AUGMENTATIONS:
            if name in self.kind.augment and name not in without:
                getattr(self, name)()
        return self

    def _more_by_the_speaker_of(self, row: Row) -> list[Row]:
        own = [other for other in self.around.pool(self.kind.rows[0]) if row.speaker and other.speaker == row.speaker]
        own, count = own or [row], self.rng.integers(min(self.kind.in_a_row), max(self.kind.in_a_row) + 1)
        return [own[index] for index in self.rng.integers(len(own), size=count)]

    def _change_voice(self) -> None:
        rng, config, turn = self.rng, self.config, self.turn
        if rng.random() < config.voice_change_share:
            speed = rng.uniform(*config.tempo)
            # FFmpeg cannot slow sound to under half.
            self.samples = effects.respoken(self.samples, min(2 * speed, rng.uniform(*config.pitch)), speed)
            turn.spans = [(start / speed, end / speed) for start, end in turn.spans]
            turn.intent_time = turn.intent_time and turn.intent_time / speed
            self.word_ends = [end / speed for end in self.word_ends]
        loudness = effects.rms(_spoken(self.samples, turn.spans))
        self.samples = effects.amplified(self.samples, rng.uniform(*config.voice_level_db), loudness)

    def _change_sound(self) -> None:
        """A few hundred noises have to stand for all, so each is heard at many pitches, and often at its loudest."""
        rng, config, sound = self.rng, self.config, self.samples
        if rng.random() < config.sound_speed_share:
            sound = effects.respoken(sound, speed := log_uniform(rng, config.sound_speed), speed)
        size = min(len(sound), to_samples(rng.uniform(*config.sound_length_s)))
        if rng.random() < config.sound_peak_share:
            start = int(np.abs(sound).argmax() - rng.uniform(*config.sound_peak_at) * size)
        else:
            start = int(rng.integers(len(sound)))
        sound = sound[np.clip(start, 0, len(sound) - size) :][:size]
        sound = effects.colour(rng, sound) if rng.random() < config.colour_share else sound
        if rng.random() < config.sound_room_share:  # or else only a voice would ever be heard across a room
            sound = effects.far_field(rng, sound, self.around.room(rng), log_uniform(rng, config.far_field_wet))
        loudness = max(effects.rms(sound), np.abs(sound).max() / 8)
        if hides_talk(self.samples):  # as loud as a user, it would teach that distant speech is noise
            loudness = max(loudness, 10 ** (_USUAL_DB / 20))
        self.samples = effects.amplified(sound, rng.uniform(*config.sound_level_db), loudness)

    def hesitate(self) -> None:
        label = self.turn.label
        may_hesitate = label.is_speech and label is not Label.BACKCHANNEL and self.turn.intent_time is None
        if may_hesitate and self.rng.random() < self.config.hesitation_share:
            self.samples, self.turn = with_hesitations(self.samples, self.turn, self.word_ends, self.config, self.rng)

    def excerpt(self) -> None:
        """Only its start, which says nothing about how the turn ends, and no longer matches its text."""
        rng, kind, turn = self.rng, self.kind, self.turn
        keep_s = rng.uniform(*kind.keep_s) if kind.keep_s else np.inf
        until = turn.start + (2 * keep_s if rng.random() < kind.keep_twice_share else keep_s)
        if turn.intent_time and kind.keep_after_intent_s:
            until = turn.intent_time + kind.keep_after_intent_s
        first, last = max(0.0, turn.start - _MARGIN_S), min(turn.end, until)
        if turn.label.is_speech:
            piece = self.samples[to_samples(first) : to_samples(last + _MARGIN_S)]
            self.samples = np.zeros(to_samples(last - first + _MARGIN_S + _RING_S), np.float32)
            effects.fade_in_over(self.samples, effects.amplified(piece, rng.uniform(*kind.gain_db)), 0.02, _MARGIN_S)
        else:
            self.samples = self.samples[: to_samples(last)]
        self.turn = turn.cut_at(last).later(-first)

    def crosstalk(self) -> None:
        """Someone else talks at the same time. Without it, two voices at once would pass for babble or a cough."""
        rng, config = self.rng, self.config
        if self.turn.label.is_speech and self.around.pool("request") and rng.random() < config.crosstalk_share:
            other = self.around.row(rng, "request")
            voice = _spoken(other.samples(), other.spans)
            for start, end in self.turn.spans:
                own = self.samples[to_samples(start) : to_samples(end)]
                over = effects.looped(rng, voice, len(own)) * tukey(len(own), _FADED_SHARE)
                own += effects.amplified(over, rng.uniform(*config.crosstalk_db), effects.rms(voice))

    def far_field(self) -> None:
        rng, config, self.turn.distant = self.rng, self.config, True
        played = effects.loudspeaker(rng, self.samples) if rng.random() < config.loudspeaker_share else self.samples
        self.samples = effects.far_field(rng, played, self.around.room(rng), log_uniform(rng, config.far_field_wet))

    def retime(self) -> None:
        if self.turn.label.is_speech:
            self.samples, self.turn = retimed(self.samples, self.turn, self.lead_s, self.config, self.rng)
        else:
            self.pad()

    def pad(self) -> None:
        self.samples = np.pad(self.samples, (to_samples(self.lead_s), to_samples(self.rng.uniform(*self.kind.pad_s))))
        self.turn = self.turn.later(self.lead_s)

    def distant(self) -> None:
        """Faint and reverberant: the user, far from the microphone, unless the agent is talking."""
        rng, config = self.rng, self.config
        if not self.turn.label.is_speech:
            # If only speech were ever this faint, every faint rustle would pass for a distant user.
            if rng.random() < config.distant_sound_share:
                self.samples = effects.amplified(self.samples, rng.uniform(*config.distant_sound_gain_db))
        elif rng.random() < config.distant_share:
            heard = effects.reverberate(self.samples, self.around.room(rng), wet := rng.uniform(*config.distant_wet))
            self.samples = effects.amplified(heard, rng.uniform(*config.distant_gain_db), wet)
            self.turn.distant = True

    def echo(self) -> None:
        """The agent's own voice comes back through the room, under all of it."""
        rng, config, around = self.rng, self.config, self.around
        if self.turn.playback and not self.turn.distant and around.pool("speech") and rng.random() < config.echo_share:
            voice = np.resize(around.row(rng, "speech").samples(), len(self.samples))
            echo = effects.reverberate(voice, around.room(rng), rng.uniform(*config.echo_wet))
            self.samples = self.samples + effects.at_level(echo, rng.uniform(*config.echo_level_db))

    def echo_before(self) -> None:
        """It begins while a `far_field` event, which stands for the agent's echo, is going on."""
        rng, config, around, kind = self.rng, self.config, self.around, self.config.events["far_field"]
        if around.pool(kind.rows[0]) and rng.random() < config.echo_before_share:
            echo = Clip(kind, around.row(rng, *kind.rows), around, config, rng, opens_scene=False)
            echo.augmented(without=("pad", "echo_before"))
            wait_s = max(_ECHO_HEAD_START_S, echo.turn.end - self.turn.end - rng.uniform(*config.echo_before_ends_s))
            self.samples, self.turn = np.pad(self.samples, (to_samples(wait_s), 0)), self.turn.later(wait_s)
            heard = effects.at_level(echo.samples, rng.uniform(*config.echo_before_level_db))[: len(self.samples)]
            self.samples[: len(heard)] += heard
            self.earlier = [echo.turn.cut_at(self.turn.start)] if echo.turn.start < self.turn.start else []
