"""Two servers, and one user's wishes for them in the spelling of each host.

The user denies `drop`, wants to be asked about `refund`, says nothing of `ship`, and approves the rest.
The shop gets its token by name, dies in each `die`, and never answers `hold`.
"""

import sys

from tests.support.world import SERVER, tool

TOKEN = "token-of-the-shop"
INSTRUCTIONS = "Count each order in cents."
ORDER = {
    "type": "object",
    "properties": {
        "order": {
            "type": "integer",
            "minimum": 0,
            "description": "The order\N{RIGHT SINGLE QUOTATION MARK}s number.",
        },
        "until": {"type": "string"},
        "speed": {"enum": ["post", "courier"], "default": "post"},
        "note": {"anyOf": [{"$ref": "#/$defs/note"}, {"type": "null"}]},
    },
    "$defs": {"note": {"type": "string", "maxLength": 80}},
    "required": ["order"],
    "additionalProperties": False,
}
APPROVED = ("environment", "find.order", "die", "hold", "cancel")
TIMEOUT_SEC = 10
TOOLS = {
    "shop": [
        tool(
            name, title=name.title(), description=f"This is {name}.\n\nIt takes an order.", inputSchema=ORDER
        )
        for name in (*APPROVED, "drop", "refund", "ship")
    ],
    "slow": [tool("peek", description="Looks.", inputSchema=ORDER, annotations={"readOnlyHint": True})],
}
SERVER_OF = {it["name"]: server for server, tools in TOOLS.items() for it in tools}


def claude(family, commands):
    entries = {name: {"command": it[0], "args": it[1:]} for name, it in commands.items()}
    entries["shop"]["env"] = {"SHOP_TOKEN": "${SHOP_TOKEN}"}
    family.env["MCP_TOOL_TIMEOUT"] = str(TIMEOUT_SEC * 1000)
    family.files[family.servers_file]["mcpServers"] = entries
    family.files[".claude/settings.json"]["permissions"] |= {
        "allow": [
            "mcp__slow",
            *(f"mcp__shop__{it.replace('.', '_')}" for it in (*APPROVED, "drop", "refund")),
        ],
        "ask": ["mcp__shop__refund"],
        "deny": ["mcp__shop__drop"],
    }


def codex(family, commands):
    entries = {name: {"command": it[0], "args": it[1:]} for name, it in commands.items()}
    approvals = dict.fromkeys((*APPROVED, "drop"), "approve") | {"refund": "prompt"}
    entries["shop"] |= {
        "env_vars": ["SHOP_TOKEN"],
        # Codex does not say why it cancels, so only a late cancel can be told from a person's.
        "tool_timeout_sec": 21,
        "disabled_tools": ["drop"],
        "tools": {name: {"approval_mode": it} for name, it in approvals.items()},
    }
    entries["slow"]["default_tools_approval_mode"] = "approve"
    family.files[family.servers_file]["mcp_servers"] = entries


def gemini(family, commands):
    entries = {name: {"command": it[0], "args": it[1:]} for name, it in commands.items()}
    entries["shop"] |= {"env": {"SHOP_TOKEN": "$SHOP_TOKEN"}, "excludeTools": ["drop"]}
    entries["shop"]["timeout"] = TIMEOUT_SEC * 1000
    entries["slow"]["trust"] = True
    decisions = dict.fromkeys((*APPROVED, "drop"), "allow") | {"refund": "ask_user"}
    rules = [
        {"mcpName": "shop", "toolName": name, "decision": it, "priority": 100}
        for name, it in decisions.items()
    ]
    family.files[family.servers_file]["mcpServers"] = entries
    family.files[".gemini/policies/mine.toml"] = {"rule": rules}


def opencode(family, commands):
    entries = {name: {"type": "local", "command": it} for name, it in commands.items()}
    entries["shop"] |= {"environment": {"SHOP_TOKEN": "{env:SHOP_TOKEN}"}, "timeout": TIMEOUT_SEC * 1000}
    settings = family.files[family.servers_file]
    settings["permission"] |= {"shop_drop": "deny", "shop_refund": "ask"}
    settings |= {"mcp": entries, "experimental": {"continue_loop_on_deny": True}}


def commands_in(world):
    def command(name):
        tools = world.write_json(f"{name}.json", TOOLS[name])
        return [sys.executable, "-IS", SERVER, "--tools", tools, "--log", str(world.root / f"{name}.log")]

    return {
        "shop": [*command("shop"), "--instructions", INSTRUCTIONS],
        # Longer than Claude Code and Codex wait by themselves.
        "slow": ["sh", "-c", 'sleep 3; exec "$@"', "sh", *command("slow")],
    }
