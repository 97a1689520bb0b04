"""Drives an upstream HTTP transport by hand. A test module names the fixtures that it needs."""

import asyncio

import pytest

from tests.support.remotes import fault_server
from trunkline.hub.connection import Remote
from trunkline.wire.limits import Limits
from trunkline_mcp.upstream.old_sse import OldSseTransport
from trunkline_mcp.upstream.streamable import StreamableTransport

MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Tokens:
    """Credentials that move to their next token when renewed."""

    def __init__(self, *tokens):
        self.tokens, self.rejected, self.cured = list(tokens), [], []

    def header(self):
        return f"Bearer {self.tokens[0]}" if self.tokens else None

    async def renew(self, rejected):
        self.rejected.append(rejected)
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


class Link:
    def __init__(self, url, headers=(), tokens=(), **limits):
        self.listener, self.credentials = Ear(), Tokens(*tokens)
        remote = Remote("web", url, frozenset(dict(headers).items()), "/sse" in url, None, Limits(**limits))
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
        await self.transport.greeted(reply.value["protocolVersion"])


def evidence(setback):
    return setback.kind, setback.reach.name, setback.status


def text(reply):
    return reply.value["content"][0]["text"]


@pytest.fixture
async def server(tmp_path):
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
