"""Labels for free: in a two-channel call, what came after each of the user's pauses says what that pause was."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from turncue.audio.spans import LEVEL_FRAME_S, levels_db, merge, within
from turncue.core.clock import Samples, Span
from turncue.corpus.labelling.vad import MIN_GAP_S, speech_spans
from turncue.corpus.schema import Label

_AGENT_PAUSE_S = 0.6  # shorter pauses are part of one playback
_SAME_SOUND = 0.7  # correlation of the channels' levels, above which they are two microphones on one talker
_ECHO_DB, _ECHO_TAIL_S = 10, 0.3
_ALONE_DB, _ALONE_S = 15, 0.5
_CUT_IN_S = 1.2  # a user who carries on this soon after the agent began had not finished
BACKCHANNEL_S, _TALKS_ON_S = 1.0, 0.8
MAX_HOLD_S = 5.0
_PATIENCE_S = 2.0  # a caller who speaks again later than this may only be tired of waiting for an answer
_BARGE_IN_S = 2.0  # of talk over the agent, which no backchannel lasts
_ONE_BREATH_S = 0.5
BEFORE_TURN_S, AFTER_TURN_S = 0.3, 0.8  # of the call, in a turn's clip
UNDECIDED = "a brief overlap, which no rule can label"

# From a pause's start and end, and the agent's first reply in it, to the label of the turn that it ends, if any.
_PauseRule = Callable[[float, float, Span | None], Label | None]


@dataclass(frozen=True)
class CallTurn:
    spans: list[Span]
    label: Label
    how: str

    @property
    def labelled(self) -> dict[str, str]:
        return {"label": self.label, "label_by": "rule", "label_how": self.how}


def carry_one_sound(left: Samples, right: Samples) -> bool:
    """Not so for a call with one silent side, in which `ChannelSurvey` finds only one talker."""
    levels = [levels_db(left), levels_db(right)]
    if len(levels[0]) < 2:
        return True
    if min(one.std() for one in levels) < 0.01 or np.corrcoef(levels[0], levels[1])[0, 1] <= _SAME_SOUND:
        return False
    # The echo of a talkative agent makes the two sides of a call rise and fall together too.
    return not (_speaks_alone(levels[0], levels[1]) or _speaks_alone(levels[1], levels[0]))


def _speaks_alone(own: np.ndarray, other: np.ndarray) -> bool:
    """Whether a channel is loud for a while when the other, against its own loudest, is far quieter."""
    own, other = own - np.percentile(own, 99.5), other - np.percentile(other, 99.5)
    nearby = maximum_filter1d(other, round(2 * _ECHO_TAIL_S / LEVEL_FRAME_S))
    return bool(np.count_nonzero((own > -_ECHO_DB) & (nearby < own - _ALONE_DB)) * LEVEL_FRAME_S >= _ALONE_S)


def sides_given(user: Samples, agent_speech: list[Span]) -> tuple[list[Span], list[Span]] | None:
    """The user's speech and the agent's playback. None if either side never has the floor."""
    user_levels, spoken, playback = levels_db(user), speech_spans(user), merge(agent_speech, _AGENT_PAUSE_S)
    times = (np.arange(len(user_levels)) + 0.5) * LEVEL_FRAME_S
    may_echo = within(times, [(start, end + _ECHO_TAIL_S) for start, end in playback])
    if not playback or not (alone := within(times, spoken) & ~may_echo).any():
        return None
    # The agent leaks into the user's channel more quietly than the user speaks. Silence it, and listen again.
    audible = user_levels > np.percentile(user_levels[alone], 80) - _ECHO_DB
    near_user = np.convolve(audible, np.ones(round(2 * _ECHO_TAIL_S / LEVEL_FRAME_S) + 1), "same") > 0
    kept = np.repeat(~may_echo | near_user, len(user) // len(user_levels))
    # The VAD hears some voices worse after that digital silence, so what it found clear of the agent stands too.
    clear = [span for span in spoken if not may_echo[slice(*times.searchsorted(span))].any()]
    return merge([*clear, *speech_spans(user[: len(kept)] * kept)], MIN_GAP_S), playback


def turns_of(spoken: list[Span], playback: list[Span]) -> Iterator[CallTurn]:
    how = "what came next in the call"
    backchannels = {span for span in spoken if _is_backchannel(span, playback)}
    yield from (CallTurn([span], Label.BACKCHANNEL, how) for span in sorted(backchannels))
    yield from _turns([span for span in spoken if span not in backchannels], playback, _label_by_reply, how)


def turns_by_the_caller(spoken: list[Span], playback: list[Span]) -> Iterator[CallTurn]:
    """Where turncue drove the agent, what the agent did is turncue's own decision, and can label nothing."""
    return _turns(_without_brief_overlaps(spoken, playback), playback, _label_by_caller, "what the caller did next")


def undecided_overlaps(spoken: list[Span], turns: list[CallTurn]) -> Iterator[CallTurn]:
    """The brief sounds over the agent that are in none of those turns. Only a person can label them."""
    unused = sorted(set(spoken) - {span for turn in turns for span in turn.spans})
    for start, end in merge(unused, _ONE_BREATH_S):
        yield CallTurn([span for span in unused if start <= span[0] < end], Label.BACKCHANNEL, UNDECIDED)


def _turns(spoken: list[Span], playback: list[Span], label_of: _PauseRule, how: str) -> Iterator[CallTurn]:
    turn: list[Span] = []
    for (start, end), resume in zip(spoken, [start for start, _ in spoken[1:]] + [np.inf], strict=False):
        turn.append((start, end))
        reply = next(((a, b) for a, b in playback if start < a < resume and b > end), None)
        if label := label_of(end, resume, reply):
            yield CallTurn(turn, label, how)
            turn = []


def _label_by_reply(end: float, resume: float, reply: Span | None) -> Label | None:
    if reply and (resume - max(end, reply[0]) > _CUT_IN_S or reply[1] < resume):
        return Label.COMPLETE
    # With no reply and no more speech, nothing shows whether the user had finished.
    return Label.HOLDS if resume - end > MAX_HOLD_S else None


def _label_by_caller(end: float, resume: float, reply: Span | None) -> Label | None:
    if reply:  # the turn was complete if the caller could have objected, and listened instead
        return Label.COMPLETE if resume - max(end, reply[0]) > _CUT_IN_S else None
    return Label.HOLDS if resume - end > _PATIENCE_S else None


def _without_brief_overlaps(spoken: list[Span], playback: list[Span]) -> list[Span]:
    """Only whether the agent stopped would tell "stop" from "mm-hm". One who was cut off and carries on is kept."""
    kept: list[Span] = []
    for start, end in merge(spoken, _ONE_BREATH_S):
        spans = [span for span in spoken if start <= span[0] < end]
        began = next((a for a, b in playback if a <= start < b), None)
        was_cut_off = began is not None and kept and start - began <= _CUT_IN_S and began - kept[-1][1] < _PATIENCE_S
        if began is None or was_cut_off or sum(b - a for a, b in spans) >= _BARGE_IN_S:
            kept += spans
    return kept


def _is_backchannel(span: Span, playback: list[Span]) -> bool:
    """Brief, well inside the agent's speech, and the agent talked on."""
    start, end = span
    return end - start <= BACKCHANNEL_S and any(a + _CUT_IN_S < start and end + _TALKS_ON_S < b for a, b in playback)
