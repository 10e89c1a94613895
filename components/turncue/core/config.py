from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    """Settings that never change once made, and that refuse a mistyped key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
