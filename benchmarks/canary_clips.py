"""Real turns and sounds with the bundled model's frame probabilities, from which calls can be made without audio."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import soundfile

from turncue import Detector, Frame
from turncue.audio.effects import room_tone, with_silence_until
from turncue.audio.spans import levels_db
from turncue.core.clock import STEP_SAMPLES, Samples, Span, to_samples
from turncue.corpus.labelling.vad import speech_spans
from turncue.evaluation.traces import TRAILING_S
from turncue.streaming.events import FrameProbabilities

_LEAD_S, _LEVEL_DB = 0.48, -23
_LONGEST_SOUND_S, _SOUNDS_OF_A_KIND, _CLIPS_AT_ONCE = 2.0, 120, 32

Step = tuple[FrameProbabilities, FrameProbabilities]  # asked while the agent listens, and over the agent


class Clip(NamedTuple):
    spans: list[Span]
    hearings: list[list[Step]]  # two, half a step apart


class Clips(NamedTuple):
    calls: list[list[Clip]]  # GetGoing's, each with its own turns in their order
    talkers: list[list[Clip]]  # sentences and dictation by phone, which have many more pauses
    harmless: list[Clip]  # should not stop the agent


def load(data: Path, splits: Sequence[str], most_turns: int) -> Clips:
    """`most_turns` is for each corpus."""
    detector = Detector.load()

    def table(name: str) -> list[dict[str, Any]]:
        return pq.read_table(data / f"{name}.parquet", filters=[("split", "in", splits)]).to_pylist()

    def grouped(name: str, key: str) -> list[list[Clip]]:
        records = sorted(table(name), key=lambda record: (record[key], record.get("call_time", 0)))[:most_turns]
        groups = defaultdict(list)
        for record, clip in zip(records, _traced(detector, list(map(_samples, records)), True), strict=True):
            if clip.spans:
                groups[record[key]].append(clip)
        return list(groups.values())

    yeses = [record for record in table("speech/commands") if record["text"] == "yes"]
    kinds = (yeses, table("noise/coughs"), table("noise/household"))
    sounds = [_samples(one)[: to_samples(_LONGEST_SOUND_S)] for kind in kinds for one in kind[:_SOUNDS_OF_A_KIND]]
    return Clips(
        calls=grouped("speech/getgoing", "call"),
        talkers=grouped("speech/phone_sentences", "speaker") + grouped("speech/dictation", "speaker"),
        harmless=list(_traced(detector, sounds, False)),
    )


def _samples(record: dict[str, Any]) -> Samples:
    """All at one level, since a call is made of several people's clips."""
    samples = soundfile.read(io.BytesIO(record["audio"]["bytes"]), dtype="float32")[0]
    return np.clip(samples * np.float32(10 ** ((_LEVEL_DB - np.percentile(levels_db(samples), 90)) / 20)), -1, 1)


def _traced(detector: Detector, recordings: Sequence[Samples], are_speech: bool) -> Iterator[Clip]:
    rng, waiting = np.random.default_rng(0), iter(recordings)
    while batch := list(islice(waiting, _CLIPS_AT_ONCE)):
        batch = [np.concatenate([room_tone(rng, one, to_samples(_LEAD_S)), one]) for one in batch]
        spans = [speech_spans(one) if are_speech else [] for one in batch]
        ends = [own[-1][1] if own else _LEAD_S + _LONGEST_SOUND_S for own in spans]
        audio = [with_silence_until(rng, one, end + TRAILING_S) for one, end in zip(batch, ends, strict=True)]
        shifted = [np.roll(one, STEP_SAMPLES // 2) for one in audio]
        hearings = [_steps(detector, heard) for heard in (audio, shifted)]
        yield from (Clip(own, list(both)) for own, *both in zip(spans, *hearings, strict=True))


def _steps(detector: Detector, audio: Sequence[Samples]) -> list[list[Step]]:
    """The network's state does not depend on what it is asked, so a call may take either answer at any step."""
    answers = []
    for playback in (False, True):
        streams = [detector.stream(frames=True) for _ in audio]
        for stream in streams:
            stream.playback = playback
            stream.machine.follow(stream.machine.policy.model_copy(update={"interrupt": 2, "insist_s": np.inf}))
        outputs = detector.push_many(streams, audio)
        answers.append([[one.beliefs for one in output if isinstance(one, Frame)] for output in outputs])
        for stream in streams:
            stream.abandon()
    return [list(zip(*both, strict=True)) for both in zip(*answers, strict=True)]
