"""A recipe's `scenes`: the kinds of event, and the shares and ranges by which they are augmented."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from turncue.core.config import Config
from turncue.corpus.line import ASCENDING, Decibels, LineConfig, PositiveRange, Range, Share
from turncue.corpus.pools import Pool

Factor = Annotated[float, Field(ge=0.5, le=2)]
Factors = Annotated[tuple[Factor, Factor], ASCENDING]
# Each is a method of `Clip`, in augmentations.py. They run in this order.
Augmentation = Literal[
    "hesitate", "excerpt", "crosstalk", "far_field", "retime", "pad", "distant", "echo", "echo_before"
]
AUGMENTATIONS = get_args(Augmentation)


class EventKind(Config):
    rows: tuple[Pool, ...] = Field(min_length=1, description="One pool is drawn. The first must have rows.")
    weight: NonNegativeFloat = Field(0, description="How often it comes in overlap scenes.")
    augment: tuple[Augmentation, ...] = ("excerpt", "pad", "echo_before")
    label: Literal["complete", "backchannel", "not_addressed"] | None = Field(None, description="For its speech.")
    one_word: bool = False
    in_a_row: tuple[PositiveInt, PositiveInt] = Field((1, 1), description="How many of one speaker's rows are joined.")
    always_playback: bool = True
    keep_s: PositiveRange | None = Field(None, description="An excerpt's length; by default all of the row.")
    keep_twice_share: Share = 0
    keep_after_intent_s: PositiveFloat | None = None
    gain_db: Decibels = Field((-6, 2), description="Of an excerpt of speech.")
    lead_s: Range = (0, 0.4)
    long_lead_s: Range = (0, 5)
    first_long_lead_share: Share = Field(0.4, description="`long_lead_share` at the start of a scene.")
    pad_s: Range = Field((0.3, 0.9), description="The silence after it, unless it is retimed.")


_WHOLE = {"augment": ("hesitate", "retime", "distant", "echo"), "always_playback": False, "pad_s": (0.3, 1)}
_WHOLE |= {"lead_s": (0, 0.5), "long_lead_s": (0, 7), "first_long_lead_share": 0.05}
# If only requests were far-field, the voices that say backchannels would always count as near.
_ANY_VOICE = {"rows": ("request", "request", "late", "brief", "backchannel"), "keep_twice_share": 1 / 3}
_FAR = {"augment": ("excerpt", "crosstalk", "far_field", "pad"), "gain_db": (-16, 2)}  # level must not give it away
EVENT_KINDS: dict[str, dict[str, Any]] = {
    "turn": {"rows": ("speech",), **_WHOLE},
    "fragment": {"rows": ("speech",), "one_word": True, **_WHOLE},
    "sound": {"rows": ("noise",), **_WHOLE},
    "backchannel": {"weight": 20, "rows": ("backchannel",)},
    "backchannels": {"weight": 8, "rows": ("backchannel",), "in_a_row": (2, 4)},
    "brief": {"weight": 15, "rows": ("brief",)},
    "late": {"weight": 6, "rows": ("late",), "keep_after_intent_s": 1},
    "request": {"weight": 24, "rows": ("request",), "keep_s": (1.1, 2), "label": "complete"},
    "word": {"weight": 5, "rows": ("request",), "one_word": True},
    "far_field": {"weight": 28, "keep_s": (0.5, 3), **_ANY_VOICE, **_FAR},
    "not_addressed": {"weight": 8, "rows": ("not_addressed",), "augment": ("excerpt", "pad"), "gain_db": (-20, 0)},
    "noise": {"weight": 14, "rows": ("noise",), "keep_s": (0.4, 2.5), "augment": ("excerpt", "pad")},
}

_OFF_AS_RECORDED = (
    *("hesitation_share", "gated_share", "end_refilled_share", "stretched_share"),
    *("voice_change_share", "distant_share", "room_share", "babble_share", "colour_share", "telephone_share"),
    *("sound_share", "sound_speed_share", "sound_room_share", "fragment_share", "echo_share"),
)
_FAINT_NOISE = {"noisy_share": 0.3, "snr_db": (25, 45)}


class SceneConfig(LineConfig):
    copies: int = Field(2, ge=1, description="Differently augmented copies of each training row.")
    length_s: float = Field(14, gt=0, description="A scene takes events until it is this long.")
    overlap_hours: float = Field(0.5, ge=0, description="Of further scenes, which are only about what stops the agent.")
    replay_sample: bool = Field(True, description="When fine-tuning on other data, also train on the sample corpus.")
    events: dict[str, EventKind] = Field({}, validate_default=True, description="Changes to `EVENT_KINDS`.")
    sound_share: float = Field(0.16, ge=0, lt=1, description="Turns followed by a sound that is not speech.")
    fragment_share: float = Field(0.08, ge=0, lt=1, description="Turns preceded by a word or two on their own.")
    long_lead_share: Share = 0.05
    playback_share: Share = Field(0.25, description="Turns that also get the targets for playback.")
    brief_playback_factor: NonNegativeFloat = 3
    brief_playback_max_share: Share = 0.75
    voice_change_share: Share = 0.6
    pitch: Factors = (0.85, 1.27)
    tempo: Factors = (0.75, 1.2)
    voice_level_db: Decibels = (-4, 4)
    sound_speed_share: Share = 0.8
    sound_speed: PositiveRange = (0.55, 1.6)
    sound_length_s: PositiveRange = (0.4, 3.5)
    sound_peak_share: Share = Field(0.7, description="Sounds that are cut around their loudest moment.")
    sound_peak_at: Range = (0.1, 0.7)
    sound_room_share: Share = Field(0.3, description="Sounds that are heard across a room.")
    sound_level_db: Decibels = (-8, 6)
    hesitation_share: Share = Field(0.2, description="Turns that are given pauses in mid-phrase.")
    hesitations_per_gap: NonNegativeFloat = 0.25
    hesitation_s: Range = (0.1, 0.5)
    hesitation_fade_s: PositiveRange = (0.02, 0.12)
    gated_share: Share = Field(0.33, description="Turns whose pauses become digital silence.")
    gated_kept_s: Range = Field((0.06, 0.2), description="How much of the real pause stays before the filling.")
    pause_kept_s: Range = (0.1, 0.6)
    end_refilled_share: Share = 0.5
    stretched_share: Share = 0.3
    stretched_s: PositiveRange = (0.3, 2)
    stretched_below_teacher: NonNegativeFloat = 0.5
    after_finished_s: Range = (0.8, 2)
    after_unfinished_s: Range = (1.2, 3)
    after_holds_s: Range = (0.6, 1.2)
    crosstalk_share: Share = Field(0.35, description="Far-field talk in which a second voice joins.")
    crosstalk_db: Decibels = (-14, -2)
    loudspeaker_share: Share = 0.4
    far_field_wet: PositiveRange = (1, 5)
    in_a_row_gap_s: Range = (0.1, 0.8)
    distant_share: Share = 0.12
    distant_wet: PositiveRange = (1.5, 4)
    distant_gain_db: Decibels = (-22, -10)
    distant_sound_share: Share = Field(0.5, description="Sounds that are faint, so that not only speech is.")
    distant_sound_gain_db: Decibels = (-36, -8)
    echo_share: Share = Field(0.3, description="Turns in playback under which the agent's voice comes back.")
    echo_wet: Range = (0.7, 3)
    echo_level_db: Decibels = (-38, -20)
    echo_before_share: Share = 0.2
    echo_before_level_db: Decibels = (-26, -10)
    echo_before_ends_s: Range = Field((0, 0.3), description="How long the echo may outlast the event.")

    def as_recorded(self) -> Self:
        """For turns that keep their own pauses, voice and room."""
        return self.model_copy(update=dict.fromkeys(_OFF_AS_RECORDED, 0) | _FAINT_NOISE)

    @field_validator("events", mode="before")
    @classmethod
    def _over_the_built_in_kinds(cls, events: Any) -> Any:
        if not isinstance(events, dict) or not all(isinstance(kind, dict) for kind in events.values()):
            raise ValueError("give each kind its settings, as in {word: {weight: 0}}")
        if unknown := [name for name, kind in events.items() if name not in EVENT_KINDS and "rows" not in kind]:
            raise ValueError(f"{unknown[0]} is none of {', '.join(EVENT_KINDS)}; a new kind needs its rows")
        return {name: EVENT_KINDS.get(name, {}) | events.get(name, {}) for name in EVENT_KINDS | events}
