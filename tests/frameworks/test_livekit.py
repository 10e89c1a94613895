"""What only LiveKit has. The calls run side by side, in real time."""

import asyncio
import json
import logging
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import patch

import aiohttp
import livekit_agent
import numpy as np
import pytest
import soxr
from livekit.agents import NOT_GIVEN, Agent, AgentSession, function_tool, llm, telemetry
from livekit.agents.beta.workflows import GetEmailTask
from livekit.plugins.openai.realtime import RealtimeModel
from openai.types.realtime.realtime_audio_input_turn_detection import ServerVad
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import NoOpTracerProvider

from in_livekit import Microphone, SegmentSTT, final, listening_stt, running, scripted_llm, scripted_stt, session_of
from realtime_server import RealtimeServer
from scenes import REPLY, Call, check, clip, dictate
from turncue import TurncueError
from turncue.audio.pcm import to_int16
from turncue.integrations.livekit import TurncueSession
from turncue.streaming.aio.local import LocalSession
from turncue.streaming.detector import bundled_detector

SCENES = {}
SPANS = InMemorySpanExporter()
SENTENCE = "objection-1"


def scene(function=None, **variants):
    """A variant is a name, and the scene's arguments after the call."""
    if function is None:
        return lambda function: scene(function, **variants)
    for name, arguments in (variants or {"": ()}).items():
        SCENES[f"{function.__name__} {name}".strip()] = (function, arguments)
    return function


def heard(session, name):
    events = []
    session.on(name, lambda event: events.append(event))
    return events


def said(session, role):
    return [message.text_content for message in session.history.messages() if message.role == role]


def calls_tool(name, **arguments):
    """In its first reply."""
    return lambda chat: REPLY if any(item.type == "function_call" for item in chat.items) else (name, arguments)


async def settled(call, replies=1):
    await call.until(lambda: len(call.replies) >= replies)
    await call.wait(1.5)


# Hand-offs and tasks


class OwnSTTNode(Agent):
    async def stt_node(self, audio, model_settings):
        async for event in Agent.default.stt_node(self, audio, model_settings):
            yield event


class SlowToLeave(Agent):
    async def on_exit(self):
        await asyncio.sleep(4)


class SlowTools(llm.Toolset):
    async def setup(self):
        await asyncio.sleep(0.4)
        return self

    async def aclose(self):
        await asyncio.sleep(0.4)


def slow_to_close(**options):
    return Agent(**options, tools=[SlowTools(id="slow")])


@scene(
    plain=(Agent, dict),
    with_its_own_stt_node=(OwnSTTNode, dict),
    to_another_recogniser=(Agent, lambda: {"stt": listening_stt(SENTENCE)}),
    to_an_agent_that_is_slow_to_start=(Agent, lambda: {"tools": [SlowTools(id="slow")]}),
    from_an_agent_that_is_slow_to_close=(slow_to_close, dict),
    that_outlasts_the_turn=(SlowToLeave, dict),
)
async def no_word_is_lost_in_a_hand_off(call, first_class, options):
    async with running(call, first_class(instructions=""), stt=listening_stt(SENTENCE)) as session:
        second = Agent(instructions="", **options())
        asyncio.get_running_loop().call_later(1, session.update_agent, second)
        text = await call.say(SENTENCE, None)
        await settled(call)
        assert call.replies == [[text]]
        assert session.current_agent is second


@scene
async def words_that_were_final_before_a_hand_off_reach_the_next_agent(call):
    async with running(call) as session:
        asyncio.get_running_loop().call_later(1.4, call.transcripts.put_nowait, "I'd like to, um,")
        asyncio.get_running_loop().call_later(2, session.update_agent, Agent(instructions=""))
        await call.say("hesitant-0", None)
        call.transcripts.put_nowait("move my seat.")
        await settled(call)
        assert call.replies == [["I'd like to, um, move my seat."]]


@scene
async def livekits_own_task_hears_a_whole_email_address(call):
    class Desk(Agent):
        email = None

        @function_tool
        async def take_email(self):
            self.email = (await GetEmailTask(require_confirmation=False)).email_address

    def think(chat):
        match [message.text_content for message in chat.messages() if message.role == "user"][-1:]:
            case _ if desk.email:
                return REPLY
            case [text] if session.current_agent is not desk and "robin" in text:
                return "update_email_address", {"email": "robin.hale@post.net"}
        return ("take_email", {}) if session.current_agent is desk else "What is your email address?"

    async with running(call, desk := Desk(instructions=""), llm=scripted_llm(call, think)) as session:
        first = await call.say("finished-0")
        await call.until(lambda: said(session, "assistant"))
        assert isinstance(session.current_agent, GetEmailTask)
        address = await call.say("dictated-3")
        await call.until(lambda: desk.email and session.current_agent is desk)
        await call.wait(1.5)
        last = await call.say("finished-3")
        await call.until(lambda: last in said(session, "user"))
        assert said(session, "user") == [first, address, last]


@scene
async def an_agent_that_takes_turns_by_hand_is_left_to(call):
    async with running(call, Agent(instructions="", turn_handling={"turn_detection": "manual"})) as session:
        text = await call.say("finished-1")
        await call.wait(2)
        assert call.asked == []
        session.commit_user_turn(transcript_timeout=0.1)
        await call.until(lambda: call.replies)
        assert call.replies == [[text]]


@scene
async def an_agent_can_go_on_to_a_session_without_turncue(call):
    async with running(call, agent := Agent(instructions="")):
        await call.wait(0.2)
    options = {"vad": None, "turn_handling": {"turn_detection": None}}
    async with AgentSession(stt=scripted_stt(call), llm=scripted_llm(call), **options) as session:
        await session.start(agent)
        call.transcripts.put_nowait("Hello.")
        await call.until(lambda: call.asked)
        assert call.asked == [["Hello."]]


@scene
async def the_microphone_may_be_changed(call):
    async with running(call) as session:
        await call.wait(0.3)
        session.input.audio = Microphone(call)
        sounds = heard(session, "user_sound_judged")
        text = await call.say("finished-1")
        await settled(call)
        assert [(sound.verdict, sound.transcript) for sound in sounds] == [("turn_end", text)]


# Recognisers


@scene(
    that_does_not_stream=(SegmentSTT,),
    that_must_be_flushed=(lambda *clips: listening_stt(*clips, manual_flush=True),),
)
async def no_other_vad_is_needed_by_a_recogniser(call, recogniser):
    async with running(call, stt=recogniser("finished-1", "answer-0"), transcript_timeout_s=60) as session:
        first = await call.say("finished-1", None)
        await call.until(lambda: said(session, "assistant"))
        second = await call.say("answer-0", None)
        await settled(call, 2)
        assert call.replies == [[first], [first, second]]


@scene
async def two_speakers_in_one_turn_keep_their_ids(call):
    async with running(call) as session:
        transcripts = heard(session, "user_input_transcribed")
        asyncio.get_running_loop().call_later(1.4, call.transcripts.put_nowait, final("I'd like to,", speaker_id="A"))
        await call.say("hesitant-0", None)
        call.transcripts.put_nowait(final("move my seat.", speaker_id="B"))
        await settled(call)
        assert [(t.speaker_id, t.transcript) for t in transcripts] == [("A", "I'd like to,"), ("B", "move my seat.")]
        assert call.replies == [["I'd like to, move my seat."]]


@scene
async def the_limit_on_a_users_turn_fires_within_the_turn(call):
    exceeded = []

    class Strict(Agent):
        async def on_user_turn_exceeded(self, event):
            exceeded.append((event.accumulated_word_count, self.session.user_state))

    async with running(call, Strict(instructions=""), turn_handling={"user_turn_limit": {"max_words": 3}}):
        asyncio.get_running_loop().call_later(1.4, call.transcripts.put_nowait, "I'd like to, um,")
        await call.say("hesitant-0", None)
        await call.until(lambda: exceeded)
        assert exceeded == [(4, "speaking")]


# While the agent is busy


def burst(seed):
    return 0.2 * np.random.default_rng(seed).standard_normal(4000) * np.geomspace(1, 0.01, 4000)


class Busy(Agent):
    def __init__(self):
        super().__init__(instructions="")
        self.is_working, self.may_finish = False, asyncio.Event()

    @function_tool
    async def look_up(self):
        self.is_working = True
        await self.may_finish.wait()
        return "Friday"


async def make_sounds_that_ask_for_nothing(call):
    await call.play(burst(0))
    await call.wait(1.5)
    # The detector takes "Stop" for an interruption, as it might a sneeze.
    for name, text in (("command-0", ""), ("command-0", "Achoo!"), ("answer-2", "Okay."), ("answer-4", "Thanks.")):
        await call.say(name, None)
        call.transcripts.put_nowait(text)
        await call.wait(1.5)


@scene
async def a_sneeze_and_okay_and_thanks_do_not_disturb_a_tool(call):
    async with running(call, agent := Busy(), llm=scripted_llm(call, calls_tool("look_up"))) as session:
        text = await call.say("finished-2")
        await call.until(lambda: agent.is_working)
        await make_sounds_that_ask_for_nothing(call)
        agent.may_finish.set()
        await call.until(lambda: said(session, "assistant"))
        assert (call.asked, said(session, "user")) == ([[text], [text]], [text])


@scene(that_can_pause=(True,), that_cannot=(False,))
async def nor_a_pending_reply_on_an_output(call, can_pause):
    class Slow(Agent):
        async def llm_node(self, *arguments):
            await may_reply.wait()
            return Agent.default.llm_node(self, *arguments)

    may_reply = asyncio.Event()
    async with running(call, Slow(instructions=""), can_pause=can_pause) as session:
        replies = heard(session, "speech_created")
        text = await call.say("finished-2")
        await call.until(lambda: session.agent_state == "thinking")
        await make_sounds_that_ask_for_nothing(call)
        may_reply.set()
        await call.until(lambda: said(session, "assistant"))
        assert (len(replies), call.replies, said(session, "user")) == (1, [[text]], [text])


@scene
async def a_request_is_heard_while_a_tool_runs(call):
    async with running(call, agent := Busy(), llm=scripted_llm(call, calls_tool("look_up"))) as session:
        first = await call.say("finished-2")
        await call.until(lambda: agent.is_working)
        sounds = heard(session, "user_sound_judged")
        second = await call.say("finished-0")
        await call.until(lambda: sounds)
        await call.wait(0.3)
        agent.may_finish.set()
        await settled(call)
        assert call.replies == [[first, second]]


# Interruptions


@scene(where_it_paused=(True, 1), with_a_new_reply=(False, 2))
async def the_agent_goes_on_after_an_interruption_with_no_words(call, can_pause, replies):
    async with running(call, can_pause=can_pause) as session:
        await call.get_it_talking()
        await call.say("objection-0", None)
        await call.until(lambda: call.stopped and call.is_speaking)
        assert (call.stopped, len(call.replies), said(session, "user")) == (1, replies, ["Yes."])


@scene
async def an_uninterruptible_message_is_neither_stopped_nor_answered(call):
    clips = ("objection-0", "finished-1")
    async with running(call, stt=listening_stt(*clips), aec_warmup_duration=None) as session:
        call.speaking_s = 5
        message = session.say("This call is recorded.", allow_interruptions=False)
        await call.until(lambda: call.is_speaking)
        await call.say("objection-0", None)
        await call.until(message.done)
        text = await call.say("finished-1", None)
        await call.until(lambda: call.replies)
        assert (call.stopped, call.replies) == (0, [[text]])


@scene
async def typed_text_passes_after_a_backchannel(call):
    async with running(call) as session:
        await call.get_it_talking()
        await call.say("feedback-4")
        await call.wait(1)
        await session.interrupt()  # as the room does with a message
        session.generate_reply(user_input="12#")
        await settled(call, 2)
        assert call.replies[1:] == [["Yes.", "12#"]]


@scene
async def noise_does_not_bring_back_a_user_who_is_away(call):
    async with running(call, user_away_timeout=0.5) as session:
        await call.until(lambda: session.user_state == "away")
        for seed in range(3):
            await call.play(burst(seed))
            await call.wait(1)
        assert (session.user_state, call.asked) == ("away", [])


@scene
async def a_stall_in_the_network_does_not_split_a_turn(call):
    async with running(call):
        samples, text = clip("finished-1")
        await call.play(samples[:12800])
        await asyncio.sleep(0.4)
        call.microphone.put_nowait(to_int16(samples[12800:19200]).tobytes())
        await call.play(samples[19200:])
        call.transcripts.put_nowait(text)
        await settled(call)
        assert call.asked == call.replies == [[text]]


# What the app is told


def from_across_the_room(name):
    samples = clip(name)[0]
    room = np.random.default_rng(0).standard_normal(8000) * np.geomspace(1, 0.001, 8000)
    far = soxr.resample(soxr.resample(np.convolve(samples, room), 16000, 6000), 6000, 16000)
    return 0.1 * far * samples.std() / far.std()


@scene
async def the_app_hears_of_a_yes_that_ended_before_the_question_did(call):
    async with running(call, aec_warmup_duration=None) as session:
        sounds, call.speaking_s = heard(session, "user_sound_judged"), 3
        question = session.say("Shall I book it for Friday at nine?")
        await call.until(lambda: call.is_speaking)
        await call.wait(1.3)
        await call.say("answer-0")
        await call.until(lambda: question.done() and sounds)
        assert [sound.transcript for sound in sounds] == ["Yes."]


@scene
async def the_app_hears_of_a_rejection(call):
    async with running(call) as session:
        sounds = heard(session, "user_sound_judged")
        await call.get_it_talking()
        await call.play(from_across_the_room("sentences-0"))
        call.transcripts.put_nowait("The boiler stopped.")
        await call.until(lambda: len(sounds) > 1)
        assert (sounds[1].verdict, sounds[1].reason) == ("turn_rejected", "not_addressed")
        assert (call.stopped, said(session, "user")) == (0, ["Yes."])


@scene
async def livekit_measures_the_true_wait(call):
    async with running(call) as session:
        metrics = heard(session, "metrics_collected")
        await call.wait(1)
        text = await call.say("finished-1", None)
        ended_at = time.time()
        await call.wait(1.5)
        call.transcripts.put_nowait(text)
        waited_s = time.time() - ended_at
        await settled(call)
        (ours,) = [event.metrics for event in metrics if event.metrics.type == "eou_metrics"]
        question, answer = session.history.messages()
        assert question.metrics["stopped_speaking_at"] == pytest.approx(ended_at, abs=0.5)
        assert ours.transcription_delay == pytest.approx(waited_s, abs=0.5)
        assert ours.transcription_delay <= ours.end_of_utterance_delay <= answer.metrics["e2e_latency"]


@scene
async def backchannels_and_interruptions_reach_events_metrics_and_traces(call):
    async with running(call) as session:
        sounds, overlaps = heard(session, "user_sound_judged"), heard(session, "overlapping_speech")
        metrics = heard(session, "metrics_collected")
        await call.get_it_talking()
        await call.say("feedback-2", None)
        call.transcripts.put_nowait("Uh-huh, yep.")
        await call.until(lambda: overlaps)
        objection = await call.say("objection-0")
        await call.until(lambda: len(call.replies) == 2)
    verdicts = [(sound.verdict, sound.transcript) for sound in sounds]
    assert verdicts == [("turn_end", "Yes."), ("backchannel", "Uh-huh, yep."), ("turn_end", objection)]
    assert [(event.is_interruption, event.transcript) for event in overlaps] == [(False, "Uh-huh, yep."), (True, "")]
    assert json.dumps([event.model_dump() for event in sounds + overlaps])  # as the session's report does
    counts = [event.metrics for event in metrics if event.metrics.type == "interruption_metrics"]
    assert [(count.num_backchannels, count.num_interruptions) for count in counts] == [(1, 0), (1, 1)]
    spans = SPANS.get_finished_spans()
    (span,) = [span for span in spans if span.attributes.get("lk.pii.user_transcript") == "Uh-huh, yep."]
    assert (span.name, span.attributes["turncue.probability"]) == ("turncue_backchannel", sounds[1].probability)
    assert [other.name for other in spans if other.context.span_id == span.parent.span_id] == ["agent_session"]


# Patience


@scene(
    by_itself=({}, {}, 1),
    unless_the_app_expects_something_else=({}, {"expect": None}, 2),
    unless_that_is_switched_off=({"auto_expect": False}, {}, 2),
    or_when_the_app_asks=({"auto_expect": False}, {"expect": "digits"}, 1),
    or_sets_a_longer_wait=({"auto_expect": False}, {"min_silence_s": 2}, 1),
)
async def the_session_waits_for_more_digits(call, options, changes, turns):
    """The first part sounds finished."""
    async with running(call, **options) as session:
        call.thinking_s = 30
        sounds = heard(session, "user_sound_judged")
        session.update(**changes)
        session.say("What's your card number?")
        await call.until(lambda: said(session, "assistant"))
        await call.say("finished-1")
        await call.wait(1.2)
        await call.say("finished-0")
        await call.until(lambda: any("booking" in sound.transcript for sound in sounds))
        assert [sound.verdict for sound in sounds] == ["turn_end"] * turns


@scene
async def the_example_takes_a_dictated_number_and_speaks_its_tools_result(call):
    def think(chat):
        if chat.items[-1].type == "function_call_output":
            return chat.items[-1].output
        is_whole = chat.items[-1].text_content == clip("dictated-0")[1].replace(",", "")
        return ("find_order", {"phone_number": "4152269018"}) if is_whole else "Go on."

    async with session_of(call, llm=scripted_llm(call, think)) as session:
        with patch.object(livekit_agent, "TurncueSession", lambda stt, llm, tts: session):
            await livekit_agent.answer(SimpleNamespace(room=NOT_GIVEN))
        tools = heard(session, "tool_execution_updated")
        await call.until(lambda: said(session, "assistant"))
        number = await dictate(call)
        await call.until(lambda: tools)
        await call.say("feedback-4")
        await call.until(lambda: len(said(session, "assistant")) == 2)
        assert said(session, "user") == [number]
        assert said(session, "assistant")[1] == "The order ships on Friday."


# Speech-to-speech models


@asynccontextmanager
async def realtime(call, *clips, agent=None, tool=None, **options):
    server = RealtimeServer(call, ["answer-0", *clips], tool)
    async with server.running() as url, aiohttp.ClientSession() as http:
        model = RealtimeModel(base_url=url, api_key="none", http_session=http, **options)
        async with running(call, agent, stt=None, tts=None, llm=model, transcript_timeout_s=60) as session:
            await call.until(lambda: server.session)
            yield session, server


@scene
async def a_realtime_model_gives_one_reply_to_every_word_with_no_wait_for_a_transcript(call):
    async with realtime(call, "hesitant-0") as (session, server):
        call.speaking_s = 3
        await call.say("hesitant-0", None)
        await call.until(lambda: said(session, "assistant"))
        assert server.session["audio"]["input"]["turn_detection"] is None
        assert call.asked == call.replies == [said(session, "user")] == [[clip("hesitant-0")[1]]]
        assert call.stopped == 0


@scene
async def a_realtime_model_hears_all_of_a_barge_in_and_no_backchannel(call):
    async with realtime(call, "feedback-3", "objection-2"):
        await call.get_it_talking()
        await call.say("feedback-3", None)
        await call.wait(2)
        assert (call.stopped, len(call.asked)) == (0, 1)
        text = await call.say("objection-2", None)
        await settled(call, 2)
        assert (call.stopped, call.replies) == (1, [["Yes."], ["Yes.", text]])


@scene
async def a_realtime_model_loses_no_word_in_a_hand_off(call):
    async with realtime(call, SENTENCE) as (session, _):
        asyncio.get_running_loop().call_later(1, session.update_agent, Agent(instructions=""))
        text = await call.say(SENTENCE, None)
        await settled(call)
        assert call.replies == [[text]]


@scene
async def a_realtime_models_tool_is_not_disturbed_by_an_okay(call):
    begun = []

    @function_tool
    async def look_up():
        begun.append(True)
        await asyncio.sleep(4)
        return "Friday"

    agent = Agent(instructions="", tools=[look_up])
    async with realtime(call, "feedback-4", agent=agent, tool="look_up") as (_, server):
        await call.say("answer-0", None)
        await call.until(lambda: begun)
        await call.say("feedback-4", None)
        await settled(call)
        assert (server.tool_results, call.replies) == (["Friday"], [["Yes."]])


async def play(number, function, arguments):
    await asyncio.sleep(0.2 * number)  # so that they do not all start their sessions at once
    async with asyncio.timeout(120):
        await function(Call(), *arguments)


@pytest.fixture(scope="module")
def outcomes(request):
    async def play_all():
        calls = (play(number, *SCENES[name]) for number, name in enumerate(names))
        return await asyncio.gather(*calls, return_exceptions=True)

    names = [item.callspec.params["name"] for item in request.session.items if item.function is test_in_livekit]
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(SPANS))
    telemetry.set_tracer_provider(provider)
    bundled_detector()
    yield dict(zip(names, asyncio.run(play_all()), strict=True))
    telemetry.set_tracer_provider(NoOpTracerProvider())


@pytest.mark.parametrize("name", SCENES)
def test_in_livekit(outcomes, name):
    check(outcomes[name], lambda: play(0, *SCENES[name]))


def test_a_yes_is_taken_once_when_the_detector_lags_the_recogniser(monkeypatch):
    async def answer():
        async with running(call, transcript_timeout_s=60) as session:
            await call.wait(0.5)
            await call.say("answer-0", 0)
            await settled(call)
            return said(session, "user")

    call, run = Call(), LocalSession.run
    monkeypatch.setattr(LocalSession, "run", lambda *arguments: time.sleep(0.5) or run(*arguments))
    assert asyncio.run(answer()) == ["Yes."]
    assert call.asked == call.replies == [["Yes."]]


def test_a_realtime_model_that_keeps_its_own_turn_detection_is_warned_of(caplog):
    async def start():
        async with realtime(Call(), turn_detection=ServerVad(type="server_vad")):
            pass

    with caplog.at_level(logging.WARNING, "turncue"):
        asyncio.run(start())
    assert "the realtime model decides the turns itself" in caplog.text


def test_the_apps_turn_handling_is_kept():
    async def options():
        return TurncueSession(turn_handling={"interruption": {"min_words": 2}}).options

    interruption = asyncio.run(options()).interruption
    assert (interruption["min_words"], interruption["mode"]) == (2, "vad")


@pytest.mark.parametrize(
    "options",
    [
        {"vad": None},
        {"allow_interruptions": False},
        {"turn_handling": {"turn_detection": "stt"}},
        {"turn_handling": {"interruption": {"mode": "adaptive"}}},
    ],
)
def test_options_that_would_be_ignored_are_refused(options):
    with pytest.raises(TurncueError, match=r"leave out|set it there"):
        TurncueSession(**options)
