"""What rooms, microphones and telephone lines do to sound."""

import io
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy import fft, signal

from turncue.audio.pcm import to_int16
from turncue.core.clock import SAMPLE_RATE, Samples, to_samples

_TELEPHONE_RATE = 8_000
_CODECS = (None, None, "ULAW", "ULAW", "ALAW", "GSM610")


def rms(samples: Samples) -> float:
    return float(np.sqrt(np.mean(np.square(samples)) + 1e-12))


def amplified(samples: Samples, gain_db: float, divisor: float = 1) -> Samples:
    return samples * np.float32(10 ** (gain_db / 20) / divisor)


def at_level(samples: Samples, level_db: float) -> Samples:
    return amplified(samples, level_db, rms(samples))


def looped(rng: Generator, samples: Samples, size: int) -> Samples:
    """From a random place, and round again as often as it takes."""
    return np.resize(np.roll(samples, rng.integers(len(samples))), size)


def _shaped_noise(rng: Generator, size: int, hertz: np.ndarray, magnitude: np.ndarray) -> Samples:
    length = fft.next_fast_len(max(size, 256), real=True)
    shape = np.interp(fft.rfftfreq(length, 1 / SAMPLE_RATE), hertz, magnitude).astype(np.float32)
    return fft.irfft(fft.rfft(rng.standard_normal(length, np.float32)) * shape, length)[:size]


def coloured_noise(rng: Generator, size: int, slope: float) -> Samples:
    """Noise at unit level whose power falls as frequency to the `slope`: 0 is white, 1 pink, 2 brown."""
    hertz = np.geomspace(40, SAMPLE_RATE / 2, 40)
    return at_level(_shaped_noise(rng, size, hertz, (hertz / 40) ** (-slope / 2)), 0)


def room_tone(rng: Generator, recording: Samples, size: int) -> Samples:
    """More of the recording's own silence: noise with the spectrum and level of its quietest moments."""
    width = 512
    frames = np.pad(recording, (0, max(0, width - len(recording))))
    frames = frames[: len(frames) // width * width].reshape(-1, width)
    quiet = frames[np.argsort(frames.var(axis=1))[: max(1, len(frames) // 10)]]
    power = np.mean(np.abs(fft.rfft(quiet * np.hanning(width))) ** 2, axis=0) / np.sum(np.hanning(width) ** 2)
    return _shaped_noise(rng, size, fft.rfftfreq(width, 1 / SAMPLE_RATE), np.sqrt(power))


def with_silence_until(rng: Generator, recording: Samples, seconds: float) -> Samples:
    missing = to_samples(seconds) - len(recording)
    return np.concatenate([recording, room_tone(rng, recording, missing)]) if missing > 0 else recording


def fade_in_over(background: Samples, piece: Samples, in_s: float, out_s: float) -> None:
    """Replace the start of `background` with `piece`, without a click or a dip at either edge."""
    piece = piece[: len(background)]
    position = np.arange(len(piece), dtype=np.float32)
    gain = np.minimum(1, np.minimum(position / to_samples(in_s), position[::-1] / to_samples(out_s)))
    background[: len(piece)] = piece * gain + background[: len(piece)] * np.sqrt(1 - gain * gain)


def respoken(samples: Samples, pitch: float, tempo: float) -> Samples:
    """As a smaller or larger person might say it (`pitch` moves the formants too), `tempo` times as fast."""
    shifted = soxr.resample(samples, SAMPLE_RATE * pitch, SAMPLE_RATE, "LQ")
    if tempo == pitch:
        return shifted
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono", time_base=Fraction(1, SAMPLE_RATE))
    graph.link_nodes(source, graph.add("atempo", f"{tempo / pitch:.6f}"), graph.add("abuffersink")).configure()
    # The filter holds back the last of its input, so silence pushes that through.
    frame = av.AudioFrame.from_ndarray(np.pad(shifted, (0, to_samples(0.3)))[None], "flt", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    graph.push(frame)
    graph.push(None)
    parts = []
    with suppress(EOFError):
        while True:
            parts.append(graph.pull().to_ndarray()[0])
    return np.concatenate(parts)[: round(len(samples) / tempo)]


def synthetic_room(rng: Generator) -> Samples:
    size = to_samples(rng.uniform(0.15, 0.7))
    response = coloured_noise(rng, size, rng.uniform(0, 1)) * np.geomspace(1, 1e-3, size, dtype=np.float32)
    response[0] = 10 * np.abs(response).max()
    return response


def reverberate(samples: Samples, response: Samples, wet: float) -> Samples:
    """Mix in the room at `wet` times the amplitude of the direct sound, which keeps its timing."""
    tail = response[np.abs(response).argmax() :].copy()
    tail[: to_samples(0.003)] = 0
    tail *= wet / (np.linalg.norm(tail) + 1e-9)
    return samples + signal.oaconvolve(samples, tail)[: len(samples)]


def loudspeaker(rng: Generator, samples: Samples) -> Samples:
    """A small one, with no bass, driven hard enough to distort a little."""
    low_cut = signal.butter(2, rng.uniform(200, 700), "highpass", fs=SAMPLE_RATE, output="sos")
    played = np.tanh(at_level(signal.sosfilt(low_cut, samples).astype(np.float32), rng.uniform(-20, -6)))
    return at_level(played, 20 * np.log10(rms(samples)))


def far_field(rng: Generator, samples: Samples, response: Samples, wet: float) -> Samples:
    """Across the room or turned away: more room than direct sound, and often less of the high notes."""
    heard = reverberate(samples, response, wet)
    if rng.random() < 0.6:
        muffled = signal.butter(rng.integers(1, 3), rng.uniform(1500, 5000), fs=SAMPLE_RATE, output="sos")
        heard = signal.sosfilt(muffled, heard).astype(np.float32)
    return at_level(heard, 20 * np.log10(rms(samples)))


def colour(rng: Generator, samples: Samples) -> Samples:
    """Another microphone: a random tilt and a random low cut."""
    tilted = signal.lfilter([1, rng.uniform(-0.7, 0.7)], [1, rng.uniform(-0.4, 0.4)], samples)
    low_cut = signal.butter(2, rng.uniform(30, 250), "highpass", fs=SAMPLE_RATE, output="sos")
    return at_level(signal.sosfilt(low_cut, tilted).astype(np.float32), 20 * np.log10(rms(samples)))


def telephone(rng: Generator, samples: Samples) -> Samples:
    """Through an 8 kHz line and back, often with its narrow band, and coded as G.711 or GSM."""
    line = soxr.resample(samples, SAMPLE_RATE, _TELEPHONE_RATE)
    if rng.random() < 0.5:
        band = signal.butter(3, (rng.uniform(150, 350), 3400), "bandpass", fs=_TELEPHONE_RATE, output="sos")
        line = signal.sosfilt(band, line).astype(np.float32)
    if codec := _CODECS[rng.integers(len(_CODECS))]:
        coded = io.BytesIO()
        soundfile.write(coded, to_int16(line), _TELEPHONE_RATE, codec, format="WAV")
        line = soundfile.read(io.BytesIO(coded.getvalue()), len(line), dtype="float32")[0]
    restored = soxr.resample(line, _TELEPHONE_RATE, SAMPLE_RATE)
    return np.pad(restored, (0, 2))[: len(samples)]
