"""`initialize`: what the editor can do, and what it is told. Imports little, since the editor is waiting."""

from typing import Any

from msgspec import Struct, field

from trunkline import __version__
from trunkline.wire import rpc
from trunkline_acp.capabilities import GATEWAY, ZEDS_LOGIN, advertises, others_meta
from trunkline_acp.front.capabilities import agent_capabilities, handshake_meta
from trunkline_acp.front.login_methods import agents_methods, own_method


class Abilities(Struct, frozen=True):
    notices: bool = False
    compaction: bool = False
    subagents: bool = False
    forms: bool = False
    urls: bool = False
    plans: bool = False
    switches: bool = False
    terminal_cards: bool = False
    terminal_login: bool = False
    login_extensions: dict[str, object] = field(default_factory=dict)
    zeds_terminal_login: bool = False
    reads_files: bool = False
    writes_files: bool = False
    runs_commands: bool = False
    is_gateway: bool = False
    extensions: dict[str, object] = field(default_factory=dict)
    """The `_meta` of its capabilities, less what the gateway acts on itself."""

    def for_agent(self) -> dict[str, Any]:
        """The keys of `clientCapabilities` that an agent behind the gateway may rely on."""
        files = {"readTextFile": self.reads_files, "writeTextFile": self.writes_files}
        offered: dict[str, Any] = {"fs": files, "terminal": self.runs_commands}
        if asks := [mode for mode, has in (("form", self.forms), ("url", self.urls)) if has]:
            offered["elicitation"] = {mode: {} for mode in asks}
        if self.plans:
            offered["plan"] = {}
        if self.terminal_login or self.login_extensions:
            offered["auth"] = {"terminal": self.terminal_login, "_meta": self.login_extensions}
        return offered | {"_meta": self.extensions | ({ZEDS_LOGIN: True} if self.zeds_terminal_login else {})}


def read_abilities(params: dict[str, Any]) -> Abilities:
    def has(*path: str) -> bool:
        return advertises(params, "clientCapabilities", *path)

    if type(params.get("protocolVersion")) is not int:
        raise rpc.RpcError(rpc.INVALID_PARAMS, "initialize needs a whole number as protocolVersion. Send 1.")
    return Abilities(
        notices=has("session", "notices"),
        compaction=has("session", "compaction"),
        subagents=has("subagents"),
        forms=has("elicitation", "form"),
        urls=has("elicitation", "url"),
        plans=has("plan"),
        switches=has("session", "configOptions", "boolean"),
        terminal_cards=has("_meta", "terminal_output") and not has("_meta", GATEWAY),
        terminal_login=has("auth", "terminal"),
        login_extensions=others_meta(params, "clientCapabilities", "auth"),
        zeds_terminal_login=has("_meta", ZEDS_LOGIN),
        reads_files=has("fs", "readTextFile"),
        writes_files=has("fs", "writeTextFile"),
        runs_commands=has("terminal"),
        is_gateway=has("_meta", GATEWAY),
        extensions={
            key: it
            for key, it in others_meta(params, "clientCapabilities").items()
            if not key.startswith("terminal")
        },
    )


def initialize_result(
    abilities: Abilities, engines: dict[str, Any] | None, logins: dict[str, Any] | None, *, is_agent: bool
) -> dict[str, Any]:
    """`engines` is the engine's last remembered answer, and `logins` its last to such an editor."""
    methods = agents_methods(logins) if logins else [own_method(abilities.for_agent(), is_for_agent=is_agent)]
    return {
        "protocolVersion": 1,
        "agentCapabilities": agent_capabilities(engines),
        "authMethods": methods,
        "agentInfo": {"name": "trunkline", "title": "Trunkline", "version": __version__},
        "_meta": handshake_meta(engines),
    }
