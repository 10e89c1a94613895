"""Conversations with a recording."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from turncue.audio.files import at_model_rate, mono, open_file, read_blocks
from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.errors import TurncueError
from turncue.corpus.notices import errors_about
from turncue.tape.config import SpeechConfig
from turncue.tape.format.entries import Tape, as_lines, joined
from turncue.tape.runtime.conversation import Conversation, Message
from turncue.tape.runtime.policy import TapeModel


def _blocks(path: Path, channel: int | None = None) -> Iterator[Samples]:
    with errors_about(path), open_file(path) as file:
        rate, channels, blocks = read_blocks(file)
        yield from (mono(block, channel) for block in at_model_rate(blocks, rate, channels))


def check_files(path: Path, out: Path) -> None:
    next(_blocks(path))
    if out.suffix.lower() not in (".wav", ".flac"):
        raise TurncueError(f"{out}: the conversation is written as .wav or .flac")
    if not out.absolute().parent.is_dir():
        raise TurncueError(f"{out.parent}: no such folder")
    if out.exists() and out.samefile(path):
        raise TurncueError(f"{out}: is the recording itself")


def talk(
    model: TapeModel,
    config: SpeechConfig,
    path: Path,
    out: Path,
    on_message: Callable[[Message], None],
    *,
    channel: int | None = None,
    instant: bool = False,
    seed: int = 0,
) -> Path:
    """The user is on channel 0 of `out`, and the agent on 1. Returns the tape's file."""
    settled: Tape = []
    conversation = Conversation.of(model, config, on_message, settled.append, seed=seed)
    tape = out.with_suffix(".tape.txt")
    try:
        with soundfile.SoundFile(out, "w", SAMPLE_RATE, 2, "PCM_16") as sound:
            for sides in conversation.hold(_blocks(path, channel), instant):
                sound.write(np.column_stack(sides).clip(-1, 1))
    finally:
        tape.write_text(as_lines(joined(settled + conversation.controller.tape)) + "\n", "utf-8")
    return tape


def first_audio(model: TapeModel, questions: Sequence[Path]) -> dict[str, Any]:
    """In real time, from the end of the user's speech to the first sound of the reply."""
    waits = []
    for path in questions:
        messages: list[Message] = []
        for _ in Conversation.of(model, model.manifest.speech, messages.append).hold(_blocks(path)):
            pass
        waits += [message["wait_s"] for message in messages if message["type"] == "first_audio"][:1]
    found: dict[str, Any] = {"questions": len(questions), "answered": len(waits)}
    if waits:
        figures = {"mean_s": np.mean(waits), "median_s": np.median(waits), "p90_s": np.percentile(waits, 90)}
        found |= {name: round(float(seconds), 3) for name, seconds in figures.items()}
    return found
