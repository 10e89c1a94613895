"""Cuts pauses into speech and words out of it, and rebuilds the pauses that it has."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

from turncue.audio.effects import fade_in_over, room_tone
from turncue.audio.spans import LEVEL_FRAME_S, levels_db
from turncue.core.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.corpus.schema import Label, Row, flac_audio, intervals
from turncue.turnfsm.data.scene_config import SceneConfig
from turncue.turnfsm.data.timeline import Turn

_DIP_DB = 12
_AFTER_ONSET_S, _BEFORE_END_S, _APART_S = 0.2, 0.4, 0.3  # how near a cut may come to each, and to another
_MIN_HOLD_S, _MAX_HESITATION_S, _HESITATION_SPREAD = 0.2, 2, 0.7
_RUN_UP_S, _FADE_S = 0.08, 0.03


def log_uniform(rng: Generator, ends: tuple[float, float]) -> float:
    return np.exp(rng.uniform(*np.log(ends)))


def word_gaps(samples: Samples, spans: list[Span], word_ends: list[float]) -> list[float]:
    """Where a pause could go: at the given ends of words or, with none, at dips in the level."""
    if not word_ends:
        dips, _ = signal.find_peaks(-ndimage.uniform_filter1d(levels_db(samples), 3), prominence=_DIP_DB)
        word_ends = ((dips + 0.5) * LEVEL_FRAME_S).tolist()
    return [gap for gap in word_ends if any(a + _AFTER_ONSET_S < gap < b - _BEFORE_END_S for a, b in spans)]


def fragment_of(row: Row, rng: Generator) -> Row:
    """A word or two of the row. Without these, a brief sound in a real recording would nearly always be noise."""
    samples, (start, end) = row.samples(), row.spans[int(rng.integers(len(row.spans)))]
    end = min([end, *word_gaps(samples, [(start, end)], row.word_ends)[int(rng.integers(2)) :]])
    alone = room_tone(rng, samples, to_samples(end - start + 1)).copy()
    fade_in_over(alone[to_samples(0.5) :], samples[to_samples(start) : to_samples(end) + 1], 0.01, _FADE_S)
    return _with_other_speech(row, alone, [(0.5, 0.5 + end - start)], label=Label.HOLDS)


def in_a_row(rows: Sequence[Row], gap_s: tuple[float, float], rng: Generator) -> Row:
    """One after another, as in "yeah, okay, right"."""
    gaps, clips = rng.uniform(*gap_s, len(rows)), [row.samples() for row in rows]
    joined = room_tone(rng, clips[0], to_samples(sum(row.duration for row in rows) + gaps.sum() + 1)).copy()
    spans, onset = list[Span](), _RUN_UP_S
    for row, clip, gap in zip(rows, clips, gaps, strict=True):
        shift, first = onset - row.spans[0][0], max(0, row.spans[0][0] - _RUN_UP_S)
        piece = clip[to_samples(first) : to_samples(row.spans[-1][1] + _RUN_UP_S)]
        fade_in_over(joined[to_samples(first + shift) :], piece, _FADE_S, _FADE_S)
        spans += [(start + shift, end + shift) for start, end in row.spans]
        onset = spans[-1][1] + gap
    return _with_other_speech(rows[0], joined, spans, duration=len(joined) / SAMPLE_RATE)


def _with_other_speech(row: Row, samples: Samples, spans: list[Span], **changes: object) -> Row:
    outdated = dict.fromkeys(("text", "words", "teacher", "intent_time", "playback"))
    return row.model_copy(update=outdated | changes | {"audio": flac_audio(samples), "speech": intervals(spans)})


def with_hesitations(
    samples: Samples, turn: Turn, word_ends: list[float], config: SceneConfig, rng: Generator
) -> tuple[Samples, Turn]:
    """Read corpora have thousands of real voices, and almost no pauses in mid-phrase."""
    gaps, cuts = word_gaps(samples, turn.spans, word_ends), list[float]()
    # One talker pauses once and briefly, another often and long.
    count = 1 + rng.poisson(rng.exponential(config.hesitations_per_gap * len(gaps)))
    typical_s = rng.uniform(*config.hesitation_s)
    for gap in rng.permutation(gaps)[:count]:
        if all(abs(gap - cut) > _APART_S for cut in cuts):
            cuts = sorted([*cuts, float(gap)])
    pauses = np.minimum(_MAX_HESITATION_S, _MIN_HOLD_S + typical_s * rng.lognormal(0, _HESITATION_SPREAD, len(cuts)))
    shifts = np.append(0, np.cumsum(pauses))

    rebuilt = room_tone(rng, samples, len(samples) + to_samples(shifts[-1]) + 1).copy()
    for (first, last), shift in zip(pairwise([0, *map(to_samples, cuts), len(samples)]), shifts, strict=True):
        fade_out_s = rng.uniform(*config.hesitation_fade_s)
        fade_in_over(rebuilt[first + to_samples(shift) :], samples[first:last], _FADE_S / 2, fade_out_s)

    moved = replace(turn, spans=[], teacher=[])
    for (start, end), score in zip(turn.spans, turn.teacher, strict=True):
        for a, b in pairwise([start, *(cut for cut in cuts if start < cut < end), end]):
            shift = float(shifts[np.searchsorted(cuts, a, "right")])
            moved.cut_short += () if b == end else (len(moved.spans),)
            moved.spans.append((a + shift, b + shift))
            moved.teacher.append(score if b == end else None)
    return rebuilt, moved


def retimed(samples: Samples, turn: Turn, lead_s: float, config: SceneConfig, rng: Generator) -> tuple[Samples, Turn]:
    """Fills every pause in the same way, and makes some holds long, so that the silence does not give the label away.

    In a corpus, holds are short and lie in the recording's own room tone, while ends run into whatever comes next.
    """
    after = config.after_holds_s if turn.label is Label.HOLDS else config.after_finished_s
    trail_s = rng.uniform(*config.after_unfinished_s if turn.label.is_unfinished else after)
    gated = rng.random() < config.gated_share
    kept_s = config.gated_kept_s if gated else config.pause_kept_s
    pieces: list[tuple[float, float, float]] = []  # from and to in the recording, and the shift in time
    spans, shift = [], lead_s - turn.start
    kept_from = max(0.0, turn.start - (min(_RUN_UP_S, lead_s) if gated else lead_s))
    for (start, end), (resume, _), score in zip(turn.spans, turn.spans[1:], turn.teacher, strict=False):
        spans.append((start + shift, end + shift))
        # Nobody expects to keep the floor through a long silence after what sounds like an end.
        may_stretch = (score or 0) < config.stretched_below_teacher and turn.intent_time is None
        stretched = may_stretch and rng.random() < config.stretched_share
        if (pause := resume - end) >= _MIN_HOLD_S and (gated or stretched):
            pieces.append((kept_from, end + min(pause - _RUN_UP_S, rng.uniform(*kept_s)), shift))
            kept_from = resume - _RUN_UP_S
            shift += max(0.0, log_uniform(rng, config.stretched_s) - pause) if stretched else 0
    spans.append((turn.spans[-1][0] + shift, turn.end + shift))
    refilled = gated or rng.random() < config.end_refilled_share
    pieces.append((kept_from, turn.end + (min(trail_s, rng.uniform(*kept_s)) if refilled else trail_s), shift))

    size = to_samples(turn.end + shift + trail_s)
    rebuilt = np.zeros(size, np.float32) if gated else room_tone(rng, samples, size).copy()
    for kept_from, kept_to, shift in pieces:
        piece = samples[to_samples(kept_from) : to_samples(kept_to)]
        fade_in_over(rebuilt[max(0, to_samples(kept_from + shift)) :], piece, _FADE_S, _FADE_S)
    intent_time = turn.intent_time and turn.intent_time - turn.start + spans[0][0]
    return rebuilt, replace(turn, spans=spans, intent_time=intent_time)
