"""Everything that an operator may set on a server."""

import hashlib
import os
from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from turncue.bundle import BUNDLED
from turncue.core.config import Config
from turncue.core.device import DeviceName
from turncue.core.errors import TurncueError
from turncue.streaming.aio.connection import TOKEN_VARIABLE


class CaptureSettings(Config):
    to: str = Field(description="A folder, or an s3:// URI.")
    share: float = Field(1, gt=0, le=1)
    days: PositiveFloat = Field(30, description="After which a captured call is deleted.")
    max_minutes: float = Field(20, gt=0, le=120, description="Kept from the start of each call.")


class ServerSettings(Config):
    model: str = BUNDLED
    device: DeviceName | None = Field(None, description="Runs the model in torch there. By default ONNX on the CPU.")
    max_streams: PositiveInt = Field(1000, description="For each replica. The next is refused.")
    max_lag_s: PositiveFloat = Field(0.017, description="A replica that lags by more than this refuses new streams.")
    tape: str | None = Field(None, description="A tape model, for /v1/converse.")
    max_conversations: PositiveInt = Field(2, description="For each replica. The next is refused.")
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt = 1
    target_load: float = Field(0.6, gt=0, lt=1, description="The share of both limits that autoscaling aims at.")
    scale_up_s: NonNegativeFloat = 5
    scale_down_s: NonNegativeFloat = 600
    drain_s: PositiveInt = Field(4 * 3600, description="How long a replica that is leaving waits for its calls.")
    idle_s: PositiveFloat = Field(300, description="A stream that sends nothing for this long is closed.")
    anonymous: bool = Field(False, description="Serves without a token if none is set.")
    token_digests: list[str] = Field([], description=f"SHA-256 of each token, beside those in {TOKEN_VARIABLE}.")
    origins: list[str] = Field([], description="Other sites whose pages may connect.")
    capture: CaptureSettings | None = None

    @model_validator(mode="after")
    def _replicas_fit(self) -> Self:
        if self.max_replicas < self.min_replicas:
            raise ValueError(f"max_replicas {self.max_replicas} is less than min_replicas {self.min_replicas}")
        return self

    def with_tokens(self) -> Self:
        """Ray shows a deployment's arguments to whoever can see the cluster, so only digests travel."""
        tokens = filter(None, map(str.strip, os.environ.get(TOKEN_VARIABLE, "").split(",")))
        digests = sorted({*self.token_digests, *map(token_digest, tokens)})
        if not digests and not self.anonymous:
            raise TurncueError(f"a server off loopback needs a token in {TOKEN_VARIABLE}, or else --no-auth")
        return self.model_copy(update={"token_digests": digests})


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
