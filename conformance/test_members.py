"""A real host connects to a team's gateway by the entry that `trunkline setup --url` writes."""

import re

import pytest

from conformance.peers.families import HOSTS
from conformance.peers.hosts import real_host
from tests.support.world import family_of, living, server, until

TOKEN = "the-token-of-a-member"


@pytest.mark.parametrize("name", HOSTS)
async def test_a_hosts_own_mcp_list_shows_the_gateway(world, serve, name):
    gateway = await serve("http", {"files": server()}, clients={"ada": {"token": TOKEN}})
    with real_host(name, world) as host:
        env = host.family.prepare() | {"TEAM_TOKEN": TOKEN}
        with host.set_up("--url", gateway.url, "--token-env", "TEAM_TOKEN"):
            log = world.root / "host.log"
            process = await world.spawn("mcp", "list", program=host.family.host("")[0], env=env, log=log)
            try:
                printed = (await process.communicate(b""))[0].decode() + log.read_text()
            finally:
                for each in living(family_of(process)):
                    each.kill()
    # Codex lists its entries without connecting.
    wanted = r"team .*TEAM_TOKEN +enabled +Bearer token" if name == "codex" else r"team\b.*\b[Cc]onnected"
    assert re.search(wanted, re.sub(r"\x1b\[[\d;]*m", "", printed)), printed
    # The gateway starts a copy to check the server, and another once it has taken a client's token.
    assert name == "codex" or await until(lambda: len(world.server_log("start")) == 2)
