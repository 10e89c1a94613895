"""The automatic `expect`, on labelled lines of agents."""

import csv
import hashlib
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
_HASHED_CHARACTERS = 120

app = typer.Typer(add_completion=False)
Mistakes = Annotated[bool, typer.Option(help="Print them.")]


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


def held_out_lines(clones: Path) -> dict[str, list[str]]:
    """By corpus, in the order of its files."""
    eva = (clones / "eva/docs/metrics/judge_validation_datasets/conciseness.jsonl").read_text("utf-8")
    turns = [turn for dialogue in eva.splitlines() for turn in json.loads(dialogue)["conv_turns"]]
    tasks = [json.loads(path.read_text("utf-8")) for path in sorted(clones.glob("STAR/tasks/*/responses.json"))]
    with (clones / "DI725/assignment_1/data/customer_service/test.csv").open(encoding="utf-8", newline="") as file:
        calls = "\n".join(row["conversation"] for row in csv.DictReader(file))
    return {
        "eva": [turn["content"] for turn in turns if turn["role"] == "agent"],
        "star": [line for task in tasks for line in task.values()],
        "brownbox": re.findall(r"(?m)^(?!Customer:)[\w ]+: (.+)", calls),
    }


def fingerprint(line: str) -> str:
    """Names a line by its end, so that the labels hold none of a corpus's text."""
    return hashlib.sha256(" ".join(line.split())[-_HASHED_CHARACTERS:].encode()).hexdigest()[:10]


def report(title: str, labelled: list[tuple[str, str]], mistakes: bool) -> None:
    tally, began = Counter[str](), time.process_time()
    for line, label in labelled:
        said, wanted = expected_answer(line), label.split()
        dictated = _DICTATED.intersection(wanted)
        tally.update(spoke=bool(said), right=said in wanted, asked=bool(dictated), found=said in dictated)
        if mistakes and said not in wanted and (said or dictated):
            print(f"  {said} for {wanted}: {line}")
    print(
        f"{title}, {len(labelled)} lines: right {tally['right']} of {tally['spoke']} times that it spoke up, "
        f"found {tally['found']} of {tally['asked']} requests for dictation; "
        f"{1000 * (time.process_time() - began) / len(labelled):.2f} ms each"
    )


@app.command()
def held_out(clones: Path, mistakes: Mistakes = False) -> None:
    """On corpora that the rules never met. CLONES holds the repositories eva, STAR and DI725."""
    labels = json.loads(_LABELS.read_text("utf-8"))
    for corpus, lines in held_out_lines(clones).items():
        first = {fingerprint(line): line for line in reversed(lines)}
        if missing := labels[corpus].keys() - first.keys():
            print(f"{corpus} lacks {len(missing)} labelled lines. Is it at the commit that docs/benchmarks.md names?")
        if labelled := [(first[name], label) for name, label in labels[corpus].items() if name in first]:
            report(corpus, labelled, mistakes)


@app.command()
def development(text: Path, mistakes: Mistakes = False) -> None:
    """On two corpora that shaped the rules. TEXT holds sgd.parquet and primock57.parquet."""
    labels = json.loads(_LABELS.read_text("utf-8"))
    for corpus, lines in utterances(text).items():
        for sample, names in samples(lines).items():
            report(f"{corpus}, {sample}", [(lines[name], labels[corpus][name]) for name in names], mistakes)


if __name__ == "__main__":
    app()
