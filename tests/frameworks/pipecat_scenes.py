"""Calls to a Pipecat bot with tools, keys and vendors' services. They judge only what a caller or an app would see,
so that benchmarks/pipecat_defaults.py can play them to Pipecat's own detectors too."""

import asyncio
import io
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from pipecat.audio.dtmf.types import KeypadEntry
from pipecat.frames import frames
from pipecat.observers.user_bot_latency_observer import UserBotLatencyObserver
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.turns.user_mute import AlwaysUserMuteStrategy

import in_pipecat
from in_pipecat import Scenes, given
from pipecat_services import RECOGNISERS, recognised_by, steady
from realtime_server import RealtimeServer
from scenes import GROUPS, Call, clip, dictate


def recordings(name, count, *filters):
    folder = Path(os.environ.get("TURNCUE_TEST_DATA", Path(__file__).parents[3] / "shared"), "data")
    if not folder.is_dir():
        pytest.skip(f"no real speech in {folder}; set TURNCUE_TEST_DATA")
    rows = pq.read_table(folder / f"{name}.parquet", filters=[("split", "=", "test"), *filters])[:count]
    return [(soundfile.read(io.BytesIO(row["audio"]["bytes"]))[0], row["text"]) for row in rows.to_pylist()]


def tones(seconds, *pitches):
    return sum(0.1 * np.sin(2 * np.pi * pitch * np.arange(round(16000 * seconds)) / 16000) for pitch in pitches)


async def is_answered_once(call, text):
    await call.until(lambda: call.replies)
    await call.wait(1.5)
    assert [" ".join(words) for words in call.replies] == [text], call.replies
    call.wait_s = call.bot.speaker.began_at[-1] - call.spoke_at


SCENES = Scenes()


# While the bot is busy


async def start_tool(call, seconds):
    call.bot.llm.tool_s = seconds
    text = await call.say("finished-0")
    await call.until(lambda: call.bot.llm.tool)
    return text


@SCENES.add()
async def a_sound_with_no_words_does_not_cancel_a_tool(call):
    text = await start_tool(call, 4)
    await call.say("command-1", None)  # worse than a sneeze, since it sounds just like "wait"
    await is_answered_once(call, text)
    assert call.bot.llm.tool == "done"


@SCENES.add()
async def real_coughs_do_not_cancel_a_tool(call):
    coughs = np.concatenate([samples[:32000] for samples, _ in recordings("noise/coughs", 4)])
    text = await start_tool(call, 8)
    await call.say((coughs, ""), None)
    await is_answered_once(call, text)
    assert call.bot.llm.tool == "done"


@SCENES.add()
async def okay_and_thanks_do_not_cancel_a_tool(call):
    text = await start_tool(call, 5)
    await call.say("answer-2")
    await call.wait(1)
    await call.say((clip("command-3")[0], "Thank you."))
    await is_answered_once(call, text)
    assert call.bot.llm.tool == "done"


@SCENES.add()
async def okay_does_not_disturb_a_pending_reply(call):
    call.thinking_s = 3
    text = await call.say("finished-0")
    await call.until(lambda: call.asked)
    await call.wait(0.8)
    await call.say("answer-2")
    await is_answered_once(call, text)


@SCENES.add()
async def a_request_cancels_a_tool(call):
    first = await start_tool(call, 20)
    second = await call.say("objection-1")
    await is_answered_once(call, f"{first} {second}")
    assert call.bot.llm.tool == "cancelled"


@SCENES.add()
async def a_user_who_goes_on_is_not_talked_over(call):
    call.thinking_s = 1.8  # so the reply is ready in the middle of what follows
    first = await call.say("finished-0")
    await call.wait(1.1)
    second = await call.say("objection-2")
    await is_answered_once(call, f"{first} {second}")


# While it speaks


async def press(call, keys):
    await call.bot.worker.queue_frames([frames.InputDTMFFrame(KeypadEntry(key)) for key in keys])


@SCENES.add()
async def keys_after_a_backchannel_pass(call):
    await call.get_it_talking()
    await call.say("feedback-4")
    await call.wait(1)
    await press(call, "12#")
    await call.until(lambda: call.replies[-1][-1].endswith("DTMF: 12#"))


@SCENES.add()
async def typed_text_after_a_backchannel_passes(call):
    await call.get_it_talking()
    await call.say("feedback-4")
    await call.wait(1.5)
    call.transcripts.put_nowait("Tuesday")
    await call.until(lambda: call.replies[-1][-1] == "Tuesday")


@SCENES.add()
async def the_bot_goes_on_after_a_sound_with_no_words(call):
    await call.get_it_talking()
    await call.say("command-0", None)
    await call.until(lambda: call.stopped)
    await call.until(lambda: len(call.replies) == 2)


@SCENES.add()
async def the_bot_goes_on_after_a_second_one_too(call):
    await the_bot_goes_on_after_a_sound_with_no_words(call)
    await call.wait(1)
    await call.say("command-0", None)
    await call.until(lambda: len(call.replies) == 3)


@SCENES.add()
async def the_app_hears_of_a_yes_before_the_question_ends(call):
    heard = []
    call.bot.user.add_event_handler("on_user_backchannel", lambda _, message: heard.append(message.content))
    call.bot.user.add_event_handler("on_user_turn_message_added", lambda _, message: heard.append(message.content))
    call.speaking_s = 3
    await call.say("finished-0")
    await call.until(lambda: call.is_speaking)
    await call.wait(1)
    await call.say("feedback-0")
    await call.until(lambda: heard[1:] == ["Yeah."])


@SCENES.add(given(params=lambda: {"user_mute_strategies": [AlwaysUserMuteStrategy()]}))
async def an_uninterruptible_message_is_played_whole(call):
    call.speaking_s = 6
    first = await call.say("finished-0")
    await call.until(lambda: call.is_speaking)
    await call.wait(0.5)
    await call.say("objection-0")
    await call.until(lambda: not call.is_speaking)
    await call.wait(0.5)
    second = await call.say("finished-1")
    await call.until(lambda: len(call.replies) == 2)
    assert (call.stopped, call.replies[1]) == (0, [first, second])


# Dictation


async def ask(call, question):
    call.bot.llm.reply = question
    await call.say("finished-0")
    await call.until(lambda: call.bot.context.messages and call.bot.context.messages[-1]["content"] == question)
    await call.wait(0.5)
    call.replies.clear()


@SCENES.add()
async def a_card_number_with_long_pauses_is_one_turn(call):
    await ask(call, "What's your card number?")
    text = await dictate(call, [*GROUPS, GROUPS[2]])
    await is_answered_once(call, f"{clip('finished-0')[1]} {text}")


@SCENES.add()
async def a_phone_number_with_long_pauses_is_one_turn(call):
    await ask(call, "What's your phone number?")
    text = await dictate(call)
    await is_answered_once(call, f"{clip('finished-0')[1]} {text}")


# Recognisers that wait for the VAD


async def every_word_is_transcribed(call):
    await is_answered_once(call, await call.say("finished-1", None))


for service in RECOGNISERS:
    SCENES.add(recognised_by(service), f"every_word_is_transcribed_by_{service.__name__}")(every_word_is_transcribed)


# A speech-to-speech model


@asynccontextmanager
async def realtime_model(call):
    call.server = RealtimeServer(call, ["finished-1", "objection-0", "objection-1", "objection-2"])
    async with call.server.running() as url:
        audio = events.AudioConfiguration(input=events.AudioInput(turn_detection=False))
        settings = OpenAIRealtimeLLMService.Settings(session_properties=events.SessionProperties(audio=audio))
        llm = OpenAIRealtimeLLMService(api_key="key", base_url=f"ws{url[4:]}/realtime", settings=settings)
        yield {"llm": steady(llm)}


async def be_greeted(call, speaking_s):
    call.speaking_s = speaking_s
    await call.bot.worker.queue_frame(frames.LLMRunFrame())
    await call.until(lambda: call.is_speaking)
    await call.wait(1)
    call.asked.clear()
    call.replies.clear()


@SCENES.add(realtime_model)
async def a_realtime_model_answers_once_though_its_transcript_is_late(call):
    await be_greeted(call, 1)
    await call.until(lambda: not call.is_speaking)
    call.speaking_s = 4
    text = await call.say("finished-1", None)
    await call.until(lambda: call.is_speaking and len(call.bot.speaker.began_at) == 2)
    call.wait_s = call.bot.speaker.began_at[1] - call.spoke_at
    await call.until(lambda: {"role": "user", "content": text} in call.bot.context.messages)
    await call.wait(1)
    assert (call.asked, call.stopped) == ([[text]], 0)


@SCENES.add(realtime_model)
async def a_realtime_model_hears_every_word_of_each_barge_in(call):
    await be_greeted(call, 10)
    texts = []
    for name in ("objection-0", "objection-1", "objection-2"):
        texts.append(await call.say(name, None))
        await call.until(lambda: len(call.asked) >= len(texts) and call.is_speaking)
        await call.wait(1)
    assert call.server.heard == texts, call.server.heard


@SCENES.add(realtime_model)
async def a_realtime_model_talks_on_through_a_backchannel(call):
    await be_greeted(call, 10)
    await call.say("feedback-1", None)
    await call.wait(2)
    assert (call.asked, call.stopped) == ([], 0)


@SCENES.add(realtime_model)
async def a_realtime_model_is_not_disturbed_by_okay_while_it_thinks(call):
    await be_greeted(call, 1)
    await call.until(lambda: not call.is_speaking)
    call.thinking_s = 3
    text = await call.say("finished-1", None)
    await call.until(lambda: call.asked)
    await call.wait(0.8)
    await call.say("feedback-4", None)
    await call.until(lambda: call.is_speaking)
    assert call.asked == [[text]]


# Metrics, lag and hard lines


@SCENES.add()
async def the_latency_observer_reports_the_true_wait(call):
    call.thinking_s, measured = 1, []
    call.bot.worker.add_observer(observer := UserBotLatencyObserver())
    observer.add_event_handler("on_latency_measured", lambda _, seconds: measured.append(seconds))
    await call.say("finished-0")
    await call.until(lambda: measured and call.replies)
    assert measured == [pytest.approx(call.bot.speaker.began_at[0] - call.spoke_at, abs=0.35)]


class Lagging(in_pipecat.Through):
    """Audio reaches what follows the recogniser half a second late."""

    async def push_frame(self, frame, direction):
        if isinstance(frame, frames.InputAudioRawFrame):
            self.late = [*getattr(self, "late", []), frame]
            if len(self.late) <= 25:
                return
            frame = self.late.pop(0)
        await super().push_frame(frame, direction)


@SCENES.add(given(stt=Lagging))
async def a_yes_whose_audio_lags_its_words_is_taken_once(call):
    text = await call.say("answer-0", 0)
    await is_answered_once(call, text)
    await call.wait(3)
    assert call.replies == [[text]]


@SCENES.add()
async def a_network_stall_does_not_split_a_turn(call):
    samples, text = clip("finished-0")
    await call.play(samples[:11200])
    await asyncio.sleep(1)
    late = Call()
    await late.play(samples[11200:])
    while not late.microphone.empty():
        call.microphone.put_nowait(late.microphone.get_nowait())
    call.spoke_at = time.monotonic()
    await call.wait(0.1)
    call.transcripts.put_nowait(text)
    await is_answered_once(call, text)


@SCENES.add()
async def a_quiet_caller_is_answered(call):
    samples, text = clip("finished-1")
    await is_answered_once(call, await call.say((0.05 * samples, text)))


@SCENES.add()
async def a_clipped_caller_is_answered(call):
    samples, text = clip("finished-1")
    await is_answered_once(call, await call.say((np.clip(20 * samples, -0.99, 0.99), text)))


@SCENES.add()
async def a_child_is_answered(call):
    (recording,) = recordings("speech/speechocean762", 1, ("age", "<", 9))
    await is_answered_once(call, await call.say(recording))


@SCENES.add()
async def a_caller_with_music_behind_is_answered(call):
    ((music, _),), (samples, text) = recordings("noise/music", 1), clip("finished-1")
    music = np.resize(0.15 * music * samples.std() / music.std(), 16000 * 8)
    await call.play(music[:16000])
    await call.say((samples + music[16000:][: len(samples)], text))
    await call.play(music[16000 + len(samples) :])
    assert call.replies == [[text]]


@SCENES.add()
async def ringback_beeps_and_key_tones_do_not_stop_the_bot(call):
    await call.get_it_talking()
    for sound in (tones(2, 440, 480), tones(0.4, 1000), tones(0.15, 697, 1209), tones(0.15, 941, 1477)):
        await call.play(sound)
        await call.wait(0.6)
    await call.wait(2)
    assert (call.stopped, len(call.replies)) == (0, 1)


@SCENES.add(given(params=lambda: {"user_idle_timeout": 3}))
async def noise_does_not_hide_that_the_user_is_away(call):
    idle, rng = [], np.random.default_rng(0)
    call.bot.user.add_event_handler("on_user_turn_idle", lambda _: idle.append(time.monotonic()))
    await call.say("finished-0")
    await call.until(lambda: call.replies)
    for _ in range(8):
        await call.play(0.2 * rng.standard_normal(8000) * np.exp(-np.arange(8000) / 2000))
        await call.wait(0.6)
    assert (bool(idle), len(call.replies)) == (True, 1)
