"""A LiveKit agent that asks for a phone number and looks up an order. turncue decides its turns.

Set LIVEKIT_URL, LIVEKIT_API_KEY and LIVEKIT_API_SECRET, then run `python examples/livekit_agent.py console`.
"""

import asyncio
import logging

from livekit.agents import Agent, AgentServer, JobContext, cli, function_tool

from turncue.integrations.livekit import SoundEvent, TurncueSession

log = logging.getLogger("shop")
server = AgentServer()

ORDERS = {"4152269018": "The order ships on Friday."}


class Shop(Agent):
    def __init__(self) -> None:
        super().__init__(instructions="You tell callers where their order is. Answer briefly.")

    async def on_enter(self) -> None:
        # turncue sees that this asks for digits, and waits through the pauses between their groups.
        self.session.say("Hello. What's your phone number?")

    @function_tool
    async def find_order(self, phone_number: str) -> str:
        """Finds the caller's latest order.

        Args:
            phone_number: Its ten digits, with nothing between them.
        """
        await asyncio.sleep(3)  # a slow database. A cough or an "okay" meanwhile disturbs nothing
        return ORDERS.get(phone_number, "There is no order under that number.")


def log_sound(sound: SoundEvent) -> None:
    log.info("%s (%.2f): %r", sound.verdict, sound.probability, sound.transcript)


@server.rtc_session()
async def answer(ctx: JobContext) -> None:
    session = TurncueSession(stt="deepgram/nova-3", llm="openai/gpt-4.1-mini", tts="cartesia/sonic-3")
    session.on("user_sound_judged", log_sound)
    await session.start(Shop(), room=ctx.room)


if __name__ == "__main__":
    cli.run_app(server)
