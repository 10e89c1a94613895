"""Sounds that are not speech, made from nothing: tones, knocks, hiss, hold music, coughs and the cries of animals."""

import numpy as np
from numpy.random import Generator
from scipy import signal

from turncue.audio.effects import coloured_noise
from turncue.core.clock import SAMPLE_RATE, Samples, to_samples


def _note(rng: Generator, hertz: float, seconds: float, decay: float) -> Samples:
    time = np.arange(to_samples(seconds)) / SAMPLE_RATE
    partials = np.arange(1, rng.integers(2, 7))[:, None]
    waves = np.where(hertz * partials < SAMPLE_RATE / 2, np.sin(2 * np.pi * hertz * partials * time), 0) / partials**1.5
    return (waves.sum(0) * np.exp(-decay * time) * np.minimum(1, time / 0.005)).astype(np.float32)


def _beeps(rng: Generator) -> Samples:
    pitches, seconds = rng.uniform(300, 2500, rng.integers(1, 3)), rng.uniform(0.08, 0.6)
    beep = np.sum([_note(rng, pitch, seconds, 0) for pitch in pitches], axis=0)
    return np.tile(np.pad(beep, (0, to_samples(rng.uniform(0.05, 0.4)))), rng.integers(1, 5))


def _knocks(rng: Generator) -> Samples:
    size, slope, decay = to_samples(rng.uniform(0.1, 0.5)), rng.uniform(0, 2.5), rng.uniform(12, 150)
    envelope = np.exp(-decay * np.arange(size) / SAMPLE_RATE)
    return np.concatenate([coloured_noise(rng, size, slope) * envelope for _ in range(rng.integers(1, 7))])


def _gust(rng: Generator) -> np.ndarray:
    size = to_samples(rng.uniform(0.3, 2.5))
    return coloured_noise(rng, size, rng.uniform(-0.5, 2)) * np.hanning(size) ** rng.uniform(0.2, 2)


def _music(rng: Generator) -> Samples:
    scale = rng.uniform(110, 330) * 2 ** (np.array([0, 2, 4, 7, 9, 12, 14, 16, 19]) / 12)
    beat, decay = rng.uniform(0.15, 0.5), rng.uniform(0, 8)
    chords = [rng.choice(scale, rng.integers(1, 4)) for _ in range(rng.integers(5, 14))]
    return np.concatenate([np.sum([_note(rng, pitch, beat, decay) for pitch in chord], axis=0) for chord in chords])


def _through_a_throat(rng: Generator, source: np.ndarray) -> np.ndarray:
    """Fixed resonances. Speech never holds them still."""
    peaks = (rng.uniform(400, 1300), rng.uniform(1200, 2600), rng.uniform(2500, 5000))
    filters = (signal.iirpeak(hertz, rng.uniform(1.5, 7), SAMPLE_RATE) for hertz in peaks)
    return np.sum([rng.uniform(0.15, 1) * signal.lfilter(*peak, source) for peak in filters], axis=0)


def _repeated(rng: Generator, sound: np.ndarray) -> np.ndarray:
    gaps = rng.uniform(0.03, 0.6, rng.integers(1, 5))
    return np.concatenate([np.pad(rng.uniform(0.4, 1) * sound, (0, to_samples(gap))) for gap in gaps])


def _cry(rng: Generator) -> np.ndarray:
    """A bark, a yelp or a howl: a rough, high tone that rises and falls."""
    along = np.linspace(0, 1, to_samples(np.exp(rng.uniform(np.log(0.1), np.log(1.2)))))
    arch = np.sin(np.pi * along ** rng.uniform(0.3, 1)).clip(0)
    jitter = rng.uniform(0, 0.08) * coloured_noise(rng, len(along), 2)
    cycles = np.cumsum(rng.uniform(280, 800) * (1 + rng.uniform(0.05, 0.7) * arch + jitter)) / SAMPLE_RATE
    source = signal.sawtooth(2 * np.pi * cycles) + rng.uniform(0, 0.6) * rng.standard_normal(len(along))
    return _repeated(rng, _through_a_throat(rng, source * arch ** rng.uniform(0.4, 2)))


def _cough(rng: Generator) -> np.ndarray:
    """Or a sneeze: a blast of air, which may have some voice in it."""
    along = np.linspace(0, 1, to_samples(rng.uniform(0.2, 0.6)))
    air = rng.standard_normal(len(along)) * np.minimum(1, along / rng.uniform(0.01, 0.15))
    cycles = np.cumsum(rng.uniform(200, 550) * (1 - rng.uniform(0, 0.5) * along)) / SAMPLE_RATE
    voice = signal.sawtooth(2 * np.pi * cycles) * np.exp(-(((along - rng.uniform(0.1, 0.8)) / 0.15) ** 2))
    blast = (air + rng.uniform(0, 2.5) * voice) * np.exp(-rng.uniform(2, 5) * along) * np.sqrt(1 - along)
    return _repeated(rng, _through_a_throat(rng, blast) + rng.uniform(0, 0.3) * blast)


def draw_sound(rng: Generator) -> Samples:
    makers = (_beeps, _knocks, _gust, _music, _cry, _cough)
    sound = makers[rng.integers(len(makers))](rng)
    return (0.3 * sound / np.abs(sound).max()).astype(np.float32)
