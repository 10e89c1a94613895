"""Ingests a Parquet file once and then ten times over: python benchmarks/ingest.py FILE"""

import sys
import tempfile
from pathlib import Path

from processes import TURNCUE, timed


def main(file: Path) -> None:
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for copy in range(copies):
                Path(folder, f"{copy:05d}.parquet").symlink_to(file.absolute())
            run = ["run", "--data", folder, "--until", "ingest", "--workdir", f"{folder}/.turncue"]
            seconds, megabytes = timed([*TURNCUE, *run])
        print(f"{copies} times: {seconds:.0f} s, {megabytes:.0f} MB at the peak")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
