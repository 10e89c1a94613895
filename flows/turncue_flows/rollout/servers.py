"""How a server that follows the champion makes itself known."""

from typing import TYPE_CHECKING

from turncue_flows.rollout.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

NAME_VARIABLE = "TURNCUE_SERVER_NAME"
BEAT_S = 20


def withdraw(client: "MlflowClient", server: str) -> None:
    Store(client).remove_server(server)
