"""Drives an upstream HTTP transport by hand. A test module names the fixtures that it needs."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from tests.support.remotes import fault_server
from trunkline.interfaces.connection import Remote
from trunkline.wire.limits import Limits
from trunkline_mcp.upstream.http import session_check
from trunkline_mcp.upstream.http.legacy_sse import OldSseTransport
from trunkline_mcp.upstream.http.streamable import StreamableTransport

MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Tokens:
    """Credentials that move to their next token when renewed."""

    def __init__(self, *tokens):
        self.tokens, self.rejected, self.cured = list(tokens), [], []

    async def headers(self):
        return {"authorization": f"Bearer {self.tokens[0]}"} if self.tokens else {}

    async def replace(self, status, rejected):
        if status != 401:
            return False
        self.rejected.append(rejected.get("authorization"))
        del self.tokens[:1]
        return bool(self.tokens)

    def cure(self, status, www_authenticate):
        self.cured.append((status, www_authenticate))
        return "Log in"


class Ear:
    """A listener or an exchange. Awaiting it gives the reply or the setback."""

    def __init__(self):
        self.notifications, self.questions = [], []
        self.ending = asyncio.get_running_loop().create_future()
        self.replied = self.failed = self.ending.set_result

    def notified(self, method, params):
        self.notifications.append(method)

    def asked(self, question):
        self.questions.append(question)

    def __await__(self):
        return asyncio.wait_for(self.ending, 20).__await__()


class Caller:
    """Listens to one attempt on a connection."""

    def __init__(self, is_allowed=True):
        self.is_allowed, self.questions = is_allowed, []
        self.progress = []
        self.progressed = self.progress.append
        self.ending = asyncio.get_running_loop().create_future()
        self.answered = self.failed = self.ending.set_result

    def may_send(self):
        return self.is_allowed

    def asked(self, question, respond):
        self.questions.append(question)
        respond({"result": {"action": "decline"}})


class Link:
    def __init__(self, url, headers=(), tokens=(), trusts_429=False, **limits):
        self.listener, self.credentials = Ear(), Tokens(*tokens)
        headers = frozenset(dict(headers).items())
        remote = Remote("web", url, headers, "/sse" in url, None, Limits(**limits), trusts_429)
        kind = OldSseTransport if remote.uses_old_sse else StreamableTransport
        self.transport = kind(remote, self.listener, self.credentials)

    def request(self, method, params, headers=None):
        ear = Ear()
        ear.withdraw = self.transport.request(method, params, ear, headers).withdraw
        return ear

    def call(self, *steps, meta=None, n=1):
        arguments = {"n": n, "do": steps} if steps else {"n": n}
        return self.request("tools/call", {"name": "work", "arguments": arguments, "_meta": meta or {}})

    async def greet(self):
        reply = await self.request("initialize", HELLO)
        await self.transport.use_revision(reply.value["protocolVersion"])


def fall_silent(monkeypatch):
    """As if 31 s had passed."""
    now = time.time
    monkeypatch.setattr(session_check, "time", SimpleNamespace(time=lambda: now() + 31))


def evidence(attempt_failure):
    return attempt_failure.kind, attempt_failure.reach.name, attempt_failure.status


def text(reply):
    return reply.value["content"][0]["text"]


@pytest.fixture
async def server(tmp_path, monkeypatch):
    # Each HTTP client would load the certificates that these name, which takes longer than most tests.
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    async with fault_server(tmp_path) as running:
        yield running


@pytest.fixture
async def connect():
    links = []

    async def open_link(url, greet=True, **settings):
        links.append(link := Link(url, **settings))
        if greet:
            await link.greet()
        return link

    yield open_link
    for link in links:
        await link.transport.close()
