"""The first list waits for a slow server for as long as the host waits for the list."""

import json
import os

import pytest

from trunkline.hub.first_list import patience_of
from trunkline.interfaces.hub import ClientProfile
from trunkline.wire.limits import Limits

OURS = {"command": "/bin/trunkline", "args": ["mcp"]}


@pytest.mark.parametrize(
    ("servers", "variables", "is_hurried"),
    [
        ({"ours": OURS, "other": {"command": "other", "alwaysLoad": True}}, {}, True),
        ({"ours": OURS | {"alwaysLoad": True}}, {}, False),
        ({}, {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "10000"}, False),
        ({}, {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "soon"}, True),
    ],
)
def test_claude_code_is_hurried_unless_it_was_told_to_wait(
    world, monkeypatch, servers, variables, is_hurried
):
    monkeypatch.setattr(os, "environ", world.env | variables)
    monkeypatch.setattr("trunkline.hub.first_list.seconds_since_launch", lambda: 0)
    (world.home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    patience = patience_of(ClientProfile(world.project, program="claude-code"), Limits())
    assert patience.beside_others == (1.5 if is_hurried else 5)
