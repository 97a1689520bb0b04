"""The command that starts each MCP gateway in front of the echo server."""

import shlex
from pathlib import Path

from conformance.bench.isolation import is_isolated
from conformance.bench.processes import HERE, echo_server, program
from tests.support.world import TRUNKLINE

DIRECT, FLOOR, FASTMCP, SUPERGATEWAY = "Direct", "Floor", "FastMCP", "supergateway"
OURS, OURS_MODERN, WRAP = "Trunkline", "Trunkline, 2026-07-28", "Trunkline wrap"
PYPI_PROXY, NPM_PROXY = "mcp-proxy (PyPI)", "mcp-proxy (npm)"
OUTSIDERS = (FASTMCP, PYPI_PROXY, NPM_PROXY, SUPERGATEWAY)
FASTMCP_ENV = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}


def config(world, servers=1, tools=1, entry=None, **settings):
    """The rule and the secret give the gate and redaction work to do. All else is as by default."""
    command, *arguments = echo_server(tools)
    entry = {"command": command, "env": {"API_TOKEN": "bench-0123456789abcdef"}, **(entry or {})}
    # Equal entries could share a process.
    entries = {f"s{number}": entry | {"args": [*arguments, str(number)]} for number in range(servers)}
    rules = [{"tool": "*__echo*", "action": "allow"}]
    return world.config({"mcpServers": entries, "rules": rules, **settings})


def trunkline(world, port=None, **settings):
    return [TRUNKLINE, "mcp", *(["--http", str(port)] if port else []), *config(world, **settings)]


def wrap(*flags):
    return [TRUNKLINE, "wrap", "--name", "echo", *flags, "--", *echo_server()]


def on_stdio(world):
    return {
        DIRECT: echo_server(),
        FLOOR: program("stdio_floor", "asyncio", *echo_server()),
        f"{FLOOR} on uvloop": program("stdio_floor", "uvloop", *echo_server()),
        OURS: trunkline(world),
        WRAP: wrap(),
        FASTMCP: _fastmcp("stdio"),
    }


def on_http(world, port):
    pypi_proxy, node_bin = str(HERE / ".venv/mcp-proxy/bin/mcp-proxy"), HERE / "node_modules/.bin"
    address = ["--host", "127.0.0.1", "--port", str(port)]
    return {
        FLOOR: program("http_floor", port, *echo_server()),
        OURS: trunkline(world, port),
        OURS_MODERN: trunkline(world, port),
        FASTMCP: _fastmcp(port),
        PYPI_PROXY: [pypi_proxy, *address, "--log-level", "ERROR", "--", *echo_server()],
        NPM_PROXY: [
            str(node_bin / "mcp-proxy"),
            *address,
            "--server",
            "stream",
            "--no-eventStore",
            "--",
            *echo_server(),
        ],
        SUPERGATEWAY: [
            *(str(node_bin / "supergateway"), "--stdio", shlex.join(echo_server()), "--port", str(port)),
            *("--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"),
        ],
    }


def obstacle(name, command):
    """Why this rival cannot run here, if it cannot."""
    if not Path(command[0]).exists():
        return "`make bench` has not installed it"
    if name == SUPERGATEWAY and not is_isolated():
        return "it listens on every interface, and there is no private network namespace"
    return None


def _fastmcp(place):
    return program("fastmcp_proxy", place, *echo_server(), python=HERE / ".venv/fastmcp/bin/python")
