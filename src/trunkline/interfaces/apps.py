"""MCP Apps: what a client's capabilities and a tool's `_meta` say of them. No I/O."""

from trunkline.events.record import Json
from trunkline.interfaces.connection import Target
from trunkline.wire import codec

PAGE_SCHEME = "ui://"

_EXTENSION = "io.modelcontextprotocol/ui"
_PAGE_TYPE = "text/html;profile=mcp-app"
_OLD_PAGE_KEY = "ui/resourceUri"

APPS_CAPABILITY: Json = {"extensions": {_EXTENSION: {"mimeTypes": [_PAGE_TYPE]}}}


def shows_apps(capabilities: object) -> bool:
    if not isinstance(capabilities, dict) or "extensions" not in capabilities:
        return False
    types = _table(capabilities["extensions"], _EXTENSION).get("mimeTypes")
    return isinstance(types, list) and _PAGE_TYPE in types


def apps_capability_of(target: Target) -> Json:
    """For the gateway's own requests to a server, which may offer other things to a host of apps."""
    declared = codec.decode(target.capabilities, target.address.limits.max_nesting)
    return APPS_CAPABILITY if shows_apps(declared) else {}


def page_of(tool: Json) -> str | None:
    """The URI of the page that shows the tool's result."""
    meta = _table(tool, "_meta")
    uri = _table(meta, "ui").get("resourceUri", meta.get(_OLD_PAGE_KEY))
    return uri if isinstance(uri, str) and uri.startswith(PAGE_SCHEME) else None


def is_visible_to(caller: str, tool: object) -> bool:
    """`caller` is "model" or "app"."""
    callers = _table(_table(tool, "_meta"), "ui").get("visibility")
    return caller in callers if isinstance(callers, list | str) else True


def with_page(tool: Json, uri: str) -> Json:
    """Hosts have had several keys for the page, so it changes under each."""
    old = page_of(tool)

    def changed(table: Json) -> Json:
        return {key: uri if it == old else it for key, it in table.items()}

    meta = changed(tool["_meta"])
    return tool | {"_meta": meta | {"ui": changed(ui)} if (ui := _table(meta, "ui")) else meta}


def only_for(caller: str, tool: Json) -> Json:
    """`caller` is "model" or "app"."""
    meta = _table(tool, "_meta")
    return tool | {"_meta": meta | {"ui": _table(meta, "ui") | {"visibility": [caller]}}}


def _table(parent: object, key: str) -> Json:
    return found if isinstance(parent, dict) and isinstance(found := parent.get(key), dict) else {}
