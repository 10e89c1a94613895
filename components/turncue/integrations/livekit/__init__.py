"""LiveKit Agents."""

from turncue.integrations.livekit.reports import OverlapEvent, SoundEvent
from turncue.integrations.livekit.session import TurncueSession

__all__ = ["OverlapEvent", "SoundEvent", "TurncueSession"]
