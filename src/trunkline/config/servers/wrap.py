"""What `trunkline wrap` was told to serve."""

import re

from msgspec import Struct

from trunkline.config.entries import ServerConfig
from trunkline.config.secrets import looks_secret

DEADLINES = ("tool_timeout_sec", "max_call_sec", "startup_timeout_sec")
# The host has deadlines of its own, and ours must not cut off what would work directly.
WRAP_DEFAULTS = ServerConfig(tool_timeout_sec=10**8, max_call_sec=10**8, startup_timeout_sec=10**8)
# Of the config's entry. Its other keys say how a server is launched, or would change how it looks.
TAKEN = {
    *DEADLINES,
    *("enabled_tools", "disabled_tools", "repeats", "trust_annotations", "start"),
    *("max_concurrency", "max_tools", "hold_changes"),
}

# A wrap has all its host's variables, and many change with each launch. If those counted, a restart would
# forget every doubt and key, and a call could run twice.
_SAYS_WHERE = re.compile(
    r"(^|_|^PG)(UR[IL]|DSN|ENDPOINT|HOST|PORT|SERVER|DB|DATABASE|SCHEMA|CONNECTION|ENV|ENVIRONMENT|STAGE|PROFILE|"
    r"REGION|CLUSTER|KUBECONFIG|CONTEXT|NAMESPACE|PROJECT|ACCOUNT|TENANT|ORG|WORKSPACE|BUCKET)($|_)"
)
_OF_THE_SESSION = re.compile(
    r"_*(CLAUDE|ANTHROPIC|CODEX|GEMINI|OPENCODE|CURSOR|VSCODE|ZED|TRUNKLINE|SSH|DBUS|XDG|GNOME|I?TERM|KITTY|"
    r"KONSOLE|WEZTERM|CMUX|WT|VIRTUAL_ENV|CONDA|NPM|RUNNER|GITHUB_ENV|.*PROXY)(_|$)"
)


class Wrap(Struct, frozen=True):
    name: str
    argv: tuple[str, ...]
    env: dict[str, str]
    shows_apps: bool = False
    """The user says so of the host, whatever that declares."""


def destination(env: dict[str, str]) -> dict[str, str]:
    """Those of a wrap's variables whose names say which system its server works on."""
    return {
        name: env[name]
        for name in sorted(env)
        if _SAYS_WHERE.search(name.upper())
        and not (_OF_THE_SESSION.match(name.upper()) or looks_secret(name))
    }
