"""LiveKit calls about who has the floor: a busy agent, interruptions, and waiting for more."""

import asyncio
from types import SimpleNamespace
from unittest.mock import patch

import livekit_agent
import numpy as np
from livekit.agents import NOT_GIVEN, Agent, function_tool

from in_livekit import (
    Scenes,
    calls_tool,
    heard,
    listening_stt,
    running,
    said,
    scripted_llm,
    session_of,
    settled,
)
from scenes import clip, dictate
from turncue.audio.pcm import to_int16

SCENES = Scenes()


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


@SCENES.add
async def a_sneeze_and_okay_and_thanks_do_not_disturb_a_tool(call):
    async with running(call, agent := Busy(), llm=scripted_llm(call, calls_tool("look_up"))) as session:
        text = await call.say("finished-2")
        await call.until(lambda: agent.is_working)
        await make_sounds_that_ask_for_nothing(call)
        agent.may_finish.set()
        await call.until(lambda: said(session, "assistant"))
        assert (call.asked, said(session, "user")) == ([[text], [text]], [text])


@SCENES.add(that_can_pause=(True,), that_cannot=(False,))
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


@SCENES.add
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


@SCENES.add(where_it_paused=(True, 1), with_a_new_reply=(False, 2))
async def the_agent_goes_on_after_an_interruption_with_no_words(call, can_pause, replies):
    async with running(call, can_pause=can_pause) as session:
        await call.get_it_talking()
        await call.say("objection-0", None)
        await call.until(lambda: call.stopped and call.is_speaking)
        assert (call.stopped, len(call.replies), said(session, "user")) == (1, replies, ["Yes."])


@SCENES.add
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


@SCENES.add
async def typed_text_passes_after_a_backchannel(call):
    async with running(call) as session:
        await call.get_it_talking()
        await call.say("feedback-4")
        await call.wait(1)
        await session.interrupt()  # as the room does with a message
        session.generate_reply(user_input="12#")
        await settled(call, 2)
        assert call.replies[1:] == [["Yes.", "12#"]]


@SCENES.add
async def noise_does_not_bring_back_a_user_who_is_away(call):
    async with running(call, user_away_timeout=0.5) as session:
        await call.until(lambda: session.user_state == "away")
        for seed in range(3):
            await call.play(burst(seed))
            await call.wait(1)
        assert (session.user_state, call.asked) == ("away", [])


@SCENES.add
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


# Patience


@SCENES.add(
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


@SCENES.add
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
