"""Commands that serve models and change which one is served."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from turncue.core.runtime import require_extra
from turncue_flows.cli import tables
from turncue_flows.cli.options import (
    CorrectionsOption,
    JsonOption,
    ModelOption,
    SetOption,
    UserChannelOption,
    WorkdirOption,
)
from turncue_flows.core import console
from turncue_flows.storage.workdir import Workdir

app = typer.Typer()


@app.command(epilog="Example: turncue serve --model models:/turncue@champion --port 8000")
def serve(
    model: ModelOption = None,
    tape: Annotated[str | None, typer.Option(metavar="REF", help="A tape model, to converse with.")] = None,
    host: Annotated[str, typer.Option(help="Anything but loopback needs a token in TURNCUE_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Serve the network without a token.")] = False,
    max_streams: Annotated[int | None, typer.Option(help="For each replica. The next is refused.")] = None,
    max_replicas: Annotated[int | None, typer.Option(help="Above 1, replicas follow the load.")] = None,
    capture: Annotated[
        str | None, typer.Option(metavar="PLACE", help="Keep calls in this folder or s3:// URI.")
    ] = None,
    ingress: Annotated[
        Literal["auto", "direct", "proxy", "haproxy"], typer.Option(help="auto is direct for one replica, else proxy.")
    ] = "auto",
    overrides: SetOption = None,
    workdir: WorkdirOption = None,
) -> None:
    """Serve a model over WebSocket and HTTP until interrupted."""
    require_extra("serve", "turncue serve")
    from turncue_flows.core.overrides import validated, with_overrides
    from turncue_flows.serving import application
    from turncue_flows.serving.launch import serving
    from turncue_flows.serving.settings import ServerSettings

    given = {"model": model, "tape": tape, "max_streams": max_streams, "max_replicas": max_replicas}
    chosen: dict[str, object] = {key: value for key, value in given.items() if value is not None}
    chosen |= {"anonymous": no_auth, "capture": {"to": capture} if capture else None}
    settings = validated(ServerSettings, with_overrides(chosen, overrides or []))
    with serving(settings, host, port, Workdir.choose(workdir), ingress) as name:
        print(f"Serving {name} at ws://{host}:{port}/v1/stream; try it at http://{host}:{port}/", flush=True)
        application.relay_changes_of_model(console.say)


@app.command(
    short_help="Roll a model out behind a canary.", epilog="Example: turncue deploy 7 --set 'steps=[0.1, 0.5]'"
)
def deploy(
    model: Annotated[str, typer.Argument(help="A version, an alias, a bundle folder or `bundled`.")] = "challenger",
    data: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="The offline gate's test set. Default: the model's own.")
    ] = None,
    user_channel: UserChannelOption = None,
    corrections: CorrectionsOption = None,
    wait: Annotated[bool, typer.Option(help="The servers carry the rollout on either way.")] = True,
    now: Annotated[bool, typer.Option("--now", help="Make it champion with no gate and no canary.")] = False,
    first: Annotated[bool, typer.Option("--first", help="Do nothing if there is a champion already.")] = False,
    overrides: SetOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a model champion if it holds up against the present one, offline and then on live calls."""
    require_extra("registry", "turncue deploy")
    from turncue.canary.config import CanaryConfig
    from turncue.corpus.rules import DataConfig
    from turncue_flows import registry
    from turncue_flows.core.overrides import validated, with_overrides
    from turncue_flows.rollout import deploying, shipping
    from turncue_flows.rollout.store import Store

    folder, config = Workdir.choose(workdir), validated(CanaryConfig, with_overrides({}, overrides or []))
    test_set = validated(DataConfig, {"paths": data or [], "user_channel": user_channel, "corrections": corrections})
    with registry.errors_about("MLflow"):
        entry = deploying.entry_of(model, folder, first)
        shipment = deploying.deploy(entry, test_set, config, folder, now, by_name=not deploying.is_alias(model))
        forecast = shipment.forecast
        if shipment.spec and wait:
            console.say(f"version {entry.version}: {shipment.outcome}")
            shipment = shipping.watch(Store(registry.connect(folder)), shipment.spec)
    told: dict[str, object] = {"version": int(entry.version), "result": shipment.result, "outcome": shipment.outcome}
    told |= {"forecast": forecast} if forecast else {}
    print(json.dumps(told) if as_json else f"version {entry.version}: {shipment.outcome}")
    raise typer.Exit(shipment.result not in ("champion", "rolling_out"))


@app.command(short_help="Show the champion and the rollout.", epilog="Example: turncue status --json")
def status(workdir: WorkdirOption = None, as_json: JsonOption = False) -> None:
    """Show the champion, its servers, and each metric of the rollout that is under way against its margin."""
    from turncue_flows import registry
    from turncue_flows.rollout import shipping
    from turncue_flows.rollout.store import Store

    with registry.errors_about("MLflow"):
        found = shipping.status(Store(registry.connect(Workdir.choose(workdir))))
    print(json.dumps(found) if as_json else tables.status_text(found))


@app.command(
    short_help="End a rollout, or undo the last one.",
    epilog="Example: MLFLOW_TRACKING_URI=http://localhost:5000 turncue rollback",
)
def rollback(
    version: Annotated[int | None, typer.Argument(min=1, help="Withdraw this version, and no other.")] = None,
    workdir: WorkdirOption = None,
) -> None:
    """End the rollout that is under way, or else go back to the champion before this one. A repeat changes nothing."""
    from turncue_flows import registry
    from turncue_flows.rollout import shipping
    from turncue_flows.rollout.store import Store

    with registry.errors_about("MLflow"):
        print(shipping.roll_back(Store(registry.connect(Workdir.choose(workdir))), str(version) if version else None))


@app.command(short_help="Fetch a model version's dataset.", epilog="Example: turncue restore champion dataset/")
def restore(
    model: Annotated[str, typer.Argument(help="A version, an alias or a models:/ URI.")],
    folder: Path,
    storage: Annotated[str | None, typer.Option(metavar="PLACE", help="If the DVC remote has moved.")] = None,
    workdir: WorkdirOption = None,
) -> None:
    """Fetch the exact dataset that a model version was trained and tested on."""
    require_extra("train", "turncue restore")
    from turncue_flows import registry
    from turncue_flows.storage import versioning

    entry = registry.find_version(registry.connect(Workdir.choose(workdir)), model)
    data_hash = versioning.restore(entry.tags, folder, storage)
    print(f"data {data_hash} of version {entry.version} is in {folder}")


@app.command(
    short_help="Check this machine and what it connects to.",
    epilog="Example: turncue doctor --storage s3://bucket/turncue",
)
def doctor(
    model: ModelOption = None,
    storage: Annotated[str | None, typer.Option(metavar="URI", help="An S3 remote to check.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the extras, the model, devices, cluster, storage and registry."""
    from turncue_flows.cli.doctor import examine

    findings = []
    for finding in examine(model, storage, Workdir.choose(workdir)):
        findings.append(finding._asdict())
        if not as_json:
            print(f"{finding.subject:<9} {finding.state:<7} {finding.detail}", flush=True)
    if as_json:
        print(json.dumps(findings))
    raise typer.Exit(any(finding["state"] == "failed" for finding in findings))
