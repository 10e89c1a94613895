"""Who may use the server."""

import base64
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from turncue_flows.serving.replica.protocol import Refusal
from turncue_flows.serving.settings import ServerSettings, token_digest

# A browser cannot set a header on a socket, and a token in the query would end up in logs.
SUBPROTOCOL, _TOKEN_SUBPROTOCOL = "turncue", "bearer."


def check_access(connection: HTTPConnection, settings: ServerSettings) -> None:
    origin = connection.headers.get("origin")
    if origin is not None and not _is_allowed(origin, connection.headers.get("host", ""), settings):
        raise Refusal(403, "origin", f"pages from {origin} may not use this server")
    given = token_digest(_token_of(connection))
    if settings.token_digests and not any(hmac.compare_digest(given, known) for known in settings.token_digests):
        raise Refusal(401, "token", "the token is missing or wrong; send it as Authorization: Bearer TOKEN")


def subprotocol_of(connection: HTTPConnection) -> str | None:
    return SUBPROTOCOL if SUBPROTOCOL in connection.scope.get("subprotocols", []) else None


def _is_allowed(origin: str, host: str, settings: ServerSettings) -> bool:
    """Any web page that the operator has open can reach a loopback port, and any site can point its name at one."""
    if origin.lower() in (allowed.lower().rstrip("/") for allowed in settings.origins):
        return True
    with suppress(ValueError):
        page = urlsplit(origin)
        if page.netloc == host:
            name = page.hostname or ""
            return bool(settings.token_digests or name == "localhost" or ipaddress.ip_address(name))
    return False


def _token_of(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.encode("latin-1").decode(errors="replace").strip()  # Starlette took its UTF-8 for Latin-1
    for offered in connection.scope.get("subprotocols", []):
        if offered.startswith(_TOKEN_SUBPROTOCOL):
            with suppress(ValueError):
                return base64.urlsafe_b64decode(offered.removeprefix(_TOKEN_SUBPROTOCOL) + "==").decode()
    return ""
