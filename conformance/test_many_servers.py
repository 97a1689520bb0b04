"""Codex lists tools once, and waits about a second for them. Behind Trunkline it still gets them all."""

import os

from conformance.peers.hosts import nameless, real_host
from conformance.peers.servers import MADE_UP_KEYS, real_servers

LAUNCHES = int(os.environ.get("CODEX_LAUNCHES", "2"))


def mcp_tools(host):
    return {name: it for name, it in host.tools().items() if name.startswith("mcp__")}


async def test_codex_gets_every_tool_of_eleven_real_servers_in_every_launch(world):
    servers = real_servers(str(world.project))
    # On a busy machine, eleven starts can outlast Codex's 30 s. The merged launches get no such help.
    patient = ["-cmcp_optional_startup_grace_ms=120000"]
    patient += [f"-cmcp_servers.{name}.startup_timeout_sec=120" for name in servers]
    with real_host("codex", world) as host:
        host.family.env |= MADE_UP_KEYS
        host.family.files[host.family.servers_file]["mcp_servers"] = servers
        host.family.prepare()
        await host.launch(flags=patient)
        direct = mcp_tools(host)
        assert (len({name.split("__")[1] for name in direct}), len(direct)) == (11, 128)

        with host.set_up("--wrap"):
            await host.launch(flags=patient)
            assert mcp_tools(host) == direct

        renamed = {name.replace("mcp__", "mcp__trunkline__", 1): it for name, it in direct.items()}
        with host.set_up("--config", str(world.home / host.family.servers_file)):
            for _ in range(LAUNCHES):
                await host.launch()
                assert nameless(mcp_tools(host)) == nameless(renamed)
