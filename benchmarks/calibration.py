"""Thresholds fitted on 70 turns, against a silence timer with the same mean wait on other speakers of that kind.

python benchmarks/calibration.py SPEECH [--model REF] [--split test]

SPEECH holds the corpora as Parquet files. Fitting always draws from their train rows.
"""

import argparse
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import soundfile

from turncue import Detector
from turncue.bundle.policy import Eagerness, Policy
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.schema import Row, flac_audio
from turncue.evaluation.fitting import Target, fit_thresholds
from turncue.evaluation.reports.report import MODEL, TIMER, headline, report_of_endings
from turncue.evaluation.traces import Trace, trace

KINDS = {"children": ("speechocean762", pc.field("age") < 16), "an4": ("an4", pc.scalar(True))}
TURNS, WAITS_S, MOST_ROWS = 70, (0.45, 0.6, 0.8), 500


def turns_of(speech: Path, kind: str, split: str) -> Iterator[Row]:
    name, wanted = KINDS[kind]
    table = pq.read_table(speech / f"{name}.parquet", filters=wanted & (pc.field("split") == split))
    for given in table.take(np.random.default_rng(0).permutation(len(table))[:MOST_ROWS]).to_pylist():
        samples = soundfile.read(io.BytesIO(given["audio"]["bytes"]), dtype="float32")[0]
        clip = {"audio": flac_audio(samples), "source": kind}
        row = Row.model_validate({key: given[key] for key in ("id", "text", "speaker", "duration")} | clip)
        if isinstance(labelled := label(row, LabelConfig()), Row):
            yield labelled


def one_draw(
    pool: Sequence[tuple[str, Trace]],
    others: Sequence[Trace],
    current: dict[Eagerness, Policy],
    wait_s: float,
    seed: int,
) -> tuple[float, float, float]:
    """The mean wait, the cut-offs and the timer's. With no `others`, they are the speakers who were not drawn."""
    order = list(np.random.default_rng(seed).permutation(sorted({speaker for speaker, _ in pool})))
    speakers, drawn = zip(*sorted(pool, key=lambda pair: order.index(pair[0]))[:TURNS], strict=True)
    policy = fit_thresholds(drawn, speakers, current, Target(wait_s)).thresholds["medium"]
    others = others or [one for speaker, one in pool if speaker not in speakers]
    endings = {MODEL: [one.endings(MODEL, policy) for one in others]}
    found = headline(report_of_endings([one.clip for one in others], endings))
    return found["mean_wait_s"], found["cutoffs"], found[TIMER]["cutoffs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--split", choices=["train", "test"], default="train", help="To score on.")
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    detectors = {MODEL: Detector.load(options.model)}
    for kind in KINDS:
        rows = list(turns_of(options.speech, kind, "train"))
        pool = list(zip([str(row.speaker) for row in rows], trace(rows, detectors), strict=True))
        others = list(trace(turns_of(options.speech, kind, "test"), detectors)) if options.split == "test" else []
        for wait_s in WAITS_S:
            current = detectors[MODEL].manifest.thresholds
            found = np.array([one_draw(pool, others, current, wait_s, seed) for seed in range(options.draws)])
            (waited_s, ours, timer), excess = found.mean(axis=0), found[:, 1] - found[:, 2]
            print(
                f"{kind}, for {wait_s} s: waits {waited_s:.2f} s and cuts off {ours:.1%}, "
                f"the timer {timer:.1%}; worse in {(excess > 0).sum()} draws, by at most {max(0, excess.max()):.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
