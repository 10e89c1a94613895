"""Runs the ablation recipes and prints their table. Its arguments go to `turncue run`, as in --data corpora/.

They share their scenes and their encoder, so run them all in one workdir.
"""

import json
import subprocess
import sys
from pathlib import Path

from processes import TURNCUE
from turncue.bundle import read_as
from turncue.evaluation.metrics.intervals import estimate
from turncue.evaluation.reports.report import MODEL, TIMER, scores_by_slice
from turncue.evaluation.trace_files import read_traces
from turncue.turnfsm.manifest import TurnFSMManifest
from turncue_flows.recipes.recipe import built_in

_COLUMNS = {
    "cutoffs_at_300ms": ("Cut-offs at 300 ms, %", 100),
    "success": ("Success, %", 100),
    "early_cut": ("Early cut, %", 100),
    "timeout": ("Timeout, %", 100),
    "latency_s_on_success": ("Latency, ms", 1000),
    "false_accepts": ("FAR, %", 100),
    "false_rejects": ("FRR, %", 100),
}


def main(arguments: list[str]) -> None:
    print(f"| Recipe | {' | '.join(title for title, _ in _COLUMNS.values())} |\n|{'---|' * (1 + len(_COLUMNS))}")
    baseline = None
    for recipe in sorted(name for name in built_in() if name.startswith("ablation")):
        command = [*TURNCUE, "run", recipe, "--until", "evaluate", "--json", *arguments]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        folder = Path(json.loads(printed.splitlines()[-1])["stages"]["evaluate"])
        traces = [one for file in sorted(folder.glob("test-*.traces")) for one in read_traces(file)]
        policies = {MODEL: read_as(TurnFSMManifest, folder / "bundle").thresholds["medium"]}
        # The unseen cases that widen an interval must differ between the first recipe and the rest, or they cancel.
        figures = next(scores_by_slice(traces, policies, candidate=MODEL if baseline else TIMER))[2][MODEL].figures
        cells = []
        for name, (_, scale) in _COLUMNS.items():
            # Every recipe meets the same resamples, so a difference has a paired interval.
            found = estimate(figures[name] - (baseline[name] if baseline else 0))
            style = f"{'+' if baseline else ''}.{1 if scale == 100 else 0}f"
            value, low, high = (format(scale * found[key], style) for key in ("value", "low", "high"))
            cells.append(f"{value} ({low} to {high})")
        baseline = baseline or figures
        print(f"| `{recipe}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
