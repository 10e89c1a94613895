"""What clients may send."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, StrictBool

from turncue.audio.pcm import Encoding
from turncue.clock import SAMPLE_RATE
from turncue.config import Config
from turncue.streaming.policy import Eagerness

MAX_STREAMS = 1000
MAX_UPLOAD_BYTES = 1024 * 2**20
UPLOADS_AT_ONCE = 2


class StreamOptions(Config):
    sample_rate: int = SAMPLE_RATE
    encoding: Encoding = "pcm16"
    eagerness: Eagerness = "medium"
    frames: bool = False
    offset: float = 0


class FileOptions(Config):
    eagerness: Eagerness = "medium"
    frames: bool = False
    playback: str = ""
    channel: NonNegativeInt | None = None


class Playback(Config):
    type: Literal["playback"]
    active: StrictBool


class Close(Config):
    type: Literal["close"]


Command = Annotated[Playback | Close, Field(discriminator="type")]
