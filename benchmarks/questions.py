"""The automatic `expect`, on agents' utterances from corpora that its rules were not written on."""

import json
import random
import re
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import pyarrow.parquet as pq
import typer

from turncue.integrations.questions import expected_answer

_LABELS = Path(__file__).with_name("question_labels.json")
_SAMPLE_SIZE = 150
_DICTATED = {"digits", "spelling", "address"}
# Requests for these are too rare for a plain sample. A line with figures in it mostly gives a number or an address.
_MAY_ASK_FOR_DICTATION = r"(?i)^\D*(spell|number|address|birth|born|code|e-?mail|digit|phone|\bpin\b)\D*$"


def utterances(text: Path) -> dict[str, dict[str, str]]:
    """By corpus and id."""
    sgd = {
        f"{dialogue['id']}/{index}": message["content"]
        for dialogue in pq.read_table(text / "sgd.parquet").to_pylist()
        for index, message in enumerate(dialogue["messages"])
        if message["role"] == "assistant"
    }
    primock = {
        f"{row['conversation']}/{row['start']:.2f}": " ".join(re.sub("<[^>]*>", "", row["text"]).split())
        for row in pq.read_table(text / "primock57.parquet").to_pylist()
        if row["speaker"] == "doctor"
    }
    return {"sgd": sgd, "primock57": primock}


def samples(lines: dict[str, str]) -> dict[str, list[str]]:
    """The ids in each sample, of lines that differ."""
    distinct = list({line: name for name, line in lines.items() if line}.values())
    with_keyword = [name for name in distinct if re.search(_MAY_ASK_FOR_DICTATION, lines[name])]
    pools = {"random": distinct, "keyword": with_keyword}
    return {name: random.Random(0).sample(pool, min(len(pool), _SAMPLE_SIZE)) for name, pool in pools.items()}


def main(text: Path, mistakes: Annotated[bool, typer.Option(help="Print them.")] = False) -> None:
    labels = json.loads(_LABELS.read_text("utf-8"))
    for corpus, lines in utterances(text).items():
        for sample, names in samples(lines).items():
            tally, began = Counter[str](), time.process_time()
            for name in names:
                said, wanted = expected_answer(lines[name]), labels[corpus][name].split()
                asks_for_dictation = bool(_DICTATED.intersection(wanted))
                tally.update(
                    spoke=bool(said),
                    right=said in wanted,
                    asked=asks_for_dictation,
                    found=said in _DICTATED.intersection(wanted),
                )
                if mistakes and said not in wanted and (said or asks_for_dictation):
                    print(f"  {said} for {wanted}: {lines[name]}")
            print(
                f"{corpus}, {len(names)} {sample}: right {tally['right']} of {tally['spoke']} times that it spoke up, "
                f"found {tally['found']} of {tally['asked']} requests for dictation; "
                f"{1000 * (time.process_time() - began) / len(names):.2f} ms each"
            )


if __name__ == "__main__":
    typer.run(main)
