"""Sounds that are not speech, made from nothing: tones, knocks, hiss and hold music."""

import numpy as np
from numpy.random import Generator

from turncue.audio.effects import coloured_noise
from turncue.clock import SAMPLE_RATE, Samples, to_samples


def _note(rng: Generator, hertz: float, seconds: float, decay: float) -> Samples:
    time = np.arange(to_samples(seconds)) / SAMPLE_RATE
    partials = np.arange(1, rng.integers(2, 7))[:, None]
    waves = np.sin(2 * np.pi * hertz * partials * time) * (hertz * partials < SAMPLE_RATE / 2) / partials**1.5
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


def draw_sound(rng: Generator) -> Samples:
    makers = (_beeps, _knocks, _gust, _music)
    sound = makers[rng.integers(len(makers))](rng)
    return (0.3 * sound / np.abs(sound).max()).astype(np.float32)
