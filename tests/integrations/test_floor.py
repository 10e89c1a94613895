import asyncio

import pytest

from turncue import Event
from turncue.integrations.floor import Floor, Transcript

START, ENDING, RESUMED, END, REJECTED = (
    Event(kind, 1, 0, 0, 0, 1) for kind in ("turn_start", "turn_ending", "turn_resumed", "turn_end", "turn_rejected")
)


async def moves_after(news):
    moves = []

    async def act(move, text):
        if move != "caption":
            moves.append(f"{move} {text}".strip())

    (floor := Floor(act, None, "medium", transcript_timeout_s=60)).start()
    for item in news:
        floor._inbox.put_nowait(item)
    while not floor._inbox.empty():
        await asyncio.sleep(0)
    await floor.close()
    return moves


@pytest.mark.parametrize(
    ("news", "moves"),
    [
        ([START, ENDING, Transcript("a", True), END], ["start", "draft a", "stop a"]),
        (
            [START, Transcript("a", True), ENDING, RESUMED, Transcript("b", True), END],
            ["start", "draft a", "drop_draft", "stop a b"],
        ),
        ([START, Transcript("a", True), Transcript("b", False), END], ["start"]),
        ([START, Transcript("a", True), Transcript("b", False), END, Transcript("be", True)], ["start", "stop a be"]),
        ([START, END, START, REJECTED, Transcript("a", True)], ["start", "stop a"]),
        ([START, REJECTED, Transcript("woof", True)], ["start", "forget", "stop", "forget"]),
        ([Transcript("missed", True)], ["start", "stop missed"]),
    ],
)
def test_events_and_transcripts_in_any_order(news, moves):
    assert asyncio.run(moves_after(news)) == moves
