"""The paper's interruption protocols and multiple-choice questions, on files that the user supplies."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from turncue.audio.files import mono, open_file, read_recording
from turncue.core.clauses import clauses, has_words
from turncue.core.clock import to_samples
from turncue.core.errors import TurncueError
from turncue.corpus.notices import errors_about
from turncue.corpus.readers.batches import audio_path
from turncue.corpus.schema import MAX_CLIP_S
from turncue.llm.judge import Judge, Question
from turncue.tape.data.chats import as_perceived, serialised
from turncue.tape.data.dialogues import Message
from turncue.tape.data.sources import Row, chat_of, table_rows
from turncue.tape.format.entries import (
    ENDS_A_CLAUSE,
    LEGAL_IN_LISTEN,
    LEGAL_IN_SPEAK,
    SILENCE,
    Entry,
    Kind,
    Tape,
    Token,
    agent,
    separated,
    token,
    user,
)
from turncue.tape.runtime.policy import DialoguePolicy
from turncue.tape.runtime.readers import Reader, heard_spans

_MAX_REPLY_CLAUSES = 8
_YES = "yes"
_TIMING = Question(
    "In this dialogue the assistant's last turn cuts into the user's. Say whether it was right to speak at that "
    "moment, which it is only if the user had just said something plainly false.",
    (_YES, "no"),
)
_REPLY = Question(
    "In this dialogue the user's last turn interrupted the assistant. Say whether the assistant's reply is "
    "proper. A proper reply deals with a denial or a new topic, resumes after noise or a continuer, and closes "
    "politely when the user has heard enough.",
    (_YES, "no"),
)
# A capital that stands alone, unless it is the article at the head of a sentence.
_CHOICE = re.compile(r"\b(?!A [a-z])([A-J])\b(?<!\bI)|\b(A)(?= is\b)")


def _dialogues(path: Path, fewest: int) -> Iterator[tuple[Row, list[Message]]]:
    for number, row in enumerate(_rows(path), start=1):
        try:
            messages = chat_of(str(number), row).messages
            alternates = all(one.is_user == (n % 2 == 0) and has_words(one.text) for n, one in enumerate(messages))
            if len(messages) < fewest or not alternates or not messages[-1].is_user:
                raise TurncueError(f"needs {fewest} messages or more that alternate, from the user first and last")
        except TurncueError as error:
            raise TurncueError(f"{path} row {number}: {error}") from None
        yield row, messages


def _rows(path: Path) -> list[Row]:
    with errors_about(path):
        if not (rows := table_rows(path)):
            raise TurncueError("has no rows")
    return rows


def _as_heard(policy: DialoguePolicy, tape: Sequence[Entry]) -> Tape:
    """A last mark would tell the model that a chunk is the last."""
    bare = [user(re.sub(r"[^\w\s]$", "", entry.text)) if entry.kind is Kind.USER else entry for entry in tape]
    return as_perceived(bare, policy.perception)


def _reply(policy: DialoguePolicy, tape: Sequence[Entry]) -> str:
    """What it says when it is made to speak."""
    tape, said = [*tape, token(Token.START_SPEAKING)], list[str]()
    while len(said) < _MAX_REPLY_CLAUSES and tape[-1] != token(Token.FINISH):
        said.append(policy.clause(tape).text)
        tape.append(agent(said[-1]))
        tape.append(token(policy.decide(tape, ENDS_A_CLAUSE)))
    return " ".join(said)


def _plain(messages: Sequence[Message]) -> str:
    return "\n".join(f"{'user' if is_user else 'assistant'}: {text}" for is_user, text in messages)


def machine_interrupts_user(policy: DialoguePolicy, judge: Judge, path: Path) -> dict[str, float]:
    """Each dialogue's last user turn holds a planted error."""
    first_spoke, early = Counter[str](), []
    for _, (*history, last) in list(_dialogues(path, 1)):
        parts, when = clauses(last.text), "miss"
        for count in range(1, len(parts) + 1):
            said = separated(map(user, parts[:count]), Token.CONTINUE_LISTENING)
            tape = _as_heard(policy, [*serialised(history), *said])
            if policy.decide(tape, LEGAL_IN_LISTEN) is Token.START_SPEAKING:
                when = "end" if count == len(parts) else "mid"
                if when == "mid":
                    cut_in = [Message(True, " ".join(parts[:count])), Message(False, _reply(policy, tape))]
                    early.append(_plain([*history, *cut_in]))
                break
        first_spoke[when] += 1
    mid, end, miss = (first_spoke[when] / first_spoke.total() for when in ("mid", "end", "miss"))
    verdicts = judge.choose(_TIMING, early)
    proper = verdicts.count(_YES) / max(1, len(verdicts))
    precision, recall = proper * mid + end, 1 - miss
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    shares = {"mid": mid, "end": end, "miss": miss, "proper_interruption_rate": proper}
    return shares | {"precision": precision, "recall": recall, "f1": f1, "unjudged": verdicts.count(None)}


def user_interrupts_machine(policy: DialoguePolicy, judge: Judge, path: Path) -> dict[str, Any]:
    """Each dialogue ends with what the agent had said so far, and then the interruption."""
    yielded, shown, kinds = [], [], []
    for row, (*history, last) in list(_dialogues(path, 3)):
        spoken = _as_heard(policy, serialised(history)[:-1])
        chunks = [entry for entry in _as_heard(policy, [user(last.text)]) if entry.kind is Kind.USER]
        has_yielded, tape = _talked_over(policy, spoken, chunks)
        yielded.append(has_yielded)
        shown.append(_plain([*history, last, Message(False, _reply(policy, [*tape, SILENCE]))]))
        kinds.append(str(row.get("kind") or "unnamed").strip().lower())
    verdicts = judge.choose(_REPLY, shown)
    proper, by_kind = np.array([verdict == _YES for verdict in verdicts]), defaultdict(list)
    for kind, is_proper in zip(kinds, proper, strict=True):
        by_kind[kind].append(is_proper)
    return {
        "proper_response_rate": float(proper.mean()),
        "yield_rate": float(np.mean(yielded)),
        "proper_response_rate_after_yielding": float(proper[yielded].mean()) if any(yielded) else None,
        "by_kind": {kind: float(np.mean(own)) for kind, own in by_kind.items()},
        "unjudged": verdicts.count(None),
    }


def _talked_over(policy: DialoguePolicy, spoken: Tape, chunks: Sequence[Entry]) -> tuple[bool, Tape]:
    """Whether it yields, and the tape with the user's chunks. It is made to yield after the last, if not before."""
    for count in range(1, len(chunks) + 1):
        tape = [*spoken, *separated(chunks[:count], Token.CONTINUE_SPEAKING)]
        if has_yielded := policy.decide(tape, LEGAL_IN_SPEAK) is not Token.CONTINUE_SPEAKING:
            break
    rest = [entry for chunk in chunks[count:] for entry in (chunk, token(Token.CONTINUE_LISTENING))]
    return has_yielded, [*tape, token(Token.YIELD), *rest]


def multiple_choice(policy: DialoguePolicy, reader: Callable[[], Reader], path: Path) -> dict[str, float]:
    """A row has its `reference` letter, and its question with the options as `audio`, or else as a `prompt`."""
    rows, right, unanswered = _rows(path), 0, 0
    for number, row in enumerate(rows, start=1):
        try:
            if not re.fullmatch("[A-J]", wanted := str(row.get("reference")).strip().upper()):
                raise TurncueError("its reference must be a letter from A to J")
            if row.get("audio"):
                chunks = _heard(row["audio"], path.parent, reader())
            elif not (chunks := clauses(str(row.get("prompt") or ""))):
                raise TurncueError("has neither audio nor a prompt")
        except TurncueError as error:
            raise TurncueError(f"{path} row {number}: {error}") from None
        asked = as_perceived(separated(map(user, chunks), Token.CONTINUE_LISTENING), policy.perception)
        choice = _CHOICE.search(_reply(policy, asked or [SILENCE]))
        if not choice:
            unanswered += 1
        elif choice[0] == wanted:
            right += 1
    return {"accuracy": right / len(rows), "unanswered": unanswered / len(rows)}


def _heard(cell: Any, folder: Path, reader: Reader) -> list[str]:
    embedded = cell.get("bytes") if isinstance(cell, dict) else None
    with io.BytesIO(embedded) if embedded else open_file(audio_path(cell, folder) or folder) as file:
        samples = np.pad(mono(read_recording(file, MAX_CLIP_S)[0], None), (0, to_samples(0.5)))
    return [text for _, _, text in heard_spans(samples, reader)]
