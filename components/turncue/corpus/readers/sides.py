"""Which channel of a source's calls is the user's. Recorders differ, and a file does not say."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from scipy.ndimage import maximum_filter1d

from turncue.audio import files
from turncue.audio.spans import LEVEL_FRAME_S, levels_db
from turncue.core.clock import to_samples
from turncue.core.errors import TurncueError
from turncue.corpus.labelling import voices
from turncue.corpus.notices import Notice, Tell, tell_nobody
from turncue.corpus.readers import cells
from turncue.corpus.readers.batches import Batch
from turncue.corpus.readers.recordings import Recording, audio_of, opened
from turncue.corpus.rules import DataConfig

HOW_TO_SET = (
    "Give --set data.user_channel=0 if the user is on the left and 1 if on the right (--user-channel in eval and "
    "deploy), or user_channel in the source's rule"
)
_MAX_CALLS, _MAX_FILES, _MAX_BATCHES, _SAMPLED_S = 24, 200, 8, 180
_MIN_CALLS = 3  # before anything that they share means something
_LOUD_DB, _ECHO_DB, _ECHO_TAIL_S, _MIN_FRAMES = 12, 4, 0.5, 50
_ONE_VOICE, _MANY_VOICES = 3.5, 4.5  # distances between the voiceprints of two calls
_GREETING_S, _SAME_GREETING = 1.5, 0.9
_SIDE = ("left", "right")


@dataclass(frozen=True)
class _CallClues:
    echoed: int | None  # the channel that is heard again, faintly, on the other
    voices: Sequence[voices.Voiceprint]
    opener: int  # the channel that speaks first
    opening: np.ndarray  # the levels of its first words


def with_user_channels(batches: Sequence[Batch], config: DataConfig, tell: Tell = tell_nobody) -> list[Batch]:
    """Listens to some calls of each source whose side is not set, and refuses one whose calls do not show it."""
    by_source = defaultdict(list)
    for batch in batches:
        rule = config.rule(batch.source)
        if config.user_channel_of(batch.source) is None and rule.role not in ("noise", "impulse_response"):
            by_source[_place_of(batch)].append(batch)
    found = {}
    for place, own in by_source.items():
        if calls := _sampled_calls(own):
            where = own[0].path if len({one.path for one in own}) == 1 else own[0].folder
            found[place] = _user_channel(str(where), calls, tell)
    return [replace(batch, user_channel=found.get(_place_of(batch))) for batch in batches]


def _place_of(batch: Batch) -> tuple[Path, str]:
    """Audio files that were named one by one, as by `calls/*.wav`, are heard together."""
    return batch.folder, "" if batch.path.suffix.lower() in files.SUFFIXES else batch.source


def _sampled_calls(batches: Sequence[Batch]) -> list[_CallClues]:
    most = _MAX_BATCHES if len(batches[0].listed) != 1 else _MAX_CALLS
    chosen = batches[:: -(-len(batches) // most)]
    files_each, calls_each = _MAX_FILES // len(chosen), _MAX_CALLS // len(chosen)
    return [call for batch in chosen for call in islice(_calls_in(batch, files_each), calls_each)]


def _calls_in(batch: Batch, most_files: int) -> Iterator[_CallClues]:
    last = None
    for record in batch.records(only=["audio", "channel"]):
        audio = audio_of(record, batch.folder)
        if audio == last or isinstance(audio, str) or cells.cleaned({"channel": record.fields.get("channel")}):
            continue
        last, most_files = audio, most_files - 1
        try:
            with opened(audio) as file:
                channels = files.read_blocks(file)[1]
            if channels == 2 and (recording := Recording(audio)).has_two_sides:
                yield _clues_in(recording)
        except TurncueError:
            pass  # it is listed as a bad row when it is read
        if not most_files:
            return


def _clues_in(recording: Recording) -> _CallClues:
    sides = [files.mono(recording.channels[:, : to_samples(_SAMPLED_S)], channel) for channel in (0, 1)]
    levels, speech = [levels_db(side) for side in sides], recording.speech or ([], [])
    leaks = [_leak_db(levels[0], levels[1]), _leak_db(levels[1], levels[0])]
    echoed = int(np.argmax(leaks)) if max(leaks) - max(min(leaks), 0) >= _ECHO_DB else None
    opener = int(speech[1][0] < speech[0][0])
    opening = levels[opener][round(speech[opener][0][0] / LEVEL_FRAME_S) :][: round(_GREETING_S / LEVEL_FRAME_S)]
    heard = [voices.voiceprint(side, spans) for side, spans in zip(sides, speech, strict=True)]
    return _CallClues(echoed, heard, opener, opening)


def _leak_db(talker: np.ndarray, other: np.ndarray) -> float:
    """How much louder the other channel is while only the talker speaks than while nobody does."""
    talking, answering = (levels > np.percentile(levels, 99) - _LOUD_DB for levels in (talker, other))
    reach = round(2 * _ECHO_TAIL_S / LEVEL_FRAME_S)
    near_talk, near_answer = maximum_filter1d(talking, reach), maximum_filter1d(answering, reach)
    if (alone := talking & ~near_answer).sum() < _MIN_FRAMES:
        return 0
    # Where the sides leave no silence between them, the other channel's quietest moments stand for it.
    silent = ~near_talk & ~near_answer
    floor = np.median(other[silent]) if silent.sum() >= _MIN_FRAMES else np.percentile(other, 10)
    return float(np.median(other[alone]) - floor)


def _agents_by_echo(calls: Sequence[_CallClues]) -> list[int]:
    votes = Counter(call.echoed for call in calls)
    return [channel for channel in (0, 1) if votes[channel] >= len(calls) / 4]


def _agents_by_voice(calls: Sequence[_CallClues]) -> list[int]:
    heard = [call.voices for call in calls if min(voice.seconds for voice in call.voices) >= voices.MIN_VOICED_S]
    if len(heard) < _MIN_CALLS:
        return []
    apart = [[voices.distance(one[n], other[n]) for one, other in combinations(heard, 2)] for n in (0, 1)]
    return [n for n in (0, 1) if np.percentile(apart[n], 75) < _ONE_VOICE and np.median(apart[1 - n]) > _MANY_VOICES]


def _agents_by_greeting(calls: Sequence[_CallClues]) -> list[int]:
    """Who speaks first shows little, since users open calls too. The very same opening, call after call, does."""
    size, agents = round(_GREETING_S / LEVEL_FRAME_S), []
    for channel in (0, 1):
        openings = [call.opening for call in calls if call.opener == channel and len(call.opening) == size]
        if len(openings) >= _MIN_CALLS:
            # Below this lies each line's own noise.
            alike = np.corrcoef([np.maximum(one, one.max() - 30) for one in openings]) > _SAME_GREETING
            if alike.sum(axis=1).max() >= max(_MIN_CALLS, len(calls) / 4):
                agents.append(channel)
    return agents


def _user_channel(source: str, calls: Sequence[_CallClues], tell: Tell) -> int:
    clues = {
        "is echoed on the other": _agents_by_echo(calls),
        "has one voice in every call": _agents_by_voice(calls),
        "opens calls with the same greeting": _agents_by_greeting(calls),
    }
    shown = "; ".join(f"the {_SIDE[agent]} {clue}" for clue, agents in clues.items() for agent in agents)
    heard = "1 call" if len(calls) == 1 else f"{len(calls)} calls"
    if len(agents := {agent for agents in clues.values() for agent in agents}) != 1:
        why = f"the clues disagree ({shown})" if agents else "no echo, voice or greeting gives the agent away"
        raise TurncueError(f"{source}: cannot tell which channel is the user's: in {heard}, {why}. {HOW_TO_SET}")
    user = 1 - agents.pop()
    tell(Notice(source, f"the user is on channel {user}, the {_SIDE[user]}: in {heard}, {shown}"))
    return user
