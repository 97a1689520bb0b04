"""The environment variables that tell an engine its session and its hub."""

import contextlib
import os

from trunkline.config.model import ConfigError
from trunkline.sessions.endpoint import Endpoint
from trunkline.wire import codec

_HUB = "TRUNKLINE_HUB"
_SESSION_ID = "TRUNKLINE_SESSION_ID"


def for_engine(session_id: str, endpoint: Endpoint) -> dict[str, str]:
    hub = codec.to_text({"command": endpoint.command, "args": endpoint.args})
    return {_HUB: hub, _SESSION_ID: session_id}


def take_inherited() -> tuple[str, Endpoint] | None:
    """What a gateway in front has set. They are removed, since they are not for our own engine."""
    session_id, hub = os.environ.pop(_SESSION_ID, None), os.environ.pop(_HUB, None)
    if not (session_id and hub):
        return None
    with contextlib.suppress(codec.Malformed):
        match codec.decode(hub.encode(errors="replace"), max_nesting=3):
            case {"command": str(command), "args": list(args)}:
                return session_id, Endpoint(command, list(map(str, args)))
    raise ConfigError(f"{_HUB} is not as a gateway sets it. Unset it.")
