"""Faults that users of other detectors have reported, as pass rates of the bundled model on synthetic voices."""

import tracemalloc
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import soxr

from support.listening import hear, of_type, silence
from turncue import Detector
from turncue.audio import effects
from turncue.audio.effects import at_level, coloured_noise
from turncue.audio.pcm import to_mulaw
from turncue.audio.spans import within
from turncue.corpus.schema import read_rows
from turncue.corpus.synthesis.sounds import draw_sound

KNOWN_WEAKNESS = pytest.mark.xfail(strict=True, reason="the bundled model fails this; see docs/model-card.md")
LEAD_S = 0.5
CLOSERS = ("turn_end", "turn_rejected", "backchannel")


@pytest.fixture(scope="module")
def cases():
    by_kind = defaultdict(list)
    for row in read_rows(Path(__file__).with_name("field_cases.parquet")):
        by_kind[row.id.split("-")[0]].append(row)
    return by_kind


def in_a_room(samples, trail_s=3.2):
    padded = np.concatenate([silence(LEAD_S), samples, silence(trail_s)])
    return padded + at_level(coloured_noise(np.random.default_rng(0), len(padded), 1), -62)


def end_of(row):
    return LEAD_S + row.spans[-1][1]


def assert_mostly(rows, holds):
    failed = [row.id for row in rows if not holds(row)]
    assert len(rows) >= 18
    assert len(failed) <= 0.1 * len(rows), f"{len(failed)} of {len(rows)}: {failed}"


def ends_once(events, row, within_s=3.2):
    closers = of_type(events, *CLOSERS)
    return [event["type"] for event in closers] == ["turn_end"] and 0 < closers[0]["time"] - end_of(row) <= within_s


def alike(events, others):
    events, others = (of_type(heard, "turn_start", *CLOSERS) for heard in (events, others))
    return len(events) == len(others) > 0 and all(
        one["type"] == other["type"] and abs(one["time"] - other["time"]) <= 0.161
        for one, other in zip(events, others, strict=True)
    )


def test_a_bare_answer_on_a_telephone_line_ends_promptly(detector, cases):
    def holds(row):
        line = to_mulaw(soxr.resample(in_a_room(row.samples()), 16000, 8000)).tobytes()
        return ends_once(hear(detector, [line], sample_rate=8000, encoding="mulaw"), row, 0.8)

    assert_mostly(cases["answer"], holds)


@KNOWN_WEAKNESS
def test_a_plainly_finished_request_ends_promptly(detector, cases):
    assert_mostly(cases["finished"], lambda row: ends_once(hear(detector, [in_a_room(row.samples())]), row, 0.8))


@pytest.mark.parametrize("kind", [pytest.param("dictated", marks=KNOWN_WEAKNESS), "hesitant", "sentences"])
def test_pauses_inside_a_turn_do_not_end_it(detector, cases, kind):
    assert_mostly(cases[kind], lambda row: ends_once(hear(detector, [in_a_room(row.samples())]), row))


@pytest.mark.parametrize("reasons", [{"timeout", "complete"}, pytest.param({"timeout"}, marks=KNOWN_WEAKNESS)])
def test_someone_who_trails_off_gets_one_late_end(detector, cases, reasons):
    def holds(row):
        first_phrase = row.samples()[
            : round(16000 * (max(end for _, end in row.spans if end < row.spans[-1][1] - 1.5) + 0.2))
        ]
        closers = of_type(hear(detector, [in_a_room(first_phrase, 8)]), *CLOSERS)
        return len(closers) == 1 and closers[0]["reason"] in reasons and closers[0]["time"] - closers[0]["end"] > 1.2

    assert_mostly(cases["hesitant"], holds)


@pytest.mark.parametrize("change", ["8 kHz", "digital silence", "DC offset"])
def test_the_line_does_not_change_the_decisions(detector, cases, change):
    def holds(row):
        audio = in_a_room(row.samples())
        spoken = within(np.arange(len(audio)) / 16000 - LEAD_S, [(start - 0.05, end + 0.1) for start, end in row.spans])
        changed, rate = {
            "8 kHz": (soxr.resample(audio, 16000, 8000), 8000),
            "digital silence": (audio * spoken, 16000),
            "DC offset": (audio + np.float32(0.05), 16000),
        }[change]
        return alike(hear(detector, [audio]), hear(detector, [changed], sample_rate=rate))

    assert_mostly(cases["finished"] + cases["answer"], holds)


@pytest.mark.parametrize("minutes", [1, pytest.param(60, marks=pytest.mark.slow)])
def test_a_long_silence_brings_no_events_no_memory_and_no_change(cases, minutes):
    detector, turn, half_minute = Detector.load(), in_a_room(cases["finished"][0].samples()), silence(30)
    late = detector.stream(frames=True)
    assert not of_type([output.to_dict() for output in late.push(half_minute)], "turn_start")
    tracemalloc.start()
    try:
        for _ in range(2 * minutes - 1):
            assert {output.type for output in late.push(half_minute)} == {"frame"}
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < half_minute.nbytes + 500_000
    early = hear(detector, [half_minute, turn], offset=60 * minutes - 30)
    assert alike([output.to_dict() for output in late.push(turn)], early)


def test_sound_that_never_pauses_leaves_no_turn_open_for_long(detector, cases):
    rng = np.random.default_rng(0)
    menu = np.concatenate(
        [row.samples()[round(16000 * row.spans[0][0]) : round(16000 * row.spans[-1][1])] for row in cases["finished"]]
    )
    music = np.concatenate([draw_sound(rng) for _ in range(60)])
    events = hear(detector, [np.resize(menu, 16000 * 250) + 0.1 * np.resize(music, 16000 * 250)])
    starts, closers = of_type(events, "turn_start"), of_type(events, *CLOSERS)
    assert len(starts) == len(closers) >= 3
    assert all(closer["time"] - start["time"] <= 120 for start, closer in zip(starts, closers, strict=True))


def over_the_agent(detector, samples):
    return of_type(hear(detector, [in_a_room(samples)], playback=True), "interrupt", *CLOSERS)


def test_a_backchannel_leaves_the_agent_talking(detector, cases):
    assert_mostly(
        cases["feedback"], lambda row: [e["type"] for e in over_the_agent(detector, row.samples())] == ["backchannel"]
    )


@pytest.mark.parametrize(("kind", "late_s"), [("objection", 0), ("command", 0.6)])
def test_a_request_stops_the_agent(detector, cases, kind, late_s):
    def holds(row):
        events = over_the_agent(detector, row.samples())
        return [event["type"] for event in events] == ["interrupt", "turn_end"] and events[0]["time"] < end_of(
            row
        ) + late_s

    assert_mostly(cases[kind], holds)


def test_knocks_and_tones_do_not_stop_the_agent(detector):
    rng = np.random.default_rng(1)
    assert sum(bool(of_type(over_the_agent(detector, draw_sound(rng)), "interrupt")) for _ in range(30)) <= 3


def far_field_talk(cases, seed, seconds, through_a_loudspeaker):
    """Talk that goes on, 12 to 22 dB under the user, with more room in it than direct sound."""
    rng, rows = np.random.default_rng(seed), cases["finished"] + cases["sentences"] + cases["objection"]
    talk = np.concatenate([rows[index].samples() for index in rng.permutation(len(rows))[:9]])[: 16000 * seconds]
    talk = effects.loudspeaker(rng, talk) if through_a_loudspeaker else talk
    return at_level(
        effects.far_field(rng, talk, effects.synthetic_room(rng), rng.uniform(1.5, 4)), rng.uniform(-48, -38)
    )


@pytest.mark.parametrize("through_a_loudspeaker", [True, False], ids=["television or echo", "across the room"])
def test_far_field_talk_does_not_stop_the_agent(detector, cases, through_a_loudspeaker):
    heard = [over_the_agent(detector, far_field_talk(cases, seed, 8, through_a_loudspeaker)) for seed in range(30)]
    assert sum(any(event.get("reason") == "not_addressed" for event in events) for events in heard) >= 17
    assert sum(bool(of_type(events, "interrupt")) for events in heard) <= 3


def test_the_tail_of_the_agents_echo_gets_no_answer(detector, cases):
    def is_answered(seed):
        audio, stream = in_a_room(far_field_talk(cases, seed, 3, True)), detector.stream()
        stream.playback, cut = True, round(16000 * (LEAD_S + 2.8))
        events = stream.push(audio[:cut])
        stream.playback = False
        return any(event.type in ("turn_end", "backchannel") for event in events + stream.push(audio[cut:]))

    assert sum(map(is_answered, range(30))) <= 3


def test_a_request_stops_the_agent_through_its_echo(detector, cases):
    def holds(row):
        audio = far_field_talk(cases, len(row.samples()), 9, True)
        audio[48000:][: len(row.samples())] += row.samples()
        times = [event["time"] - LEAD_S - 3 for event in of_type(over_the_agent(detector, audio), "interrupt")]
        return bool(times) and 0 < times[0] < row.duration

    assert_mostly(cases["finished"], holds)


def test_a_backchannel_soon_after_a_request_leaves_the_agent_talking(detector, cases):
    def holds(row):
        stream = detector.stream()
        stream.push(in_a_room(cases["finished"][len(row.samples()) % 24].samples(), 1.2))
        stream.playback = True
        return [event.type for event in stream.push(in_a_room(row.samples()))][-2:] == ["turn_start", "backchannel"]

    assert_mostly(cases["feedback"], holds)


def test_a_yes_that_begins_just_before_the_question_ends_is_the_answer(detector, cases):
    def holds(row):
        audio, cut, stream = (
            in_a_room(row.samples()),
            round(16000 * (LEAD_S + row.spans[0][0] + 0.2)),
            detector.stream(),
        )
        stream.playback = True
        events = stream.push(audio[:cut])
        stream.playback = False
        return ends_once([event.to_dict() for event in events + stream.push(audio[cut:])], row)

    assert_mostly(cases["answer"], holds)
