"""The methods that both eras have."""

import re

from conformance.mcp_fixture.prompts import PROMPTS
from conformance.mcp_fixture.steps import Call, Refusal
from conformance.mcp_fixture.tools import TOOLS
from tests.support.world import PIXEL

IDENTITY = {"name": "trunkline-fixture", "version": "1"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Words that never change"},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Words to watch"},
}
TEMPLATE = "test://template/{id}/data"


def read(uri, not_found):
    if uri in RESOURCES:
        return {"uri": uri, **RESOURCES[uri]}
    if match := re.fullmatch(TEMPLATE.format(id="([^/]+)"), uri):
        return {"uri": uri, "mimeType": "text/plain", "text": f"Record {match[1]}"}
    raise Refusal(not_found, "No such resource", uri=uri)


def serve(method, params, capabilities, not_found):
    """`not_found` is the era's code for a missing resource."""
    match method:
        case "tools/list":
            return {"tools": [definition for definition, _ in TOOLS.values()]}
        case "prompts/list":
            return {"prompts": [definition for definition, _ in PROMPTS.values()]}
        case "tools/call" | "prompts/get":
            known = TOOLS if method == "tools/call" else PROMPTS
            if params["name"] not in known:
                raise Refusal(-32602, f"Nothing is called {params['name']}")
            _, handler = known[params["name"]]
            return handler(Call(params.get("arguments", {}), capabilities))
        case "resources/list":
            return {"resources": [{"uri": uri, "name": uri.removeprefix("test://")} for uri in RESOURCES]}
        case "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": TEMPLATE, "name": "record"}]}
        case "resources/read":
            return {"contents": [read(params["uri"], not_found)]}
        case "completion/complete":
            return {"completion": {"values": [params["argument"]["value"] + end for end in ("ed", "ing")]}}
    raise Refusal(-32601, f"No method {method}")
