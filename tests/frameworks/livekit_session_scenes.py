"""LiveKit calls in which the agent, the recogniser or the kind of model changes."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
from livekit.agents import Agent, AgentSession, function_tool, llm
from livekit.agents.beta.workflows import GetEmailTask
from livekit.plugins.openai.realtime import RealtimeModel

from in_livekit import (
    Microphone,
    Scenes,
    SegmentSTT,
    final,
    heard,
    listening_stt,
    running,
    said,
    scripted_llm,
    scripted_stt,
    settled,
)
from realtime_server import RealtimeServer
from scenes import REPLY, clip

SCENES = Scenes()
SENTENCE = "objection-1"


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


@SCENES.add(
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


@SCENES.add
async def words_that_were_final_before_a_hand_off_reach_the_next_agent(call):
    async with running(call) as session:
        asyncio.get_running_loop().call_later(1.4, call.transcripts.put_nowait, "I'd like to, um,")
        asyncio.get_running_loop().call_later(2, session.update_agent, Agent(instructions=""))
        await call.say("hesitant-0", None)
        call.transcripts.put_nowait("move my seat.")
        await settled(call)
        assert call.replies == [["I'd like to, um, move my seat."]]


@SCENES.add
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


@SCENES.add
async def an_agent_that_takes_turns_by_hand_is_left_to(call):
    async with running(call, Agent(instructions="", turn_handling={"turn_detection": "manual"})) as session:
        text = await call.say("finished-1")
        await call.wait(2)
        assert call.asked == []
        session.commit_user_turn(transcript_timeout=0.1)
        await call.until(lambda: call.replies)
        assert call.replies == [[text]]


@SCENES.add
async def an_agent_can_go_on_to_a_session_without_turncue(call):
    async with running(call, agent := Agent(instructions="")):
        await call.wait(0.2)
    options = {"vad": None, "turn_handling": {"turn_detection": None}}
    async with AgentSession(stt=scripted_stt(call), llm=scripted_llm(call), **options) as session:
        await session.start(agent)
        call.transcripts.put_nowait("Hello.")
        await call.until(lambda: call.asked)
        assert call.asked == [["Hello."]]


@SCENES.add
async def the_microphone_may_be_changed(call):
    async with running(call) as session:
        await call.wait(0.3)
        session.input.audio = Microphone(call)
        sounds = heard(session, "user_sound_judged")
        text = await call.say("finished-1")
        await settled(call)
        assert [(sound.verdict, sound.transcript) for sound in sounds] == [("turn_end", text)]


# Recognisers


@SCENES.add(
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


@SCENES.add
async def two_speakers_in_one_turn_keep_their_ids(call):
    async with running(call) as session:
        transcripts = heard(session, "user_input_transcribed")
        asyncio.get_running_loop().call_later(1.4, call.transcripts.put_nowait, final("I'd like to,", speaker_id="A"))
        await call.say("hesitant-0", None)
        call.transcripts.put_nowait(final("move my seat.", speaker_id="B"))
        await settled(call)
        assert [(t.speaker_id, t.transcript) for t in transcripts] == [("A", "I'd like to,"), ("B", "move my seat.")]
        assert call.replies == [["I'd like to, move my seat."]]


@SCENES.add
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


# Speech-to-speech models


@asynccontextmanager
async def realtime(call, *clips, agent=None, tool=None, **options):
    server = RealtimeServer(call, ["answer-0", *clips], tool)
    async with server.running() as url, aiohttp.ClientSession() as http:
        model = RealtimeModel(base_url=url, api_key="none", http_session=http, **options)
        async with running(call, agent, stt=None, tts=None, llm=model, transcript_timeout_s=60) as session:
            await call.until(lambda: server.session)
            yield session, server


@SCENES.add
async def a_realtime_model_gives_one_reply_to_every_word_with_no_wait_for_a_transcript(call):
    async with realtime(call, "hesitant-0") as (session, server):
        call.speaking_s = 3
        await call.say("hesitant-0", None)
        await call.until(lambda: said(session, "assistant"))
        assert server.session["audio"]["input"]["turn_detection"] is None
        assert call.asked == call.replies == [said(session, "user")] == [[clip("hesitant-0")[1]]]
        assert call.stopped == 0


@SCENES.add
async def a_realtime_model_hears_all_of_a_barge_in_and_no_backchannel(call):
    async with realtime(call, "feedback-3", "objection-2"):
        await call.get_it_talking()
        await call.say("feedback-3", None)
        await call.wait(2)
        assert (call.stopped, len(call.asked)) == (0, 1)
        text = await call.say("objection-2", None)
        await settled(call, 2)
        assert (call.stopped, call.replies) == (1, [["Yes."], ["Yes.", text]])


@SCENES.add
async def a_realtime_model_loses_no_word_in_a_hand_off(call):
    async with realtime(call, SENTENCE) as (session, _):
        asyncio.get_running_loop().call_later(1, session.update_agent, Agent(instructions=""))
        text = await call.say(SENTENCE, None)
        await settled(call)
        assert call.replies == [[text]]


@SCENES.add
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
