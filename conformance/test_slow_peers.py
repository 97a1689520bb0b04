"""One side floods while the other does not read. Memory stays bounded, and the rest of the gateway works."""

import asyncio
import contextlib
import json

import psutil
import pytest

from conformance import floods
from conformance.fuzz.mutation import json_lines
from conformance.fuzz.stage import PROMPT, STEER, perform
from conformance.memory import MIB, growing_at_most
from tests.support.editor import Failed
from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN, PREFIX, asking_server, said
from tests.support.world import ALLOW_ALL, server, until
from trunkline_symphony.engine import SymphonyEngine

PAD = "x" * 50_000
PIECES = 700
"""Of that size: twice the cap."""
CAP = 16 * MIB


async def stalled(tally):
    """How far a flood has got, once it gets no further."""
    sizes = []

    def has_stopped():
        sizes.append(tally.stat().st_size if tally.exists() else 0)
        return sizes[-1] and sizes[-60:] == [sizes[-1]] * 60

    await until(has_stopped)
    return sizes[-1]


@contextlib.contextmanager
def not_reading(editor):
    editor.process.stdout._transport.pause_reading()
    try:
        yield
    finally:
        editor.process.stdout._transport.resume_reading()


@pytest.fixture
async def threads(world, launch):
    """Two sessions of one editor, whose engines are running."""
    editor = await launch(
        *floods.ENGINE, *world.config({"mcpServers": {"files": server()}, **ALLOW_ALL}), record=False
    )
    opened = [await editor.open(), await editor.open()]
    for thread in opened:
        await thread.prompt("hello")
    return opened


@pytest.mark.parametrize(
    ("flood", "answer"), [("text", PAD * PIECES), ("calls", f"{PIECES} ran")], ids=["text", "calls"]
)
async def test_an_editor_that_stops_reading_holds_up_a_flood_and_loses_none_of_it(
    world, threads, flood, answer
):
    flooded, other = threads
    with not_reading(flooded.editor), growing_at_most(CAP, flooded.editor.process):
        ending = flooded.begin(f"{flood} {PIECES}")
        assert await stalled(world.project / flood) < PIECES / 5
    assert await other.prompt("hello") == "hello"
    assert await ending == "end_turn"
    assert flooded.text() == answer


async def test_calls_that_were_held_up_do_not_run_after_a_cancel(world, threads):
    thread = threads[0]
    with not_reading(thread.editor):
        ending = thread.begin(f"calls {PIECES}")
        await stalled(world.project / "calls")
        ran = len(world.ran())
        thread.cancel()
        await until(lambda: (world.project / "calls").stat().st_size == PIECES)
    assert await ending == "cancelled"
    assert await thread.prompt("hello") == "hello"
    assert len(world.ran()) == ran


async def test_steers_for_an_engine_that_does_not_read_are_refused(world, threads):
    deaf, other = threads
    editor, ending = deaf.editor, deaf.begin("deaf")
    await until(deaf.text)
    with growing_at_most(CAP, editor.process):
        steer = {"sessionId": deaf.id, "prompt": [{"type": "text", "text": PAD}]}
        steers = [editor.request("_session/steering", **steer) for _ in range(PIECES)]
        answers = await asyncio.gather(*steers, return_exceptions=True)
    assert answers[0] == {"outcome": "injected"}
    assert "limits.max_queued_prompts" in str(answers[-1])
    assert await other.prompt("hello") == "hello"
    world.release()
    assert await ending == "end_turn"


def test_steers_that_wait_for_symphony_to_start_its_run_count_as_unread():
    ready, started = (
        {"type": "commands", "commands": []},
        {"type": "event", "event": "run_started", "payload": {}},
    )
    behind = []
    perform(
        SymphonyEngine,
        json_lines({"type": "trunkline_gate"}, ready, PROMPT, STEER, started, {}),
        lambda line, it: behind.append(it.is_behind),
    )
    assert behind == [False, False, True, False]


async def test_prompts_that_are_cancelled_behind_an_engine_that_does_not_read_count_as_waiting(
    world, threads
):
    deaf = threads[0]
    endings = [deaf.begin("deaf")]
    await until(deaf.text)
    for _ in range(40):
        endings.append(deaf.begin("hello"))
        deaf.cancel()
    with pytest.raises(Failed, match=r"limits\.max_queued_prompts"):
        await endings[-1]
    world.release()
    assert (await asyncio.gather(*endings, return_exceptions=True))[:34] == ["cancelled"] * 34


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_progress_for_a_client_that_does_not_read_is_dropped(world, serve, transport):
    gateway = await serve(transport, {"flood": floods.SERVER, "s": server()})
    client = await gateway.connect(MODERN)
    await client.call("s__echo")
    with growing_at_most(CAP, gateway.process):
        if transport == "stdio":
            with not_reading(gateway):
                call = asyncio.ensure_future(client.call("flood__work", {"progressToken": 1}, count=PIECES))
                await until((world.project / "flooded").exists)
            assert (await call)["content"] == []
            assert 0 < len(client.heard("progress")) < PIECES / 5
        else:
            async with unread_post(gateway.url, "flood__work", count=PIECES) as response:
                await until((world.project / "flooded").exists)
                assert (await client.call("s__echo", a=1))["structuredContent"] == {"a": 1}
                body = await response.read()
            assert b'"result"' in body
            assert 0 < body.count(b"notifications/progress") < PIECES / 2


@contextlib.asynccontextmanager
async def unread_post(url, tool, **arguments):
    """A modern call on a socket of its own, which is read only as far as the test reads it."""
    address = url.split("/")[2]
    meta = {PREFIX + "protocolVersion": MODERN, PREFIX + "clientCapabilities": {}, "progressToken": 1}
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {
        "host": address,
        "connection": "close",
        "content-length": len(body),
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": MODERN,
        "mcp-method": "tools/call",
        "mcp-name": tool,
    }
    reader, writer = await asyncio.open_connection(*address.split(":"))
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with contextlib.closing(writer):
        writer.write(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
        yield reader


async def test_calls_for_a_server_that_does_not_read_are_refused_past_its_limit(world, serve):
    gateway = await serve("stdio", {"deaf": server(max_concurrency=32), "other": server(shared=False)})
    client = await gateway.connect(LEGACY)
    await client.call("deaf__deafen", until="go")
    with growing_at_most(CAP, gateway.process):
        calls = [asyncio.ensure_future(client.call("deaf__big", size=1, pad=PAD)) for _ in range(PIECES)]
        refusals = await asyncio.gather(*calls[32:])
    assert {it["_meta"]["trunkline/failure"]["kind"] for it in refusals} == {"overloaded"}
    assert (await client.call("other__echo", a=1))["structuredContent"] == {"a": 1}
    world.release()
    assert [it["content"][0]["text"] for it in await asyncio.gather(*calls[:32])] == ["x"] * 32


async def test_news_of_roots_does_not_pile_up_for_a_server_that_does_not_read(serve):
    gateway = await serve("stdio", {"a": asking_server("legacy", roots=True)})
    client, changes = await gateway.connect(LEGACY, ASKABLE), 5000
    stopped = psutil.Process(said(await client.call("a__seen"))["pid"])
    stopped.suspend()
    try:
        for _ in range(changes):
            client.send(method="notifications/roots/list_changed")
            await client.request("ping")
    finally:
        stopped.resume()
    heard = said(await client.call("a__seen"))["roots_changed"]
    assert heard < changes / 2  # What a pipe holds, and one more.
    client.send(method="notifications/roots/list_changed")
    assert said(await client.call("a__seen"))["roots_changed"] == heard + 1
