"""Calls that every framework must get right. Each runs in real time, so a framework's own timers count."""

import asyncio
import io
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import soundfile
import soxr

from turncue.audio.pcm import to_int16

REPLY = "Here is a long answer."
GROUPS = [f"dictated-0/{part}" for part in range(3)]


@cache
def clip(name):
    """Its samples and its text. "dictated-0/1" is the second stretch of speech in "dictated-0"."""
    name, _, part = name.partition("/")
    cases = Path(__file__).parents[1] / "streaming/field_cases.parquet"
    (row,) = pq.read_table(cases, filters=[("id", "=", f"{name}-af_sarah")]).to_pylist()
    samples = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0]
    if part:
        span = row["speech"][int(part)]
        first, last = (round(16000 * seconds) for seconds in (max(0, span["start"] - 0.1), span["end"] + 0.02))
        return samples[first:last], row["text"].split(", ")[int(part)]
    return samples[: round(16000 * (row["speech"][-1]["end"] + 0.02))], row["text"]


@dataclass
class Call:
    """The caller's side. A framework's stand-in services read its settings, and note what the agent did."""

    rate: int = 16000
    url: str | None = None
    thinking_s: float = 0.1
    speaking_s: float = 1
    asked: list = field(default_factory=list)  # the user's words in each request to the LLM
    replies: list = field(default_factory=list)  # those in each request whose reply began to play
    stopped: int = 0
    is_speaking: bool = False
    spoke_at: float = 0  # when the caller last stopped
    microphone: asyncio.Queue = field(default_factory=asyncio.Queue)
    transcripts: asyncio.Queue = field(default_factory=asyncio.Queue)

    async def play(self, samples):
        noise = 0.0008 * np.random.default_rng(len(samples)).standard_normal(len(samples))
        audio, size = to_int16(soxr.resample(np.float32(samples + noise), 16000, self.rate)), self.rate // 50
        started = time.monotonic()
        for number, first in enumerate(range(0, len(audio), size)):
            self.microphone.put_nowait(audio[first : first + size].tobytes())
            await asyncio.sleep(started + 0.02 * (number + 1) - time.monotonic())

    async def say(self, name, transcript_after_s=0.15):
        """`name` is a clip's, or samples and their text."""
        samples, text = clip(name) if isinstance(name, str) else name
        await self.play(samples)
        self.spoke_at = time.monotonic()
        if transcript_after_s is not None:
            asyncio.get_running_loop().call_later(transcript_after_s, self.transcripts.put_nowait, text)
        return text

    async def wait(self, seconds):
        await self.play(np.zeros(round(16000 * seconds)))

    async def until(self, condition):
        for _ in range(200):
            if condition():
                return
            await self.wait(0.1)
        raise AssertionError(f"waited in vain: {self.asked}, {self.replies}")

    async def get_it_talking(self):
        self.speaking_s = 30
        await self.say("answer-0")
        await self.until(lambda: self.is_speaking)
        await self.wait(3.2)  # LiveKit lets nothing interrupt the first three seconds


def in_numerals():
    """The groups, as most recognisers would write them."""
    return [(clip(group)[0], text) for group, text in zip(GROUPS, ("415", "226", "9018"), strict=True)]


async def dictate(call, groups=GROUPS, **options):
    texts = []
    for group in groups:
        await call.wait(1.4 if texts else 0)  # and each begins with 0.1 s of quiet
        texts.append(await call.say(group, **options))
    return " ".join(texts)


async def a_pause_does_not_end_the_turn_and_its_end_does(call):
    text = await call.say("hesitant-0")
    assert call.asked == []
    await call.until(lambda: call.replies)
    await call.wait(1.5)
    assert call.asked == call.replies == [[text]]


def at(rate):
    async def a_short_answer_that_no_vad_heard_is_answered(call):
        call.rate = rate
        text = await call.say("answer-0")
        await call.until(lambda: call.replies)
        assert call.replies == [[text]]

    a_short_answer_that_no_vad_heard_is_answered.__name__ += f"_at_{rate}"
    return a_short_answer_that_no_vad_heard_is_answered


async def a_backchannel_and_its_transcript_neither_stop_the_agent_nor_get_a_reply(call):
    await call.get_it_talking()
    for name, transcript_after_s in (("feedback-1", 0.1), ("feedback-3", 1.2)):
        await call.say(name, transcript_after_s)
        await call.wait(2)
    assert (call.stopped, call.is_speaking, len(call.asked)) == (0, True, 1)
    text = await call.say("objection-0")
    assert call.stopped == 1
    await call.until(lambda: len(call.replies) == 2)
    assert call.replies[1] == ["Yes.", text]


async def a_late_transcript_gets_one_whole_reply(call):
    await call.say("finished-1", None)
    await call.wait(1.6)
    call.transcripts.put_nowait("Please close the garage door.")
    await call.until(lambda: call.replies)
    await call.wait(1.5)
    assert call.asked == call.replies == [["Please close the garage door."]]


async def a_transcript_that_never_comes_leaves_nothing_hanging(call):
    await call.say("answer-1", None)
    await call.wait(4)
    if call.asked:  # Pipecat asks them to say it again
        await call.until(lambda: call.replies and not call.is_speaking)
        await call.wait(0.5)
    text = await call.say("answer-0")
    await call.until(lambda: call.replies and call.replies[-1] == [text])


async def a_second_thought_drops_the_pending_reply_and_one_covers_both(call):
    call.thinking_s = 2.5
    first = await call.say("answer-2")
    await call.wait(1.3)
    assert call.asked == [[first]]
    second = await call.say("finished-3")
    await call.until(lambda: call.replies)
    await call.wait(1.5)
    assert [" ".join(words) for words in call.replies] == [f"{first} {second}"]


async def a_pending_reply_outlasts_a_sound_with_no_words(call):
    call.thinking_s = 2.5
    first = await call.say("answer-2")
    await call.wait(1.3)
    await call.say("answer-1", None)
    await call.until(lambda: call.replies)
    assert call.replies == [[first]]


async def a_turn_ends_though_the_microphone_is_muted(call):
    text = await call.say("answer-0")
    await call.wait(0.1)
    async with asyncio.timeout(15):
        while not call.replies:
            await asyncio.sleep(0.1)
    assert call.replies == [[text]]


def whispered(samples):
    """Each moment's spectral envelope, on noise in place of the voice's pitch."""
    width, hop, rng = 512, 128, np.random.default_rng(0)
    window, whisper = np.hanning(width), np.zeros(len(samples) + width)
    padded = np.pad(samples, (0, width))
    for first in range(0, len(samples), hop):
        cepstrum = np.fft.irfft(np.log(np.abs(np.fft.rfft(window * padded[first : first + width])) + 1e-9))
        cepstrum[30:-29] = 0  # the pitch lies here
        breath = np.exp(np.fft.rfft(cepstrum).real + 2j * np.pi * rng.random(width // 2 + 1))
        whisper[first : first + width] += window * np.fft.irfft(breath)
    whisper = np.diff(whisper)[: len(samples)]  # a whisper has little bass
    return 0.25 * whisper * samples.std() / whisper.std()


async def a_whispering_caller_is_answered(call):
    samples, text = clip("finished-1")
    await call.say((whispered(samples), text))
    await call.until(lambda: call.replies)
    await call.wait(1.5)
    assert call.replies == [[text]]


async def a_server_that_is_down_leaves_the_call_to_the_bundled_model(call):
    text = await call.say("finished-1")
    await call.until(lambda: call.replies)
    assert call.replies == [[text]]


SCENES = [
    a_pause_does_not_end_the_turn_and_its_end_does,
    *map(at, (8000, 24000, 48000)),
    a_backchannel_and_its_transcript_neither_stop_the_agent_nor_get_a_reply,
    a_late_transcript_gets_one_whole_reply,
    a_transcript_that_never_comes_leaves_nothing_hanging,
    a_second_thought_drops_the_pending_reply_and_one_covers_both,
    a_pending_reply_outlasts_a_sound_with_no_words,
    a_turn_ends_though_the_microphone_is_muted,
    a_whispering_caller_is_answered,
]
