"""Eleven published MCP servers, as a config lists them."""

from pathlib import Path

from conformance.peers.families import program

_CONFORMANCE = Path(__file__).parents[1]
# These servers want a key in order to start. They use it, and the network, only in a call, and none is made.
_KEYS = {
    "brave-search": ["BRAVE_API_KEY"],
    "github": ["GITHUB_PERSONAL_ACCESS_TOKEN"],
    "gitlab": ["GITLAB_PERSONAL_ACCESS_TOKEN"],
    "google-maps": ["GOOGLE_MAPS_API_KEY"],
    "slack": ["SLACK_BOT_TOKEN", "SLACK_TEAM_ID"],
}
MADE_UP_KEYS = {key: "any-text" for keys in _KEYS.values() for key in keys}


def real_servers(project):
    commands = {
        "everything": [str(_CONFORMANCE / "node_modules/.bin/mcp-server-everything")],
        "filesystem": [str(_CONFORMANCE / "node_modules/.bin/mcp-server-filesystem"), project],
        "git": [str(_CONFORMANCE / ".venv/bin/mcp-server-git")],
        "playwright": [program("servers", ".bin/playwright-mcp")],
    }
    for name in (*_KEYS, "memory", "sequential-thinking"):
        commands[name] = [program("servers", f".bin/mcp-server-{name}")]
    return {
        name: {"command": it[0], "args": it[1:], "env_vars": _KEYS.get(name, [])}
        for name, it in commands.items()
    }
