"""Whom the HTTP endpoint serves without a token, what ends with a token, and what the probes tell."""

import asyncio
import json
import os
import socket
import struct
import subprocess
import sys
from types import SimpleNamespace

import httpx2
import pytest

from tests.support.linux import HAS_EVIDENCE, needs_evidence
from tests.support.mcp_clients import LEGACY, MODERN, Refused, asking_server
from tests.support.world import until
from trunkline.config.errors import ConfigError
from trunkline.config.files import read_client
from trunkline.redaction import REDACTOR
from trunkline.wire.posix.socket_owner import peers_user
from trunkline.wire.tasks import Tasks, failing_tasks
from trunkline_mcp.front.http.app import HttpApp
from trunkline_mcp.front.http.auth import Guard, Refusal

ME = os.geteuid()
HOST = {"host": "localhost"}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": LEGACY}}
AS_NOBODY = """
import encodings.idna, http.client, json, os, pwd, sys
os.setuid(pwd.getpwnam("nobody").pw_uid)
for method, path, token in json.loads(sys.argv[2]):
    connection = http.client.HTTPConnection(sys.argv[1])
    headers = {"content-type": "application/json", "authorization": f"Bearer {token}"}
    connection.request(method, path, sys.argv[3].encode() if method == "POST" else None, headers)
    print((answer := connection.getresponse()).status, answer.read().decode())
"""


def digests_of(tokens):
    return {name: read_client(name, {"token": token}, "test").token_digest for name, token in tokens.items()}


@pytest.mark.parametrize("environment", [{}, {"TRUNKLINE_OPERATOR_TOKEN": "operators"}])
@pytest.mark.parametrize(("user", "cause"), [(ME + 1, "another user's"), (None, "cannot tell")])
def test_without_a_token_only_the_gateways_own_user_gets_in(environment, user, cause):
    guard = Guard("0", environment, dict)
    assert guard.check(HOST, lambda: ME) is None
    with pytest.raises(Refusal, match=f"{cause}.*TRUNKLINE_CLIENT_TOKEN"):
        guard.check(HOST | {"authorization": "Bearer operators"}, lambda: user)
    with pytest.raises(ConfigError, match="Set TRUNKLINE_CLIENT_TOKEN"):
        guard.check_can_tell_users(lambda: False)


@pytest.mark.skipif(HAS_EVIDENCE, reason="Linux can tell")
def test_without_linux_a_gateway_with_no_token_does_not_start(world):
    done = world.cli("mcp", "--http", "0")
    assert done.returncode and "Set TRUNKLINE_CLIENT_TOKEN" in done.stderr


def test_with_a_token_the_system_is_not_asked():
    guard = Guard("0", {"TRUNKLINE_CLIENT_TOKEN": "sesame"}, dict)
    guard.check_can_tell_users(pytest.fail)
    assert guard.check(HOST | {"authorization": "Bearer sesame"}, pytest.fail) is None


@needs_evidence
@pytest.mark.parametrize("ending", ["close", "reset"])
@pytest.mark.parametrize(
    ("bound", "dialled"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_the_kernel_names_a_peer_until_it_closes(bound, dialled, ending):
    if ":" in bound + dialled and not socket.has_dualstack_ipv6():
        pytest.skip("no IPv6")
    family = socket.AF_INET6 if ":" in bound else socket.AF_INET
    with (
        socket.create_server((bound, 0), family=family, dualstack_ipv6="ffff" in bound) as listener,
        socket.create_connection((dialled, listener.getsockname()[1])) as peer,
        listener.accept()[0] as connected,
    ):
        assert peers_user(connected) == ME
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", ending == "reset", 0))
        peer.close()
        assert peers_user(connected) is None


@needs_evidence
@pytest.mark.skipif(ME != 0, reason="only root can become another user")
async def test_another_user_needs_a_token(world, serve):
    def as_nobody(*requests):
        arguments = [gateway.url.split("/")[2], json.dumps(requests), json.dumps(INITIALIZE)]
        output = subprocess.check_output([sys.executable, "-ISc", AS_NOBODY, *arguments], text=True)
        return output.splitlines()

    gateway = await serve("http", {})
    await gateway.connect(LEGACY)
    refused, control, probe = as_nobody(
        ("POST", "/mcp", ""), ("POST", "/control", ""), ("GET", "/healthz", "")
    )
    assert refused.startswith("403") and "another user's" in refused and "TRUNKLINE_CLIENT_TOKEN" in refused
    assert (control[:3], probe) == ("403", '200 {"status":"ok"}')
    world.config({"clients": {"proxy": {"token": "proxys-token"}}})
    await until(lambda: as_nobody(("POST", "/mcp", "proxys-token"))[0].startswith("200"))


@pytest.mark.parametrize(
    ("shared", "before", "after", "withdrawn"),
    [
        ("", {"a": "1", "b": "2"}, {"b": "2", "c": "3"}, ["a"]),
        ("", {"a": "1", "b": "2"}, {"a": "2", "b": "1"}, ["a", "b"]),
        ("", {"a": "1"}, {}, ["a"]),
        ("", {}, {"a": "1"}, [None]),
        ("", {}, {}, []),
        ("0", {}, {"a": "1"}, []),
        ("0", {}, {"a": "0"}, [None]),
    ],
)
def test_an_edit_withdraws_just_the_ways_in_that_it_changes(shared, before, after, withdrawn):
    digests = digests_of(before)
    guard = Guard("0", {"TRUNKLINE_CLIENT_TOKEN": shared}, lambda: digests)
    digests = digests_of(after)
    assert (guard.take_withdrawn(), guard.take_withdrawn()) == (withdrawn, [])


async def test_an_edit_ends_the_streams_sessions_calls_and_uploads_of_its_clients(world, serve):
    servers = {"a": asking_server("legacy")}
    named = {name: {"token": f"{name}-token"} for name in ("removed", "changed", "kept")}
    gateway = await serve("http", servers, clients=named)
    legacy, modern = [
        {name: await gateway.connect(revision, token=f"{name}-token") for name in named}
        for revision in (LEGACY, MODERN)
    ]
    for client in (*legacy.values(), *modern.values()):
        await client.watch("doc://a/1")
    held = asyncio.ensure_future(modern["removed"].call("a__hold"))
    reader, writer = await asyncio.open_connection(*gateway.url.split("/")[2].split(":"))
    body = json.dumps(INITIALIZE).encode()
    writer.write(b"POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer removed-token\r\n")
    writer.write(b"content-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body))
    await until(world.ran)

    world.config(
        {"mcpServers": servers, "clients": {"changed": {"token": "new-token"}, "kept": named["kept"]}}
    )
    for name in ("removed", "changed"):
        await until(lambda name=name: not (legacy[name].has_open_streams or modern[name].has_open_streams))
    assert (await held)["_meta"]["trunkline/failure"]["delivered"] == "unknown"
    writer.write(body)
    assert b" 401 " in await reader.readline()
    writer.close()
    legacy["changed"].headers["authorization"] = "Bearer new-token"
    with pytest.raises(Refused, match="session has ended"):
        await legacy["changed"].request("ping")
    await modern["kept"].call("a__touch", uri="doc://a/1")
    await until(
        lambda: legacy["kept"].heard("resources/updated") and modern["kept"].heard("resources/updated")
    )


@needs_evidence
async def test_the_first_named_client_ends_the_streams_that_had_no_token(world, serve):
    gateway = await serve("http", {})
    both = [await gateway.connect(revision) for revision in (LEGACY, MODERN)]
    for client in both:
        await client.watch()
    assert all(it.has_open_streams for it in both)
    world.config({"clients": {"a": {"token": "as-token"}}})
    await until(lambda: not any(it.has_open_streams for it in both))
    probe = gateway.url.replace("/mcp", "/readyz")
    await until(lambda: httpx2.get(probe, trust_env=False, timeout=30).status_code == 200)


async def test_readyz_tells_anyone_that_a_task_fails_and_only_the_operator_why(monkeypatch):
    async def broken():
        raise OSError("no login with readyz-secret")

    REDACTOR.add(["readyz-secret"])
    methods = SimpleNamespace(hub=SimpleNamespace(has_baseline=True))
    client = SimpleNamespace(methods_for=lambda capabilities: methods)
    monkeypatch.setattr(HttpApp, "_modern_client", lambda self, name: client)
    gateway = SimpleNamespace(limits=None, is_store_ready=lambda: True, on_config_read=lambda react: None)
    gateway.oidc = None
    tokens = {"TRUNKLINE_OPERATOR_TOKEN": "operators", "TRUNKLINE_CLIENT_TOKEN": "clients"}
    app = HttpApp(gateway, Guard("0", tokens, dict), None)

    async def probe(token):
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), trust_env=False) as http:
            answer = await http.get("http://localhost/readyz", headers={"authorization": f"Bearer {token}"})
        return answer.status_code, answer.json()

    task = Tasks().supervise("watching", broken)
    await until(failing_tasks)
    try:
        assert [await probe(it) for it in ("guess", "clients")] == [(200, {"status": "degraded"})] * 2
        error = (await probe("operators"))[1]["failingTasks"]["watching"]
        assert "no login" in error and "readyz-secret" not in error
    finally:
        task.cancel()
    await asyncio.wait([task])
    assert await probe("operators") == (200, {"status": "ok"})
