"""The cost of turncue and of Silero with Smart Turn, side by side on the same audio."""

import io
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import soundfile

from turncue.audio.effects import at_level, coloured_noise
from turncue.audio.pcm import to_int16
from turncue.core.clock import SAMPLE_RATE, STEP_SAMPLES, Samples, to_samples
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import read_rows
from turncue.evaluation.baselines.silero_smart_turn import SileroSmartTurn
from turncue.streaming.detector import Detector
from turncue.streaming.recordings import detect_file

STREAMS = 64
_SMALL_CHUNK = 320
_ROUNDS = 3
_TALK_S, _HISS_S = 2.0, 31
_FILE_S = 3600


def call_like_audio(seconds: float) -> Samples:
    """Half speech, over a little noise, with the 15 pauses a minute that one side of Switchboard's calls would have.

    The baseline's cost is mostly by the pause, so phrases of the sample corpus are run together to that rate.
    """
    phrases = (
        samples[to_samples(start) : to_samples(end)]
        for row in read_rows(min(sample_corpus().glob("*.parquet")))
        for samples in [row.samples()]
        for start, end in row.spans
    )
    parts, talk, said, slots = [], [], 0, 0
    for phrase in phrases:
        talk.append(phrase)
        if (said := said + len(phrase)) >= (slots + 0.8) * to_samples(_TALK_S):
            parts += [*talk, np.zeros(sum(map(len, talk)), np.float32)]
            talk, slots = [], slots + 1
    size = to_samples(seconds) // STEP_SAMPLES * STEP_SAMPLES
    hiss = at_level(coloured_noise(np.random.default_rng(0), to_samples(_HISS_S), 1), -60)
    return np.resize(np.concatenate(parts), size) + np.resize(hiss, size)


def _cpu_s(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _file_cpu_s(detector: Detector, audio: Samples) -> float:
    file = io.BytesIO()
    soundfile.write(file, np.resize(to_int16(audio), to_samples(_FILE_S)), SAMPLE_RATE, format="WAV")
    file.seek(0)
    return _cpu_s(lambda: list(detect_file(detector, file)))


def measure(detector: Detector, seconds: float) -> dict[str, dict[str, float]]:
    """For each measure, turncue's milliseconds, the baseline's, and their ratio. Rounds alternate; medians are kept."""
    # The baseline is spared Pipecat's loudness meter, which our copy of it would make look slower than it is.
    audio, baseline, event_waits = call_like_audio(seconds), SileroSmartTurn(with_volume=False), []
    chunks, steps = audio.reshape(-1, _SMALL_CHUNK), audio.reshape(-1, STEP_SAMPLES)

    def baseline_stream() -> None:
        stream = baseline.stream()
        for chunk in chunks:
            stream.push(chunk)

    def one_stream() -> None:
        with detector.stream() as stream:
            for chunk in chunks:
                started = time.perf_counter()
                if stream.push(chunk):
                    event_waits.append(time.perf_counter() - started)

    def many_streams() -> None:
        """Each hears a different eighth of the audio."""
        streams, starts = [detector.stream() for _ in range(STREAMS)], np.arange(STREAMS) * len(steps) // STREAMS
        for step in range(len(steps) // 8):
            detector.push_many(streams, list(steps[(starts + step) % len(steps)]))

    works = (baseline_stream, one_stream, many_streams, lambda: baseline.smart_turn(audio))
    rounds = [[_cpu_s(work) for work in works] for _ in range(_ROUNDS)]
    baseline_s, one_s, many_s, smart_turn_s = map(median, zip(*rounds, strict=True))
    heard_s = len(audio) / SAMPLE_RATE
    event_p99_s = float(np.percentile(event_waits, 99))
    many_heard_s = STREAMS * (len(steps) // 8) * STEP_SAMPLES / SAMPLE_RATE
    pairs = {
        f"CPU per audio second, {STREAMS} streams": (many_s / many_heard_s, baseline_s / heard_s),
        "CPU per audio second, one stream in 20 ms chunks": (one_s / heard_s, baseline_s / heard_s),
        "CPU per audio second, an hour's file": (_file_cpu_s(detector, audio) / _FILE_S, baseline_s / heard_s),
        "Deciding chunk to event, p99, against one Smart Turn call": (event_p99_s, smart_turn_s),
    }
    return {
        name: {"turncue_ms": 1000 * ours, "baseline_ms": 1000 * theirs, "ratio": ours / theirs}
        for name, (ours, theirs) in pairs.items()
    }
