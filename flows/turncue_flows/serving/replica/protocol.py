"""What clients may send, and how much of it."""

import re
from typing import Annotated, Any, Literal, cast

from pydantic import (
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from turncue.audio.pcm import Encoding
from turncue.bundle.policy import Eagerness, Expect
from turncue.core.clock import SAMPLE_RATE
from turncue.core.config import Config
from turncue.core.errors import describe
from turncue.core.ids import checked_id
from turncue.streaming.controls import Changes, Settings

MAX_MESSAGE_BYTES = 10 * 2**20
MAX_COMMAND_CHARACTERS = 1000
MAX_BACKLOG_BYTES = 32 * 2**20  # 17 minutes at 16 kHz
MESSAGES_PER_S, MESSAGE_BURST = 500, 50_000
MAX_UNREAD = 10_000
RETRY_AFTER_S = 5
MADE_UP_ID = "auto-"  # how the id of a call begins whose client gave none
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_AFTER_S)}}

# WebSocket close codes
DONE, CLIENT_FAULT, SERVER_FAULT, RESTARTING, TRY_LATER = 1000, 1008, 1011, 1012, 1013


class AudioOptions(Config):
    sample_rate: int = SAMPLE_RATE
    encoding: Encoding = "pcm16"


class _Changeable(Config):
    """A stream's `Settings`, which also check their values."""

    eagerness: Eagerness = "medium"
    expect: Expect | None = None
    min_silence_s: float | None = None
    timeout_s: float | None = None
    keep_expect: bool = False

    def changes(self) -> Changes:
        return cast(Changes, self.model_dump(include=set(Settings._fields), exclude_unset=True))


class StreamOptions(AudioOptions, _Changeable):
    frames: bool = False
    offset: float = 0
    capture: bool = Field(True, description="False keeps this call out of a server's capture.")
    call_id: str | None = None
    caller_id: str | None = None

    @field_validator("call_id", "caller_id")
    @classmethod
    def _checked(cls, given: str | None, about: ValidationInfo) -> str | None:
        # A query reads a bare + as a space, and the number would then never be found under the id that was meant.
        meant = given and re.sub(r"^ (?=\d)", "+", given)
        return checked_id("call" if about.field_name == "call_id" else "caller", meant)

    def for_stream(self) -> dict[str, Any]:
        return self.model_dump(exclude={"capture", "call_id", "caller_id"})


class Playback(Config):
    type: Literal["playback"]
    active: StrictBool


class Update(_Changeable, strict=True):
    """It applies from the next step. What it leaves out stays as it is."""

    type: Literal["update"]


class Close(Config):
    type: Literal["close"]


class Mark(Config):
    """It comes back once all audio before it has been decided."""

    type: Literal["mark"]
    id: StrictInt | StrictStr


COMMANDS: TypeAdapter[Any] = TypeAdapter(Annotated[Playback | Update | Mark | Close, Field(discriminator="type")])


class Refusal(Exception):
    """The server will not take this request. `reason` is a label for metrics."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


def error_message(error: Exception | str) -> dict[str, object]:
    message = describe(error) if isinstance(error, ValidationError) else getattr(error, "detail", str(error))
    later = {"retry_after": RETRY_AFTER_S} if isinstance(error, Refusal) and error.status == 503 else {}
    return {"type": "error", "message": message, **later}
