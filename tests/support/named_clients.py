"""Two named clients, and a server that shows whose data goes where."""

import json
import sys
from pathlib import Path

from tests.support.mcp_clients import ASKABLE, LEGACY

CLIENTS = {name: {"token": f"{name}-token"} for name in ("ann", "bob")}


def marking_server(era="legacy", **settings):
    script = Path(__file__).with_name("marking_server.py")
    return {"command": sys.executable, "args": ["-IS", str(script), era], **settings}


async def connect(gateway, name, revision=LEGACY):
    """A client that keeps the text of every message that it receives."""
    client = await gateway.connect(revision, ASKABLE, f"{name}-token")
    client.received, receive = [json.dumps(client.greeting)], client._receive
    client._receive = lambda message: (client.received.append(json.dumps(message)), receive(message))
    return client


def texts(result):
    return [it["text"] for it in result["content"]]
