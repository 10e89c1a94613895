"""A dialogue's events and tape, for a person."""

from collections.abc import Sequence

from turncue.core.errors import TurncueError
from turncue.tape.config import CallConfig, Perception, SpeechConfig
from turncue.tape.data.calls import call_tape, is_punctuated
from turncue.tape.data.chats import as_perceived, chat_tapes
from turncue.tape.data.dialogues import Call, Chat
from turncue.tape.data.punctuated_text import punctuated_turns
from turncue.tape.data.punctuator import MOST_WORDS, Punctuator
from turncue.tape.data.sources import Part
from turncue.tape.format.entries import Tape, agent, as_lines, shown
from turncue.tape.format.events import Party, Segment

_LEGEND = "T turn change, C continuation, G gap, P pause, BC backchannel, BI butting in, FTI floor-taking interruption"


def shown_dialogue(
    parts: Sequence[Part], name: str | None, config: CallConfig, speech: SpeechConfig, perception: Perception
) -> str:
    for part in parts:
        for found, reader in part.readers().items():
            if name is None or name.lower() in (found.lower(), found.rpartition("#")[0].lower()):
                try:
                    dialogue = part.read(reader)
                    if isinstance(dialogue, Chat):
                        return _chat(dialogue, perception)
                    punctuator = None if is_punctuated(dialogue.sides[dialogue.roles()[1]]) else _learned(parts, config)
                    return _call(dialogue, *call_tape(dialogue, config, speech, perception, punctuator))
                except TurncueError as error:
                    raise TurncueError(f"{part.source} {found}: {error}") from None
    raise TurncueError(f"{name}: the data has no such call or chat")


def _learned(parts: Sequence[Part], config: CallConfig) -> Punctuator | None:
    if not config.learns_punctuator:
        return None
    return Punctuator.learned(turn for part in parts for turn in punctuated_turns(part, MOST_WORDS // len(parts)))


def _chat(chat: Chat, perception: Perception) -> str:
    if isinstance(tape := chat_tapes([chat], None)[0], str):
        raise TurncueError(f"it is left out, for {tape}")
    return f"chat {chat.id}\n\n{as_lines(as_perceived(tape, perception))}"


def _call(call: Call, segments: Sequence[Segment], tape: Tape) -> str:
    title = "call {}: the user is {}, and the agent {}".format(call.id, *call.roles())
    title += "".join(f"; {side} is on channel {channel}" for side, (_, channel) in call.audio.items())
    return "\n".join([title, "", f"Events ({_LEGEND})", *map(_event, segments), "", "Tape", as_lines(tape)])


def _event(segment: Segment) -> str:
    said = {party: " ".join(chunk.text.strip() for chunk in segment.chunks[party] if chunk.text) for party in Party}
    words = [f"{party.name.lower()}: {shown(agent(text))}" for party, text in said.items() if text]
    return f"{segment!s:<28}{' | '.join(words)}".rstrip()
