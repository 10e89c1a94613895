import asyncio

import pytest

from turncue import Event, TurncueError
from turncue.integrations.floor import Floor, Report
from turncue.integrations.transcripts import Transcript, words_of_request
from turncue.streaming.events import Frame, FrameProbabilities

START, ENDING, RESUMED, END, REJECTED, BACKCHANNEL, INTERRUPT = (
    Event(kind, 1, 0, 0, 0, 1)
    for kind in ("turn_start", "turn_ending", "turn_resumed", "turn_end", "turn_rejected", "backchannel", "interrupt")
)
SPEECH, PAUSE = (Frame(time, "listen", FrameProbabilities(p, 0, 1, 0, 0, 0)) for time, p in ((0, 1), (1, 0)))


def speaks(floor):
    floor.agent_speaks(True)


def works(floor):
    floor.agent_is_busy(True)


def final(text, **flags):
    return Transcript(text, True, **flags)


async def play(news, transcript_timeout_s=60, **options):
    """The floor, and its moves and reports. A number in `news` is a wait."""
    moves = []

    async def act(move, text):
        moves.append(f"{move} {text}".strip())

    async def tell(news):
        if isinstance(news, Report) and news.event.type != "turn_end":
            moves.append(f"{news.event.type} {news.text}".strip())

    (floor := Floor(act, None, "medium", transcript_timeout_s, tell=tell, **options)).start()
    for item in news:
        match item:
            case Event() | Frame():
                floor._on_output(item)
            case Transcript():
                floor.transcribed(item)
            case float():
                await asyncio.sleep(item)
            case _:
                item(floor)
        for _ in range(3):
            await asyncio.sleep(0)
    await floor.close()
    return floor, moves


def moves_after(news, **options):
    return asyncio.run(play(news, **options))[1]


@pytest.mark.parametrize(
    ("news", "moves"),
    [
        ([START, ENDING, PAUSE, final("a"), END], ["start", "draft a", "stop a"]),
        (
            [START, SPEECH, PAUSE, final("a"), ENDING, RESUMED, final("b"), END],
            ["start", "draft a", "drop_draft", "stop a b"],
        ),
        ([START, SPEECH, final("a"), Transcript("b", False), END], ["start"]),
        ([START, SPEECH, final("a"), Transcript("b", False), END, final("be")], ["start", "stop a be"]),
        ([START, END, START, REJECTED, final("a")], ["start", "turn_rejected", "stop a"]),
        ([START, REJECTED, final("woof")], ["turn_rejected woof", "forget"]),
        ([START, SPEECH, REJECTED, final("woof")], ["start", "turn_rejected", "stop", "forget"]),
        ([final("missed"), 0.35], ["start missed", "stop missed"]),
        ([final("yes"), START, SPEECH, END, 0.35], ["start yes", "stop yes"]),
        (
            [START, REJECTED, final("a very faint caller"), 0.35],
            ["start a very faint caller", "stop a very faint caller"],
        ),
    ],
)
def test_while_the_agent_listens(news, moves):
    assert moves_after(news) == moves


@pytest.mark.parametrize(
    ("news", "moves"),
    [
        ([START, SPEECH, final("Right."), BACKCHANNEL], ["backchannel Right.", "forget"]),
        ([START, BACKCHANNEL, final("How interesting")], ["backchannel How interesting", "forget"]),
        ([START, BACKCHANNEL, final("12#", is_typed=True)], ["start 12#", "stop 12#"]),
        (
            [START, BACKCHANNEL, final("Okay"), final("typed"), 0.35],
            ["backchannel Okay", "forget", "start typed", "stop typed"],
        ),
        (
            [START, REJECTED, final("its own voice"), final("and more of it")],
            ["turn_rejected its own voice"] + ["forget"] * 2,
        ),
        ([START, INTERRUPT, END, final("Stop")], ["start", "stop Stop"]),
    ],
)
def test_while_it_speaks(news, moves):
    assert moves_after([speaks, *news]) == moves


@pytest.mark.parametrize(
    ("news", "moves"),
    [
        ([START, REJECTED], ["hold", "release"]),
        ([START, INTERRUPT, END, 1.1], ["hold", "release"]),
        ([START, INTERRUPT, final("Okay, thanks!"), END], ["hold", "backchannel Okay, thanks!", "forget", "release"]),
        ([START, INTERRUPT, Transcript("no not", False)], ["hold", "start no not", "release"]),
        ([START, BACKCHANNEL, final("go ahead")], ["hold", "start go ahead", "release", "stop go ahead"]),
        ([START, END, START, REJECTED, final("wait")], ["hold", "start wait", "release", "stop wait"]),
    ],
)
def test_while_it_is_busy(news, moves):
    assert moves_after([works, *news]) == moves


def test_it_goes_on_after_an_interruption_with_no_words():
    assert moves_after([speaks, START, INTERRUPT, END, 0.1], transcript_timeout_s=0.01) == ["start", "stop", "go_on"]


def test_with_no_transcripts_the_detector_decides_alone():
    news = [works, START, BACKCHANNEL, final("late words"), START, INTERRUPT, END]
    moves = ["hold", "backchannel", "release", "hold", "start", "release", "stop"]
    assert moves_after(news, transcript_timeout_s=0) == moves


@pytest.mark.parametrize("text", ["Okay, thank you so much.", "Mm-hmm.", "Uh-huh", "[cough]", "That\u2019s great"])
def test_acknowledgements_ask_for_nothing(text):
    assert words_of_request(text) == []


@pytest.mark.parametrize("text", ["No.", "Okay, go ahead", "Wait", "12", "Tuesday", "thanks, but", "да"])
def test_other_words_do(text):
    assert words_of_request(text)


def asks(floor):
    floor.agent_said("What's your phone number?")


def overrides(floor):
    floor.update(expect="open")


@pytest.mark.parametrize(
    ("news", "expect"),
    [
        ([asks], "digits"),
        ([asks, START, final("415 226")], "digits"),
        ([asks, START, final("415 226"), final("9018")], None),
        ([asks, START, END, 0.1], "digits"),
        ([asks, START, final("I forget"), END], None),
        ([overrides, asks], "open"),
        ([overrides, START, final("a"), END, asks], "digits"),
    ],
)
def test_expect_follows_the_question_until_it_is_answered(news, expect):
    assert asyncio.run(play(news, transcript_timeout_s=0.01))[0].audio.settings.expect == expect


def test_the_automatic_expect_can_be_switched_off_and_settings_are_checked():
    floor, _ = asyncio.run(play([asks], auto_expect=False))
    assert floor.audio.settings.expect is None
    with pytest.raises(TurncueError, match="expect must be"):
        floor.update(expect="numbers")
