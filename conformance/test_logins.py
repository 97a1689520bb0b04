"""A real agent's own login, through the entry that `setup` writes."""

import json
import os

import pytest

from conformance.peers.families import Codex
from tests.support.editor import Failed

pytestmark = pytest.mark.full
KEY = "a-key-that-was-typed"


async def test_codex_refuses_a_session_until_the_editor_has_logged_in(world, model, launch):
    codex = Codex(world, model)
    del codex.files[".codex/config.toml"]["model_provider"]  # Only OpenAI's own needs a login.
    world.env |= codex.prepare()
    world.env["PATH"] = os.pathsep.join([os.path.dirname(codex.agent()[0]), world.env["PATH"]])
    entry = json.loads(world.cli("setup", "zed", "--engine", "codex").stdout)["agent_servers"]["Trunkline"]
    editor = await launch(*entry["args"][1:], greet=False)
    greeting = await editor.request("initialize", protocolVersion=1, clientCapabilities={})
    assert [it["id"] for it in greeting["authMethods"]] == ["api-key"]
    with pytest.raises(Failed, match=r"^Authentication required$") as refusal:
        await editor.open()
    assert refusal.value.code == -32000

    await editor.request("authenticate", methodId="api-key", _meta={"api-key": {"apiKey": KEY}})
    assert (await editor.request("auth/status"))["state"] == "authenticated"
    await editor.open()
    assert KEY in (world.home / ".codex/auth.json").read_text()
    assert KEY.encode() not in world.stored_bytes()

    await editor.request("logout")
    assert (await editor.request("auth/status"))["state"] == "unauthenticated"
