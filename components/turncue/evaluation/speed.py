"""The cost of turncue and of Silero with Smart Turn, side by side on the same audio."""

import io
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import soundfile

from turncue.audio.effects import at_level, coloured_noise
from turncue.audio.files import mono
from turncue.audio.pcm import to_int16
from turncue.core.clock import SAMPLE_RATE, STEP_SAMPLES, Samples, to_samples
from turncue.core.errors import TurncueError
from turncue.corpus.readers.ingest import decoded
from turncue.corpus.readers.recordings import audio_of
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.sample import sample_corpus
from turncue.corpus.schema import read_rows
from turncue.evaluation.baselines.silero_smart_turn import SileroSmartTurn
from turncue.streaming.detector import Detector
from turncue.streaming.recordings import detect_file

STREAMS = 64
_SMALL_CHUNK = 320
_ROUNDS = 3
_TALK_S, _HISS_S = 2.0, 31
_BABBLE_S, _TALKERS, _BABBLE_DB = 47, 6, -43
CALLERS_SHARE = 0.1  # of real calls to a voice agent, in which the caller has the floor

Measures = dict[str, dict[str, float]]


def call_like_audio(seconds: float, speech_share: float = 0.5) -> Samples:
    """Speech over a little noise. At half, it has the 15 pauses a minute of one side of Switchboard's calls.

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
            parts += [*talk, np.zeros(round(sum(map(len, talk)) * (1 / speech_share - 1)), np.float32)]
            talk, slots = [], slots + 1
    size = to_samples(seconds) // STEP_SAMPLES * STEP_SAMPLES
    hiss = at_level(coloured_noise(np.random.default_rng(0), to_samples(_HISS_S), 1), -60)
    return np.resize(np.concatenate(parts), size) + np.resize(hiss, size)


def with_babble(audio: Samples) -> Samples:
    """Other people talk behind it without a break, which never lets the network sleep."""
    talk = call_like_audio(_BABBLE_S, speech_share=1)
    crowd = np.sum([np.roll(talk, talker * len(talk) // _TALKERS) for talker in range(_TALKERS)], axis=0)
    return audio + np.resize(at_level(crowd, _BABBLE_DB), len(audio))


def _recorded_calls(paths: Sequence[Path], user_channel: int | None) -> Iterator[Samples]:
    for batch in find_batches(paths):
        for record in batch.records():
            if isinstance(recording := decoded(audio_of(record, batch.folder), record.origin), str):
                raise TurncueError(recording)
            if recording.has_two_sides and user_channel is None:
                raise TurncueError(f"{record.origin}: is a two-channel call; give the user's side with --user-channel")
            samples = mono(recording.channels, user_channel if len(recording.channels) == 2 else None)
            yield samples[: len(samples) // STEP_SAMPLES * STEP_SAMPLES]


def first_calls(paths: Sequence[Path], seconds: float, user_channel: int | None) -> list[Samples]:
    """Whole calls, until they last `seconds`."""
    calls, missing = [], to_samples(seconds)
    for call in _recorded_calls(paths, user_channel):
        calls.append(call)
        if (missing := missing - len(call)) <= 0:
            break
    if sum(map(len, calls)) < SAMPLE_RATE:
        raise TurncueError("the calls last less than a second")
    return calls


def measure(detector: Detector, seconds: float, calls: Sequence[Samples] = ()) -> Measures:
    """For each measure, turncue's milliseconds, the baseline's, and their ratio. `calls` replace the built-in one."""
    # The baseline is spared Pipecat's loudness meter, which our copy of it would make look slower than it is.
    baseline, dense = SileroSmartTurn(with_volume=False), call_like_audio(seconds)
    calls = calls or [call_like_audio(seconds, CALLERS_SHARE)]
    kinds = {
        "Whole calls": calls,
        "Dense speech": [dense],
        "Dense speech in babble": [with_babble(dense)],
        "Whole calls in babble": list(map(with_babble, calls)),
    }
    pairs, event_waits = {}, list[float]()
    for kind, audio in kinds.items():
        theirs, *ours = _cpu_per_audio_second(detector, baseline, audio, event_waits)
        for way, cost in zip(("one stream in 20 ms chunks", f"{STREAMS} streams", "a file"), ours, strict=True):
            pairs[f"{kind}: CPU per audio second, {way}"] = (cost, theirs)
    pairs["Deciding chunk to event, p99, against one Smart Turn call"] = (
        float(np.percentile(event_waits, 99)),
        median(_cpu_s(lambda: baseline.smart_turn(dense)) for _ in range(_ROUNDS)),
    )
    return {
        name: {"turncue_ms": 1000 * ours, "baseline_ms": 1000 * theirs, "ratio": ours / theirs}
        for name, (ours, theirs) in pairs.items()
    }


def _cpu_per_audio_second(
    detector: Detector, baseline: SileroSmartTurn, calls: Sequence[Samples], event_waits: list[float]
) -> list[float]:
    """Of the baseline, one stream, many and a file. Rounds alternate, and medians are kept."""
    joined, file = np.concatenate(calls), io.BytesIO()
    steps = joined.reshape(-1, STEP_SAMPLES)
    soundfile.write(file, to_int16(joined), SAMPLE_RATE, format="WAV")

    def baseline_stream() -> None:
        for call in calls:
            stream = baseline.stream()
            for chunk in call.reshape(-1, _SMALL_CHUNK):
                stream.push(chunk)

    def one_stream() -> None:
        for call in calls:
            with detector.stream() as stream:
                for chunk in call.reshape(-1, _SMALL_CHUNK):
                    started = time.perf_counter()
                    if stream.push(chunk):
                        event_waits.append(time.perf_counter() - started)

    def many_streams() -> None:
        """Each hears a different eighth of the audio."""
        streams, starts = [detector.stream() for _ in range(STREAMS)], np.arange(STREAMS) * len(steps) // STREAMS
        for step in range(len(steps) // 8):
            detector.push_many(streams, list(steps[(starts + step) % len(steps)]))

    def whole_file() -> None:
        list(detect_file(detector, io.BytesIO(file.getvalue())))

    rounds = [list(map(_cpu_s, (baseline_stream, one_stream, many_streams, whole_file))) for _ in range(_ROUNDS)]
    heard_s = np.array([len(steps), len(steps), STREAMS * (len(steps) // 8), len(steps)]) * STEP_SAMPLES / SAMPLE_RATE
    return (np.median(rounds, axis=0) / heard_s).tolist()


def _cpu_s(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started
