"""Where a command finds the verdicts that people gave in `turncue review`."""

from pathlib import Path

from turncue.core.errors import TurncueError
from turncue.corpus.corrections import CorrectionFile
from turncue_flows.storage import s3
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.workdir import Workdir


def corrections_at(place: str | Path | None, workdir: Workdir) -> CorrectionFile:
    """A file that is named must exist; the workdir's own need not. One in S3 is fetched with its gate set."""
    if place is None:
        return CorrectionFile(workdir.corrections)
    mirror = Mirror(workdir.root)
    file = CorrectionFile(mirror.local_data(place))
    if not file.path.is_file():
        raise TurncueError(f"{place}: no such file of corrections")
    if s3.is_uri(place):
        if s3.listing(gate_set := str(mirror.uri_of(file.gate_set))):
            mirror.local_data(gate_set)
        else:
            for gone in file.gate_files():
                gone.unlink()
    return file
