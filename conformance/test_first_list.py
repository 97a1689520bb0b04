"""The first list of a real host that lists only once, while none of its servers is up."""

import asyncio

from conformance.peers.hosts import real_host
from tests.support.world import TRUNKLINE, server, tool
from trunkline.cli.setup.remembering import EntryStart, remember
from trunkline.config.hosts.known import CODEX


async def test_codex_gets_all_113_tools_of_11_servers_from_what_setup_remembered(world):
    names = {f"s{n}": [f"t{it}" for it in range(n, 113, 11)] for n in range(11)}
    servers = {
        name: server("--start-when", "go", "--tools", world.write_json(f"{name}.json", list(map(tool, own))))
        for name, own in names.items()
    }
    command = [TRUNKLINE, "mcp", *world.config({"mcpServers": servers})]
    world.release()
    assert await asyncio.to_thread(
        remember, CODEX, [EntryStart("trunkline", command, world.env, world.project)]
    )
    (world.project / "go").unlink()
    with real_host("codex", world) as host:
        host.family.add_server("trunkline", command, 30)
        await host.run()
        wanted = {host.family.tool_name("trunkline", f"{name}__{it}") for name in names for it in names[name]}
        assert len(wanted.intersection(host.model.tools())) == 113
