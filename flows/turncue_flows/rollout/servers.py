"""Which servers follow the champion. Each keeps a fresh tag on the registered model, which any machine can read."""

import time
from typing import Any

from turncue_flows import registry

NAME_VARIABLE = "TURNCUE_SERVER_NAME"
BEAT_S = 20
_SILENT_S = 300
_TAG = "serving."


def announce(client: Any, server: str, version: str) -> None:
    client.set_registered_model_tag(registry.MODEL_NAME, _TAG + server, f"{version} {time.time():.0f}")
    for other, (_, age_s) in _beats(client).items():
        if age_s > _SILENT_S:
            withdraw(client, other)


def withdraw(client: Any, server: str) -> None:
    client.delete_registered_model_tag(registry.MODEL_NAME, _TAG + server)


def served_versions(client: Any) -> list[str]:
    """One for each server."""
    return sorted(version for version, age_s in _beats(client).values() if age_s <= _SILENT_S)


def _beats(client: Any) -> dict[str, tuple[str, float]]:
    model = registry.registered_model(client)
    beats = {tag: value.split() for tag, value in (model.tags if model else {}).items() if tag.startswith(_TAG)}
    return {tag.removeprefix(_TAG): (version, time.time() - float(seen)) for tag, (version, seen) in beats.items()}
