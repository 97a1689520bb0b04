"""The demo's MCP server: a shop that crashes twice, and writes down every order that it really takes.

Its first process dies with a request unread in its pipe. Its second dies after charging a card, before it
answers. Its third is a new version with one more tool.
"""

import json
import select
import sys
from pathlib import Path
from typing import Any, NoReturn

LEDGER = Path("ledger.txt")
_STARTS = Path("starts.txt")


def _tool(name: str, description: str) -> dict[str, Any]:
    return {"name": name, "description": description, "inputSchema": {"type": "object"}}


def _crash(reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(3)


def _run(tool: str, arguments: dict[str, Any]) -> str:
    if tool == "list_charges":
        return ", ".join(line for line in LEDGER.read_text().splitlines() if line.startswith("charge"))
    with LEDGER.open("a") as ledger:
        print(tool, *arguments.values(), file=ledger)
    if tool == "charge":
        _crash("lost the database connection")
    return f"ordered {arguments['item']}"


def main() -> None:
    life = int(_STARTS.read_text()) + 1 if _STARTS.exists() else 1
    _STARTS.write_text(str(life))
    tools = [_tool("order", "Order an item."), _tool("charge", "Charge the customer's card.")]
    if life >= 3:
        tools.append(_tool("list_charges", "List the charges made."))
    for line in sys.stdin:
        request = json.loads(line)
        params = request.get("params", {})
        result: dict[str, Any]
        match request["method"]:
            case "initialize":
                identity = {"name": "shop", "version": str(life)}
                result = {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {}},
                    "serverInfo": identity,
                }
            case "tools/list":
                result = {"tools": tools}
            case "tools/call":
                result = {"content": [{"type": "text", "text": _run(params["name"], params["arguments"])}]}
            case "server/discover":
                result = {"supportedVersions": ["2025-11-25"]}
            case _:
                continue
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
        if life == 1 and request["method"] == "tools/call":
            select.select([sys.stdin], [], [])
            _crash("out of memory")


if __name__ == "__main__":
    main()
