import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turncue.core.clauses import clauses
from turncue.tape.config import CallConfig, SpeechConfig
from turncue.tape.data.calls import call_tape
from turncue.tape.data.chats import chat_tapes
from turncue.tape.data.dialogues import Chat, Message, chunks_of, cleaned
from turncue.tape.data.transcripts import call_of
from turncue.tape.format.entries import SILENCE, Kind, Token, agent, fault_of, joined, shown, token, user
from turncue.tape.format.events import Chunk, segments_of, ticks
from turncue.tape.format.serialisation import tape_of

# The worked examples that this implementation was specified by: user, agent, events, tape.
EXAMPLES = {
    "pauses and gaps": (
        "book 0 .3|- .3 .94|Friday 1.1 1.5|- 1.5 2.14|- 2.14 2.78|- 2.78 3.42|- 3.42 4.06|thanks 4.3 4.7",
        "Sure, 1.8 2.1|all 2.3 2.5|done. 2.5 2.9",
        "T user 0.00|P user 0.30|C user 1.10|G user 1.50|T agent 1.80|P agent 2.10|C agent 2.30|G agent 2.90|"
        "T user 4.30",
        "<user>book [C.LISTEN] <user><SIL> [C.LISTEN] <user>Friday [C.LISTEN] <user><SIL> [S.SPEAK] Sure, [C.SPEAK] "
        "all done. [S.LISTEN.N] <user><SIL> [C.LISTEN] <user>thanks",
    ),
    "backchannels": (
        "I 0 .2|moved .2 .6|last .6 1|week 1 1.4|- 1.4 2.04|yeah 2.1 2.4|- 2.4 3.04",
        "Mhm. .5 .8|That 1.4 1.7|sounds 1.7 2.2|very 2.2 2.6|tiring. 2.6 3.1",
        "T user 0.00|BC agent 0.50|C user 0.80|T agent 1.40|BC user 2.10|C agent 2.40",
        "<user>I [C.LISTEN] <user>moved [S.SPEAK] Mhm. <user>last [S.LISTEN.N] <user>week [S.SPEAK] That sounds very "
        "<user>yeah [C.SPEAK] tiring.",
    ),
    "interruptions": (
        "directions 0 .5|but 1 1.3|wait 1.9 2.1|which 2.1 2.5|bridge 2.5 3|exactly 3 3.6",
        "Go .5 .8|north, .8 1.1|then 1.1 1.5|cross 1.5 2|the 2 2.3|so 2.7 2.9|Mill 3.4 3.8|Bridge. 3.8 4.2",
        "T user 0.00|T agent 0.50|BI user 1.00|C agent 1.30|FTI user 1.90|C user 2.30|BI agent 2.70|C user 2.90|"
        "FTI agent 3.40|C agent 3.60",
        "<user>directions [S.SPEAK] Go north, [C.SPEAK] then <user>but [C.SPEAK] cross the <user>wait [S.LISTEN.I] "
        "<user>which [C.LISTEN] <user>bridge [S.SPEAK] so [S.LISTEN.I] <user>exactly [S.SPEAK] Mill Bridge.",
    ),
}


def timed(listing):
    return [(float(start), float(end), text) for text, start, end in map(str.split, listing.split("|"))]


def written(tape):
    return " ".join(map(shown, tape))


def from_transcript(user_side, agent_side, perception="pause", **settings):
    call = call_of("call", {"user": user_side, "agent": agent_side})
    return call_tape(call, CallConfig(**settings), SpeechConfig(), perception)


@pytest.mark.parametrize("name", EXAMPLES)
def test_worked_examples(name):
    *sides, events, tape = EXAMPLES[name]
    chunks = [
        [Chunk(ticks(a), ticks(b), None if text == "-" else text) for a, b, text in timed(side)] for side in sides
    ]
    segments = segments_of(*chunks)
    assert "|".join(str(segment).split("-")[0] for segment in segments) == events
    assert written(tape_of(segments)) == tape
    assert fault_of(tape_of(segments)) is None


def test_the_transcript_stands_in_for_stt():
    said = timed("i 0 .2|need .39 .6|help .8 1|now 2.3 2.5")
    _, tape = from_transcript(said, timed("sure 2.6 2.8|thing 2.99 3.2|what 3.4 3.6|with 3.6 3.9"))
    assert written(tape) == (
        "<user>i need [C.LISTEN] <user>help [C.LISTEN] <user><SIL> [C.LISTEN] <user><SIL> [C.LISTEN] <user>now "
        "[C.LISTEN] <user><SIL> [S.SPEAK] sure thing [C.SPEAK] what with"
    )


def test_word_by_word_the_decision_comes_at_the_first_word_of_an_interruption():
    sides = [(0, 1, "Hello?"), (2, 4, "Wait. Which bridge?")], timed("Go 1.2 1.6|north, 1.6 1.9|then 1.9 2.3")
    assert written(from_transcript(*sides, "word")[1]).endswith(
        "then [C.SPEAK] <user>Wait, [S.LISTEN.I] <user>Which [C.LISTEN] <user>bridge?"
    )
    assert written(from_transcript(*sides)[1]).endswith("then [C.SPEAK] <user>Wait. Which bridge? [S.LISTEN.I]")


def test_an_utterance_is_shared_among_its_clauses():
    _, tape = from_transcript(
        [(0, 1, "Hello?"), (2.9, 3.3, "Yes.")], [(1.2, 5, "Good morning, this is the clinic. Who is it?")]
    )
    assert written(tape) == (
        "<user>Hello? [C.LISTEN] <user><SIL> [S.SPEAK] Good morning, [C.SPEAK] this is the clinic. [C.SPEAK] "
        "<user>Yes. [C.SPEAK] Who is it?"
    )


def test_slight_overlaps_can_be_trimmed():
    sides = timed("hello 0 1|tomorrow 1.97 3"), timed("when 1.2 2")
    assert token(Token.YIELD) in from_transcript(*sides)[1]
    assert token(Token.YIELD) not in from_transcript(*sides, trim_slight_overlaps=True)[1]


WORDS = st.sampled_from(["yeah", "okay", "so", "well,", "bridge", "done.", "[S.SPEAK]", "<user>", "1,000", "Mr. X"])
# Gaps and lengths around every threshold, with words that overlap their own side or have no length.
TIMES = st.sampled_from([-0.1, 0, 0, 0.01, 0.032, 0.1, 0.2, 0.5, 0.64, 1, 2])
SIDES = st.lists(st.tuples(TIMES, TIMES, WORDS), min_size=1, max_size=25)


@settings(max_examples=400)
@given(SIDES, SIDES, st.booleans(), st.sampled_from(["pause", "word"]))
def test_any_timeline_gives_a_valid_tape_that_loses_no_words(first, second, trims, perception):
    sides = []
    for side in (first, second):
        clock, words = 0, []
        for gap, length, word in side:
            words.append((start := max(0, clock + gap), clock := max(0, start + length), word))
        sides.append(words)
    _, tape = from_transcript(*sides, perception, trim_slight_overlaps=trims)
    assert fault_of(tape) is None
    for kind, side in zip((Kind.USER, Kind.AGENT), sides, strict=True):
        said = " ".join(chunk.text for chunk in chunks_of(side)).split()
        assert len(said) >= len(side)
        found = " ".join(entry.text for entry in tape if entry.kind is kind).split()
        if (kind, perception) == (Kind.USER, "word"):  # marks change, and utterances that overlap are interleaved
            found, said = (sorted(word.rstrip(".,") for word in words) for words in (found, said))
        assert found == said


@pytest.mark.parametrize(
    "tape",
    [
        [agent("hi")],
        [user("a"), user("b")],
        [token(Token.CONTINUE_SPEAKING)],
        [token(Token.START_SPEAKING), SILENCE],
        [token(Token.CONTINUE_LISTENING), token(Token.START_SPEAKING)],
    ],
)
def test_an_invalid_tape_is_found_out(tape):
    assert "cannot stand there" in fault_of(tape)


def test_seams():
    assert joined(map(token, [Token.FINISH, Token.START_SPEAKING])) == [token(Token.CONTINUE_SPEAKING)]
    assert joined(map(token, [Token.YIELD, Token.CONTINUE_LISTENING])) == [token(Token.YIELD)]
    with pytest.raises(ValueError, match="cannot follow"):
        joined(map(token, [Token.CONTINUE_SPEAKING, Token.CONTINUE_LISTENING]))


def test_clauses():
    assert clauses("Dr. Lee owes 1,000 at 9:30; so, pay. ... Now!") == [
        "Dr. Lee owes 1,000 at 9:30;",
        "so,",
        "pay.",
        "Now!",
    ]
    assert clauses("\u4f60\u597d\uff0c\u8bf7\u8bb2\u3002") == ["\u4f60\u597d\uff0c", "\u8bf7\u8bb2\u3002"]


def test_transcribers_marks_go_and_words_stay():
    marked = "[noise] [laughter-yeah] y[ou]- thi- them_1 [mn] (( maybe )) [lem'guini/linguini] "
    marked += "<UNSURE>so</UNSURE> <UNIN/> uh-huh"
    assert cleaned(marked) == "yeah y them mhm maybe lem'guini so uh-huh"


def chat(*texts):
    return Chat("id", [Message(not place % 2, text) for place, text in enumerate(texts)])


def test_a_chat_becomes_a_tape():
    (tape,) = chat_tapes([chat("<p>Hi, is it cold?</p>", "Yes, take a coat.")], None)
    assert written(tape) == "<user>Hi, [C.LISTEN] <user>is it cold? [S.SPEAK] Yes, [C.SPEAK] take a coat. [S.LISTEN.N]"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("...", "an empty turn"),
        ("```py\nx\n```", "code"),
        ("a[0]={b}", "code"),
        ("word " * 101, "a long turn"),
        ("x" * 30, "a long turn"),
        ("It is **very** cold", "written style"),
        ("Do this: 1. Go", "written style"),
        ("You are ChatGPT, a model", "a leaked system prompt"),
    ],
)
def test_chats_that_are_not_speech_are_left_out(reply, reason):
    assert reason in chat_tapes([chat("Hello?", reply)], None)[0]


def test_roles_must_alternate_from_the_user():
    assert "alternate" in chat_tapes([Chat("id", [Message(False, "Hi."), Message(True, "Hi.")])], None)[0]
