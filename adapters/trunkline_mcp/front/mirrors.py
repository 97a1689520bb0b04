"""Checks that a modern request's HTTP headers say what its body says. No I/O."""

from collections.abc import Mapping

from trunkline.events.record import Json
from trunkline.hub.roster import Roster
from trunkline.wire import rpc
from trunkline_mcp import headers, protocol
from trunkline_mcp.front import eras


def check_mirrors(given: Mapping[str, str], method: str, params: Json, roster: Roster) -> None:
    version = protocol.meta_of(params).get(protocol.VERSION_KEY)
    if isinstance(version, str):
        _require(given, "MCP-Protocol-Version", version)
    eras.check_modern(params)
    _require(given, "Mcp-Method", method)
    if (name := headers.name_of(method, params)) is not None:
        _require(given, "Mcp-Name", name)
    route = roster.usable.get(name or "") if method == "tools/call" else None
    if route and isinstance(arguments := params.get("arguments"), dict):
        schema = route.definition["inputSchema"]
        if (mirrored := headers.param_headers(schema, arguments)) and not headers.header_flaw(schema):
            for header, value in mirrored.items():
                _require(given, header, headers.decode_value(value))


def _require(given: Mapping[str, str], header: str, expected: str) -> None:
    try:
        matches = headers.decode_value(given[header.lower()].strip()) == expected
    except (KeyError, ValueError):
        matches = False
    if not matches:
        raise rpc.RpcError(
            protocol.HEADER_MISMATCH, f"The {header} header is missing, or differs from the body"
        )
