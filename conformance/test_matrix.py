"""Every front on every engine, through real processes, and docs/boundaries.md held against them."""

import asyncio
import contextlib
import json
import re
from pathlib import Path

import psutil
import pytest

from conformance.boundaries.engines import ENGINES, OWN
from conformance.boundaries.fronts import FRONTS
from tests.support.world import SERVER, mcp, read_lines, server, tool, until
from trunkline.events.laws import check_laws

PIECES = ["One, ", "two, ", "two, ", "three."]
ECHO = {"text": ["{result}"]}
SCRIPT = {
    "plain": [{"reasoning": "Counting.", "text": PIECES}],
    "<call>": [mcp("files__big", size=9), mcp("files__echo", word="hi"), ECHO],
    "<allowed>": [mcp("files__peek"), ECHO],
    "<refused>": [mcp("files__peek"), ECHO],
    "<own yes>": [OWN, ECHO],
    "<own no>": [OWN, ECHO],
    "<no>": [mcp("gone__echo"), ECHO],
    "<unknown>": [mcp("files__die"), ECHO],
    "<yes>": [mcp("files__progress", steps=1, then="die"), ECHO],
    "<cancel>": [mcp("files__hold", until="never", n=1), ECHO],
    "<crash>": [mcp("files__hold", until="never", n=2), ECHO],
    "<retool>": [mcp("files__retool", tools=[tool("echo", description="New"), tool("fresh")]), ECHO],
    "<fresh>": [mcp("files__fresh", word="new"), ECHO],
}
TOOLS = ["big", "die", "echo", "hold", "peek", "progress", "retool"]
SETTINGS = {
    "mcpServers": {
        "files": server("--tools", "tools.json"),
        "gone": server(
            "--down-while", "down", "--log", "gone.log", tool_timeout_sec=0.2, enabled_tools=["echo"]
        ),
    },
    "rules": [{"tool": "files__peek", "action": "ask"}, {"tool": "*", "action": "allow"}],
}
VERDICTS = {
    "no": ("gone__echo", "unavailable", True),
    "unknown": ("files__die", "connection_closed", False),
    "yes": ("files__progress", "connection_closed", False),
}
# What is on the wire if a front carries the fact, however it spells it.
TRACES = {
    "Text, piece by piece": '"three."',
    "Reasoning": "Counting.",
    "A call's result": "x" * 9,
    "Permission": "",
    '"Always allow"': "allow_always",
    "Who settled a permission": '"settlement"',
    "Cancel": "",
    "An engine's crash": "",
    "Failure class and verdict": "",
    "Roster delta": "",
    "The new roster, with its definitions": '"name": "files__fresh", "server"',
}


def documented(front):
    page = (Path(__file__).parents[1] / "docs/boundaries.md").read_text()
    table = page.partition("## What each front carries\n\n")[2].partition("\n\n")[0]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.split("\n"))
    column = [name.lower() for name in header].index(front)
    return {row[0]: row[column] for row in rows}


def is_in(wire, span):
    return all(json.dumps(key) in wire for key in re.findall(r"[\w/]+", span))


async def take_down(world):
    def starts():
        return read_lines(world.project / "gone.log")

    (world.project / "down").touch()
    psutil.Process(starts()[0]["pid"]).kill()
    await until(lambda: len(starts()) > 1)


async def interrupted(world, front, prompt, interrupt):
    calls = len(world.ran())
    run = asyncio.ensure_future(front.run(prompt))
    await until(lambda: len(world.ran()) > calls)
    interrupt()
    seen = await run
    ((name, is_error, failure),) = seen.calls
    assert (name, is_error, failure["kind"], failure["delivered"]) == (
        "files__hold",
        True,
        "cancelled",
        "unknown",
    )
    return seen


def kill_engine(front):
    def is_engine(child):
        """The server that is down keeps starting, so a child may be dead, or still a copy of the gateway."""
        with contextlib.suppress(psutil.NoSuchProcess):
            words = child.cmdline()
            return words and words != gateway.cmdline() and not {SERVER, "trunkline-watcher"} & set(words)

    gateway = psutil.Process(front.process.pid)
    (engine,) = filter(is_engine, gateway.children())
    engine.kill()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", FRONTS)
async def test_cell(world, model, name, engine):
    (world.project / "tools.json").write_text(json.dumps([tool(it) for it in TOOLS]))
    front = FRONTS[name]()
    await front.start(world, ENGINES[engine](world, model, SCRIPT), SETTINGS)
    try:
        await walk(world, front)
    finally:
        await front.close()
    for stream in world.streams():
        check_laws(stream)

    wire, table = json.dumps(front.wire), documented(name)
    assert list(table) == list(TRACES)
    for fact, cell in table.items():
        assert (TRACES[fact] in wire) == (not cell.startswith("No")) or not TRACES[fact], fact
        assert all(is_in(wire, span) for span in re.findall(r"`(.+?)`", cell)), fact


async def walk(world, front):
    seen = await front.run("plain")
    assert (seen.ending, seen.text, seen.calls) == ("completed", "".join(PIECES), [])

    seen = await front.run("<call>")
    assert seen.calls == [("files__big", False, None), ("files__echo", False, None)]
    assert '"hi"' in seen.text
    assert (await front.run("<allowed>", allow=True)).calls == [("files__peek", False, None)]
    seen = await front.run("<refused>", allow=False)
    assert (seen.calls, "did not run" in seen.text) == ([("files__peek", True, None)], True)
    for prompt, allow in (("<own no>", False), ("<own yes>", True)):
        seen = await front.run(prompt, allow=allow)
        has_run = (world.project / "made").exists() or '"yes"' in seen.text
        assert (seen.ending, len(seen.calls), has_run) == ("completed", 1, allow)

    await take_down(world)
    for verdict, (called, kind, is_safe) in VERDICTS.items():
        seen = await front.run(f"<{verdict}>")
        ((name, is_error, failure),) = seen.calls
        assert (name, is_error) == (called, True)
        assert (failure["kind"], failure["delivered"], failure["safeToRetry"]) == (kind, verdict, is_safe)
        assert f"({kind}, delivered: {verdict})" in seen.text  # The model's own copy.

    assert (await interrupted(world, front, "<cancel>", front.cancel)).ending == "cancelled"
    seen = await interrupted(world, front, "<crash>", lambda: kill_engine(front))
    assert (seen.ending, "killed by signal 9" in seen.error) == ("failed", True)

    assert (await front.run("<retool>")).ending == "completed"
    (delta,) = await until(front.deltas)
    removed = [f"files__{it}" for it in TOOLS if it != "echo"]
    assert (delta["added"], delta["removed"], delta["changed"]) == (
        ["files__fresh"],
        removed,
        ["files__echo"],
    )
    assert (await front.run("<fresh>")).calls == [("files__fresh", False, None)]
    assert world.ran() == ["big", "echo", "peek", "die", "progress", "hold", "hold", "retool", "fresh"]
