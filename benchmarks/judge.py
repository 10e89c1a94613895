"""How well judges label text whose intent is known: python benchmarks/judge.py TEXT_FOLDER MODEL...

The folder holds slurp, clinc150, sgd and switchboard_words as Parquet. Add `dev` first to try out a new question.
"""

import re
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import pyarrow.parquet as pq

from turncue.hithink import questions
from turncue.hithink.config import IntentConfig
from turncue.hithink.intent import IntentLabeller, as_heard
from turncue.llm.config import JudgeConfig
from turncue.llm.judge import open_judge
from turncue.tape.config import CallConfig, SpeechConfig
from turncue.tape.data.calls import call_tape
from turncue.tape.data.dialogues import Call
from turncue.tape.data.sources import find_parts
from turncue.tape.format.events import Happening, Party

_EACH = 60
_NEVER_LAST = re.compile(r"\b(?:the|a|my|to|for|of|and|with)(?= )")


def known_texts(folder: Path, is_dev: bool) -> dict[str, list[str]]:
    """Requests to an assistant, an assistant's plain statements, and what was said briefly over a talker."""
    rng = Random(0)

    def rows(name: str) -> list[dict]:
        return [
            row for row in pq.read_table(folder / f"{name}.parquet").to_pylist() if (row["split"] == "test") != is_dev
        ]

    requests = [row["sentence"] for row in rows("slurp") if row["intent"]], [row["text"] for row in rows("clinc150")]
    replies = (
        message["content"] for row in rows("sgd") for message in row["messages"] if message["role"] == "assistant"
    )
    statements = [text for text in replies if re.fullmatch(r"(?:The|It|There|They|Your|That)\b[^.?!]{10,70}\.", text)]
    part, backchannels = find_parts([folder / "switchboard_words.parquet"])[1 if is_dev else 0], []
    for read in list(part.readers().values())[:40]:
        call = read()
        assert isinstance(call, Call)
        for segment in call_tape(call, CallConfig(), SpeechConfig())[0]:
            if segment.happening is Happening.BACKCHANNEL and segment.initiator is Party.USER:
                backchannels += [chunk.text for chunk in segment.chunks[Party.USER] if chunk.text]
    pools = {
        questions.REQUEST: [text for pool in requests for text in rng.sample(pool, _EACH // 2)],
        questions.STATEMENT: rng.sample(statements, _EACH),
        questions.BACKCHANNEL: rng.sample(backchannels, _EACH),
    }
    return {intent: list(map(as_heard, texts)) for intent, texts in pools.items()}


def main(arguments: list[str]) -> None:
    is_dev = arguments[0] == "dev"
    folder, *models = arguments[1:] if is_dev else arguments
    texts = known_texts(Path(folder), is_dev)
    whole = texts[questions.REQUEST]
    cut = [text[: found.end()] for text in whole if (found := _NEVER_LAST.search(text))]
    print("model | request | statement | feedback | whole is complete | cut is not | s a question")
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            config = IntentConfig(judge=JudgeConfig(model=model))
            judge, labeller = open_judge(config.judge, cache := Path(scratch, "db")), IntentLabeller(config, cache)
            judge.choose(questions.INTENT, ["loading"])
            started = time.process_time()
            right = [judge.choose(questions.INTENT, own).count(intent) / len(own) for intent, own in texts.items()]
            seconds = (time.process_time() - started) / len({text for own in texts.values() for text in own})
            for own, wanted in ((whole, True), (cut, False)):
                right.append(sum(found is wanted for found, _ in labeller.completeness(own)) / len(own))
        print(model, *(f"{share:.0%}" for share in right), f"{seconds:.2f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
