"""Reads data as a run does, and writes small pieces of it."""

import soundfile

from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row


def read(*paths, **config):
    """The labelled rows, and the bad ones."""
    ingested = (one for batch in find_batches(paths) for one in ingest(batch, DataConfig(**config)))
    outcomes = [label(one, LabelConfig()) if isinstance(one, Row) else one for one in ingested]
    return [one for one in outcomes if isinstance(one, Row)], [one for one in outcomes if not isinstance(one, Row)]


def write(folder, name, content):
    """Text, or samples at 16 kHz."""
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, "utf-8")
    else:
        soundfile.write(path, content, 16000)
    return path
