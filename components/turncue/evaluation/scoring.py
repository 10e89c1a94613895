"""Scores a model on any data that a run could read, in this process."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from turncue.core.errors import TurncueError
from turncue.corpus.labelling.checking import CHECKED, Corrections
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.notices import Notice, Tell
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sides import with_user_channels
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row
from turncue.evaluation.baselines.silero_smart_turn import SileroSmartTurn
from turncue.evaluation.traces import Trace, trace
from turncue.streaming.detector import Detector


def given_rows(paths: Sequence[Path], config: DataConfig) -> Iterator[Row]:
    batches = with_user_channels(find_batches(paths), config)
    return (row for batch in batches for row in ingest(batch, config) if isinstance(row, Row))


def labelled_rows(
    paths: Sequence[Path],
    config: DataConfig,
    split: str | None,
    on_bad_row: Tell,
    on_progress: Callable[[int, int], None],
    corrections: Corrections | None = None,
    forgotten: frozenset[str] = frozenset(),
) -> Iterator[Row]:
    """With `split`, rows that name another split are left out. `on_bad_row` hears every other notice too."""
    batches = with_user_channels(find_batches(paths, on_bad_row, forgotten), config, on_bad_row)
    corrections, tally = corrections or Corrections(), Counter[str]()
    for number, batch in enumerate(batches):
        on_progress(number, len(batches))
        for outcome in ingest(batch, config, tally, corrections.decides):
            if isinstance(outcome, Row) and split and outcome.split not in (split, None):
                continue
            outcome = label(outcome, LabelConfig()) if isinstance(outcome, Row) else outcome
            if isinstance(outcome, Row):
                if corrections.decides(outcome):
                    tally[CHECKED] += 1
                yield from corrections.applied(outcome)
            else:
                on_bad_row(outcome)
    for what, count in tally.items():
        on_bad_row(Notice("data", f"{count} {what}"))


def traces_beside_baseline(
    rows: Iterable[Row], detectors: dict[str, Detector], with_baseline: bool, threads: int = 1
) -> list[Trace]:
    """The baseline is run only if Pipecat is installed. Two detectors also hear each clip over the agent."""
    baseline = SileroSmartTurn() if with_baseline and find_spec("pipecat") else None
    found = trace(rows, detectors, baseline, over_the_agent=len(detectors) > 1, baseline_threads=threads)
    if not (traces := list(found)):
        raise TurncueError("the data has no rows to score")
    return traces
