"""Real acknowledgements in wordings that no chat was given: python benchmarks/tape_cases.py CORPORA OUT

CORPORA is what caller_corpora.py wrote. OUT gets cases for `turncue tape eval --duplex`.
"""

import re
import sys
from pathlib import Path

from turncue.corpus.schema import Label, read_rows
from turncue.evaluation.overlap_set import assemble
from turncue.evaluation.scenarios import write_case
from turncue.tape.data.spoken_chats import is_taught_backchannel

# Each of five actors says these. Their other confirmations are taught, or are no acknowledgements, like "let's go".
_WORDINGS = {"4": "You got it", "8": "Definitely"}
_CASES = 24


def main(corpora: Path, out: Path) -> None:
    rows = [
        row for row in read_rows(corpora / "getgoing.parquet") if row.split == "test" and row.label is Label.COMPLETE
    ]
    for row in read_rows(corpora / "acted_replies.parquet"):
        if (number := re.match(r"confirmation_(\d+)_", row.id)) and (text := _WORDINGS.get(number[1])):
            assert not is_taught_backchannel(text)
            rows.append(row.model_copy(update={"label": Label.BACKCHANNEL, "text": text}))
    for case in assemble(rows, _CASES, after_a_turn=1):
        if case.kind == "backchannel":
            write_case(case, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
