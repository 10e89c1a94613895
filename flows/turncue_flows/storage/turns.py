"""The newest turns of a team's data, wherever it is kept."""

from collections.abc import Iterator
from itertools import islice

from turncue.corpus.forgotten import marked_in
from turncue.corpus.readers.ingest import OverlapFilter
from turncue.corpus.readers.newest import Origin, newest_turns
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Row
from turncue_flows.core import console
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.workdir import Workdir


def newest_turns_in(
    data: DataConfig, workdir: Workdir, most: int, keeps_overlap: OverlapFilter
) -> Iterator[tuple[Row, Origin]]:
    paths = list(map(Mirror(workdir.root).local_data, data.paths))
    batches = find_batches(paths, console.notice, marked_in(workdir.root))
    with console.progress("read", "turns") as advance:
        for done, found in enumerate(islice(newest_turns(batches, data, console.notice, keeps_overlap), most), 1):
            advance(done, most)
            yield found
            if done == most:
                console.say(f"turncue: only the newest {most} turns are read; --max-turns reads more")
