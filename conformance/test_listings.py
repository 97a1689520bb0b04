"""Whatever one server lists, the real SDKs accept the merged lists, and lose nothing of another server's.

Each SDK is one process, which lists again after each of the odd server's `LISTING_ROUNDS` stages.
"""

import os
import random
from functools import partial

import pytest
from jsonschema import Draft202012Validator

from conformance.real_clients import python_sdk, typescript_sdk
from tests.support.mcp_clients import listing_server, said
from tests.support.world import TRUNKLINE, tool

ROUNDS = int(os.environ.get("LISTING_ROUNDS", "8"))
SEED = int(os.environ.get("LISTING_SEED", "1"))
ITEMS = 60
LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
}
SOUND = tool("sound", description="Sound.", outputSchema={"type": "object", "required": ["a"]})
JUNK = [None, True, False, 0, -1, 1.5, 2**70, "", "x", "é\ud83d", [], [None], ["a", "a"], {}, {"a": None}]
PATTERN_PARTS = [*"a.*+?|^$()[]{}-", r"\d", r"\-", r"\_", r"\p{L}", r"\p{Foo}", r"\1", r"\k<n>", r"\u{61}"]
PATTERN_PARTS += [r"\Z", r"\c", "{2}", "{2,1}", "{,2}"]
PATTERN_PARTS += [
    "(?<n>a)",
    "(?P<n>a)",
    "(?i)",
    "(?i:a)",
    "(?=a)",
    "(?<!a)",
    r"[\w-a]",
    "[b-a]",
    r"\b",
    r"\0",
]
REFERENCES = ["#", "#/", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/anyOf/0", "#/x-own", "#/%", "#a", "a"]
KEYWORDS = """minimum exclusiveMinimum multipleOf maxLength minItems uniqueItems const default examples title
description $schema $comment $async id formatMinimum discriminator $dynamicRef $recursiveRef nullable"""


class Odd(random.Random):
    def or_junk(self, value, rate=0.15):
        return self.choice(JUNK) if self.random() < rate else value

    def some(self, **fields):
        return {key: self.or_junk(it) for key, it in fields.items() if self.random() < 0.6}

    def pattern(self):
        return "".join(self.choices(PATTERN_PARTS, k=self.randint(1, 3)))

    def schema(self, depth=2):
        def inner():
            return self.or_junk(self.schema(depth - 1), 0.05) if depth else {}

        def named():
            return {name: inner() for name in self.sample(["a", "b", "id", "$ref", "x[]"], 2)}

        makers = {
            "type": lambda: self.choice(["object", "array", "string", "int", ["string", "null"]]),
            "$ref": lambda: self.choice(REFERENCES),
            "pattern": self.pattern,
            "patternProperties": lambda: {self.pattern(): inner()},
            "format": lambda: self.choice(["date", "uri", "int32", "own"]),
            "items": lambda: self.choice([inner(), [inner()]]),
            **dict.fromkeys(["required", "enum"], lambda: ["a"]),
            **dict.fromkeys(["$id", "$anchor", "$dynamicAnchor"], lambda: self.choice(["a", "#a", "a://b"])),
            **dict.fromkeys(["properties", "$defs", "dependencies"], named),
            **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [inner(), inner()]),
            **dict.fromkeys(["not", "if", "then", "additionalProperties", "contains", "x-own"], inner),
        }
        schema = {
            key: self.or_junk(makers[key](), 0.05) for key in self.sample([*makers], self.randint(0, 2))
        }
        return schema | ({self.choice(KEYWORDS.split()): self.choice(JUNK)} if self.random() < 0.2 else {})

    def top(self):
        inner = self.schema(1)
        for _ in range(self.choice([40, 90]) if self.random() < 0.02 else 0):  # Within `max_nesting`.
            inner = {"properties": {"a": inner}}
        return {"type": "object", "properties": {"a": inner}, "$defs": {"a": self.schema(1)}}

    def item(self, id_key, place):
        moments = ["2026-01-02T03:04:05Z", "2026-01-02T03:04:05", "2026-02-30T00:00:00Z", "2026-01-02"]
        hints = self.some(title="T", readOnlyHint=True, audience=["user", "x"], priority=0.5)
        fields = self.some(
            name=f"n{place}",
            title="T",
            description="D",
            mimeType="text/plain",
            size=3,
            icons=[self.or_junk(self.some(src="a://b", sizes=["1x1"], theme="dark", mimeType="a/b"))],
            annotations=hints | self.some(lastModified=self.choice(moments)),
            execution=self.some(taskSupport="optional"),
            arguments=[self.or_junk(self.some(name="a", title="T", description="D", required=True))],
            inputSchema=self.top() | self.schema(),
            outputSchema=self.choice([self.top() | self.schema(), {"type": "object"} | self.schema()]),
            _meta={},
        )
        identity = f"n{place}" if id_key == "name" else f"odd://{place}"
        return self.or_junk(fields | {id_key: self.or_junk(identity, 0.03)}, 0.02)

    def stage(self):
        stage = {
            method: {key: [self.item(id_key, place) for place in range(ITEMS)]}
            for method, (key, id_key) in LISTS.items()
        }
        stage["tools/list"]["tools"].append(tool("next"))
        return stage


def gateway_for(world, servers):
    flags = world.config({"mcpServers": servers, "limits": {"server_wait_sec": 30}})
    return {"command": str(TRUNKLINE), "args": ["mcp", *flags], "cwd": str(world.project)}


def identities(items, id_key):
    return {it[id_key] for it in items if isinstance(it, dict) and isinstance(it.get(id_key), str)}


@pytest.mark.parametrize(
    ("sdk", "check_schemas"),
    [
        (typescript_sdk, True),
        (typescript_sdk, False),
        (partial(python_sdk, mode="legacy"), False),
        (partial(python_sdk, mode="auto"), True),
    ],
    ids=["typescript", "typescript unchecked", "python legacy unchecked", "python modern"],
)
async def test_the_sdks_accept_whatever_one_server_lists(world, sdk, check_schemas):
    odd = Odd(SEED)
    stages = [{"tools/list": {"tools": [tool("next")]}}, *(odd.stage() for _ in range(ROUNDS))]
    servers = {
        "odd": listing_server(world, *stages, era="legacy", check_schemas=check_schemas),
        "other": listing_server(world, {"tools/list": {"tools": [SOUND]}}, name="other"),
    }
    steps = [("tools/call", {"name": "odd__next", "arguments": {}}), *((method, {}) for method in LISTS)]
    outcomes = await sdk(world, gateway_for(world, servers), steps * ROUNDS)
    assert [it["error"] for it in outcomes if "error" in it] == []
    kept = 0
    for place, stage in enumerate(stages[1:]):
        results = [it["result"] for it in outcomes[place * len(steps) + 1 :][: len(LISTS)]]
        *tools, sound = results[0]["tools"]
        assert sound == SOUND | {"name": "other__sound"}
        assert len(tools) == len(identities(stage["tools/list"]["tools"], "name") - {""})
        kept += sum("outputSchema" in it for it in tools)
        for result, (method, (key, id_key)) in list(zip(results, LISTS.items(), strict=True))[1:]:
            assert len(result[key]) == len(identities(stage[method][key], id_key))
        for schema in [it["inputSchema"] for it in tools if check_schemas and sdk is typescript_sdk]:
            assert not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}
            Draft202012Validator.check_schema(schema, format_checker=None)
    assert kept >= ROUNDS  # Or leaving out every output schema would pass.


async def test_directly_the_typescript_sdk_refuses_such_lists(world):
    entry = listing_server(world, Odd(SEED).stage(), era="legacy") | {"cwd": str(world.project)}
    assert all("error" in it for it in await typescript_sdk(world, entry, [(it, {}) for it in LISTS]))


async def test_tools_from_public_bug_reports_are_listed_and_called(world):
    dangling = {"type": "object", "properties": {"screen": {"$ref": "#/$defs/ScreenInstance"}}}
    untyped = {"type": "object", "properties": {"tags": {"type": "array"}, "$.xgafv": {"type": "string"}}}
    tools = [tool("a", outputSchema=dangling), tool("b", inputSchema=untyped), tool("c", inputSchema=None)]
    direct = listing_server(world, {"tools/list": {"tools": tools[:1]}}, era="legacy", name="direct")
    [refused] = await typescript_sdk(world, direct | {"cwd": str(world.project)}, [("tools/list", {})])
    assert "can't resolve reference" in refused["error"]["message"]

    servers = {"s": listing_server(world, {"tools/list": {"tools": tools}})}
    arguments = {"tags": [1], "$.xgafv": "2"}
    calls = [("tools/call", {"name": f"s__{it}", "arguments": arguments}) for it in "abc"]
    listed, *results = await typescript_sdk(world, gateway_for(world, servers), [("tools/list", {}), *calls])
    rewritten = listed["result"]["tools"][1]
    assert rewritten["inputSchema"]["properties"] == {"tags": {"type": "array", "items": {}}}
    assert "$.xgafv" in rewritten["description"]
    assert [said(it["result"]) for it in results] == [arguments] * 3
