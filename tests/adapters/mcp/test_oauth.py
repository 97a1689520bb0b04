import asyncio
import contextlib
import json
import re
import shlex
import stat
import threading
import webbrowser
from itertools import count

import pytest

from tests.support.oauth_server import BROWSER, OAuthServer
from tests.support.world import TRUNKLINE, until
from trunkline.config.entries import OAuthConfig
from trunkline.config.errors import ConfigError
from trunkline.interfaces.connection import Remote
from trunkline.wire.limits import Limits
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.oauth.login import login
from trunkline_mcp.oauth.store import FileTokens

pytestmark = pytest.mark.full
# As format 1 was first written. Never edit it: users have files like this.
FORMAT_1 = """{"format": 1, "tokens": {"access_token": "access-0", "refresh_token": "refresh-0",
  "token_type": "Bearer", "issued_at": 1798213312.5, "expires_at": null, "scopes": ["read"],
  "requested_scopes": ["read"], "resource": "ORIGIN/mcp",
  "authorization_server": {"issuer": "ORIGIN", "token_endpoint": "ORIGIN/token",
    "authorization_endpoint": null, "registration_endpoint": null, "revocation_endpoint": null,
    "scopes_supported": [], "code_challenge_methods_supported": [],
    "token_endpoint_auth_methods_supported": [], "client_id_metadata_document_supported": false,
    "authorization_response_iss_parameter_supported": false},
  "client": {"issuer": "ORIGIN", "client_id": "registered", "client_secret": null,
    "client_secret_expires_at": null, "token_endpoint_auth_method": "none", "metadata": null,
    "kind": "dynamic", "extra": {"scope": "read"}}}}"""


def remote(url, name="docs", oauth=None, headers=()):
    return Remote(name, url, frozenset(headers), False, oauth, Limits())


@pytest.fixture
def server(world, monkeypatch):
    world.env["BROWSER"] = BROWSER
    monkeypatch.setenv("TRUNKLINE_HOME", world.env["TRUNKLINE_HOME"])
    # `webbrowser` reads $BROWSER only once in a process.
    monkeypatch.setattr("webbrowser.open", lambda url: webbrowser.get(BROWSER).open(url))
    with OAuthServer() as server:
        yield server


@pytest.fixture
def stored(server):
    """The file of an earlier login, whose tokens the server still accepts."""
    path = FileTokens(remote(server.url)).path
    path.parent.mkdir(parents=True)
    path.write_text(FORMAT_1.replace("ORIGIN", server.origin))
    server.access["access-0"] = server.refreshable["refresh-0"] = "read"
    return path


async def run(world, *arguments):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(TRUNKLINE, *arguments, env=world.env, **pipes)
    output, _ = await process.communicate()
    return process.returncode, output.decode()


@contextlib.asynccontextmanager
async def gateway(world, server, ready=True):
    """Yields a function that makes calls side by side through `trunkline mcp`, and returns their results."""
    config = world.config({"mcpServers": {"docs": {"url": server.url, "prefix": ""}}})
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(TRUNKLINE, "mcp", *config, env=world.env, **pipes)
    ids = count()

    async def ask(method, *all_params):
        for params in all_params:
            request = {"jsonrpc": "2.0", "id": next(ids), "method": method, "params": params}
            process.stdin.write(json.dumps(request).encode() + b"\n")
        results = []
        while len(results) < len(all_params):
            if "id" in (message := json.loads(await process.stdout.readline())):
                results.append(message["result"])
        return results

    try:
        client = {"name": "test", "version": "1"}
        await ask("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
        if ready:
            await ask("tools/list", {})
        yield lambda *tools: ask("tools/call", *({"name": tool, "arguments": {}} for tool in tools))
    finally:
        process.stdin.close()
        _, log = await process.communicate()
    assert not re.search(rb"(access|refresh)-\d|Traceback", log)


def texts(results):
    return [result["content"][0]["text"] for result in results]


def command_in(text):
    return shlex.split(re.search(r"`trunkline (login .*?)`", text)[1])


async def test_the_named_command_logs_in_and_only_the_user_can_read_the_tokens(world, server):
    config = world.config({"mcpServers": {"docs": {"url": server.url}}})
    _, listing = await run(world, "tools", "--json", *config)
    [status] = [json.loads(line) for line in listing.splitlines() if line.startswith("{")]
    assert (status["state"], status["kind"]) == ("failed", "unauthorized")

    code, output = await run(world, *command_in(status["detail"]))
    assert code == 0, output
    assert f"{server.origin}/authorization?" in output
    assert not re.search(r"(access|refresh)-\d", output)
    folder = FileTokens(remote(server.url)).path.parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    modes = {path.suffix: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes == {".json": 0o600, ".lock": 0o600}
    assert Credentials(remote(server.url)).header() == "Bearer access-1"
    assert Credentials(remote(f"{server.origin}/other")).header() is None


async def test_eight_calls_share_one_refresh_and_then_run_side_by_side(world, server, stored):
    async with gateway(world, server) as call:
        server.access.clear()
        server.meeting = threading.Barrier(8)
        assert texts(await call(*["meet"] * 8)) == ["access-1"] * 8
    assert server.refreshes == ["refresh-0"]


async def test_two_processes_share_one_rotating_refresh_token(world, server, stored):
    async with gateway(world, server) as first, gateway(world, server) as second:
        server.access.clear()
        server.may_refresh.clear()
        calls = asyncio.gather(first("meet"), second("meet"))
        await until(lambda: len(server.rejected) >= 2 and server.refreshes)
        server.may_refresh.set()
        assert [texts(results) for results in await calls] == [["access-1"]] * 2
        assert server.refreshes == ["refresh-0"]

        server.access.clear()
        assert texts(await second("meet") + await first("meet")) == ["access-2"] * 2
    assert server.refreshes == ["refresh-0", "refresh-1"]


async def test_a_running_gateway_names_the_login_that_it_needs_and_then_uses_it(world, server, stored):
    async with gateway(world, server) as call:
        server.access.clear()
        server.refreshable.clear()
        for result in await call("meet") + await call("meet"):
            failure = result["_meta"]["trunkline/failure"]
            assert (failure["kind"], failure["safeToRetry"]) == ("unauthorized", True)
            assert command_in(*texts([result])) == ["login", server.url]
            assert "refresh-0" not in json.dumps(result)  # The server's refusal echoes it.
        assert server.refreshes == ["refresh-0"]
        await login(remote(server.url), print)
        assert texts(await call("meet")) == ["access-1"]

        assert "to grant more access" in texts(await call("write"))[0]
        await login(remote(server.url), print)
        assert texts(await call("write")) == ["access-2"]
    assert [asked["scope"] for asked in server.authorizations] == ["read", "read write"]


async def test_a_cancelled_call_does_not_lose_the_rotated_token(server, stored):
    credentials = Credentials(remote(server.url))
    server.may_refresh.clear()
    renewal = asyncio.create_task(credentials.renew("Bearer access-0"))
    await until(lambda: server.refreshes)
    renewal.cancel()
    await asyncio.wait([renewal])
    server.may_refresh.set()
    await until(lambda: credentials.header() == "Bearer access-1")
    assert json.loads(stored.read_text())["tokens"]["refresh_token"] == "refresh-1"


async def test_a_gateway_that_is_told_to_stop_still_saves_the_rotated_token(world, server, stored):
    server.access.clear()
    server.may_refresh.clear()
    async with gateway(world, server, ready=False):
        await until(lambda: server.refreshes)
        asyncio.get_running_loop().call_later(1, server.may_refresh.set)  # Longer than it takes to stop.
    assert json.loads(stored.read_text())["tokens"]["refresh_token"] == "refresh-1"


async def test_an_outage_keeps_the_refresh_token(server, stored):
    before = stored.read_text()
    server.shutdown()
    server.server_close()
    credentials = Credentials(remote(server.url))
    assert not await credentials.renew("Bearer access-0")
    cause = f"could not connect to 127.0.0.1:{server.server_port}: Connection refused"
    assert f"could not be refreshed ({cause})" in credentials.cure(401, None)
    assert stored.read_text() == before


async def test_a_pre_registered_client_keeps_its_secret_off_the_disk_and_from_other_issuers(server):
    server.registers = False
    with pytest.raises(ConfigError, match=r"Register a client at .*47823/callback, and set oauth\.client_id"):
        await login(remote(server.url), print)

    mine = remote(server.url, oauth=OAuthConfig(client_id="mine", client_secret="hush", scopes=("a", "b")))
    await login(mine, print)
    assert [(asked["client_id"], asked["scope"]) for asked in server.authorizations] == [("mine", "a b")]
    assert await Credentials(mine).renew("Bearer access-1")
    assert "hush" not in FileTokens(remote(server.url)).path.read_text()

    with OAuthServer() as other:
        server.origin = other.origin
        with pytest.raises(ConfigError, match=f"but the server now names {other.origin}"):
            await login(mine, print)
        assert other.authorizations == []


async def test_a_failed_login_says_why_and_keeps_the_old_tokens(server, stored, monkeypatch):
    server.consents = False
    with pytest.raises(ConfigError, match=r"access_denied.*allow access in the browser"):
        await login(remote(server.url), print)
    monkeypatch.setattr("webbrowser.open", lambda url: False)
    monkeypatch.setattr("trunkline_mcp.oauth.consent._BROWSER_WAIT_SEC", 0.01)
    with pytest.raises(
        ConfigError, match=r"no browser came back to http://127\.0\.0\.1:\d+/\w+/callback within"
    ):
        await login(remote(server.url), print)
    assert Credentials(remote(server.url)).header() == "Bearer access-0"


async def test_a_newer_format_is_refused_and_a_damaged_file_is_replaced(server, stored):
    stored.write_text(newer := stored.read_text().replace('"format": 1', '"format": 2'))
    credentials = Credentials(remote(server.url))
    assert credentials.header() is None
    assert f"{stored} has format 2, and this Trunkline reads up to 1. Upgrade" in credentials.cure(401, None)
    with pytest.raises(ConfigError, match="has format 2"):
        await login(remote(server.url), print)
    assert stored.read_text() == newer

    stored.write_text('{"format": 1, "tok')
    await login(remote(server.url), print)
    assert credentials.header() == "Bearer access-1"


async def test_the_entrys_own_header_wins(server, stored):
    credentials = Credentials(remote(server.url, headers=[("authorization", "Bearer key")]))
    assert credentials.header() == "Bearer key"
    assert not await credentials.renew("Bearer key")
    assert credentials.cure(401, "Bearer") == "Check the Authorization header in the server's entry"


@pytest.mark.parametrize(
    ("url", "oauth", "argument"),
    [
        ("https://example.com/a;b", None, "https://example.com/a;b"),
        ("https://example.com/mcp", OAuthConfig(client_id="mine"), "my docs"),
        ("https://example.com/mcp?key=hush", None, "my docs"),
        ("https://example.com/s/hush4f9a0c71d2e8b356/mcp", None, "my docs"),
        ("https://me:hush@example.com/mcp", None, "my docs"),
    ],
)
def test_the_cure_is_quoted_and_shows_no_key(world, monkeypatch, url, oauth, argument):
    monkeypatch.setenv("TRUNKLINE_HOME", world.env["TRUNKLINE_HOME"])
    cure = Credentials(remote(url, "my docs", oauth)).cure(401, None)
    assert f"`trunkline login '{argument}'`" in cure
    assert "hush" not in cure
