"""Commands that keep a rollout where it is, and let it go on."""

import typer

from turncue_flows.cli.options import WorkdirOption
from turncue_flows.storage.workdir import Workdir

app = typer.Typer()


@app.command(short_help="Keep the rollout at its present step.", epilog="Example: turncue hold")
def hold(workdir: WorkdirOption = None) -> None:
    """Keep the rollout at its present share of calls, and stop its clock. Harm still rolls it back."""
    _set_held(True, Workdir.choose(workdir))


@app.command(short_help="Let a held rollout go on.", epilog="Example: turncue resume")
def resume(workdir: WorkdirOption = None) -> None:
    """Let a held rollout go on. The calls that came while it was held count."""
    _set_held(False, Workdir.choose(workdir))


def _set_held(is_held: bool, workdir: Workdir) -> None:
    from turncue_flows import registry
    from turncue_flows.rollout import shipping
    from turncue_flows.rollout.store import Store

    with registry.errors_about("MLflow"):
        print(shipping.set_held(Store(registry.connect(workdir)), is_held))
