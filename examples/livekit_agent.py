"""A LiveKit agent whose turns turncue decides. Start it with `await session.start(agent, room=ctx.room)`."""

from typing import Any

from livekit.agents import AgentSession

from turncue.integrations.livekit import TurncueAgent, session_options


def session_and_agent(stt: Any, llm: Any, tts: Any, url: str | None = None) -> tuple[AgentSession, TurncueAgent]:
    session = AgentSession(stt=stt, llm=llm, tts=tts, **session_options())
    return session, TurncueAgent(instructions="Answer briefly.", source=url)
