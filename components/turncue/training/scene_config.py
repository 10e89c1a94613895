"""A recipe's `scenes`."""

from typing import Annotated

from pydantic import Field

from turncue.config import Config

Share = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=0.5, le=2)]


class SceneConfig(Config):
    copies: int = Field(2, ge=1, description="Differently augmented copies of each training row.")
    length_s: float = Field(14, gt=0, description="A scene takes turns until it is this long.")
    level_db: tuple[float, float] = (-44, -16)
    snr_db: tuple[float, float] = (8, 45)
    pitch: tuple[Factor, Factor] = (0.85, 1.27)
    tempo: tuple[Factor, Factor] = (0.75, 1.2)
    noisy_share: Share = 0.85
    room_share: Share = 0.45
    telephone_share: Share = 0.35
    sound_share: Share = Field(0.16, description="Turns followed by a sound that is not speech.")
    fragment_share: Share = Field(0.08, description="Turns preceded by a word or two on their own.")
    hesitation_share: Share = Field(0.2, description="Turns that are given pauses in mid-phrase.")
    distant_share: Share = 0.05
    playback_share: Share = Field(0.25, description="Turns also taught as if the agent were speaking.")
    echo_share: Share = Field(0.3, description="Those of them under which the agent's voice comes back.")
    overlap_hours: float = Field(0.5, ge=0, description="Of further scenes that teach only what stops the agent.")
