"""A streaming turn detector for voice agents."""

from turncue.core.errors import TurncueError
from turncue.streaming.detector import Detector
from turncue.streaming.events import Event, Frame
from turncue.streaming.stream import Stream

__all__ = ["Detector", "Event", "Frame", "Stream", "TurncueError"]
