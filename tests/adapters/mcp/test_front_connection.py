"""What the HTTP endpoint makes of the bytes on a client's connection."""

import asyncio
import contextlib
import json
import socket

import pytest

from tests.support.world import until
from trunkline.wire.http_connections import Connections
from trunkline.wire.http_server import HttpServer
from trunkline_mcp.front.http.connection import ClientConnection, headers_of
from trunkline_mcp.front.http.responses import RequestOutbox

BODY = b'{"jsonrpc":"2.0","id":1,"result":{}}'


def post(head=b"", body=b"{}"):
    return b"POST / HTTP/1.1\r\n%scontent-length: %d\r\n\r\n%s" % (head, len(body), body)


class Site(Connections):
    """A request waits for the test to write to its outbox."""

    def __init__(self):
        super().__init__(16, 1 << 20)
        self.requests, self.running = asyncio.Queue(), 0

    async def keep_checking(self):
        pass

    async def app(self, scope, receive, send):
        self.running += 1
        headers, body = headers_of(scope), b""
        outbox = RequestOutbox(scope["state"]["connection"].new_reply(), {}, is_modern=False)
        while (part := await receive())["more_body"]:
            body += part["body"]
        self.requests.put_nowait((outbox, headers, body + part["body"]))
        await outbox.carry()
        self.running -= 1


@pytest.fixture
async def site():
    site = Site()
    server = HttpServer(site.app, site, ClientConnection, interface="asgi3")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        site.reader, site.writer = await asyncio.open_connection(*listener.getsockname())
        with contextlib.closing(site.writer):
            yield site
        await until(lambda: not (site or site.running))
        server.should_exit = True
        await serving


async def test_pipelined_requests_get_their_own_answers_and_the_last_may_close(site):
    site.writer.write(post(body=b"1") + post(body=b"2") + post(b"connection: close\r\n", b"3"))
    for _ in range(3):
        outbox, _, body = await site.requests.get()
        outbox.write(b'{"jsonrpc":"2.0","id":%s}' % body)
    answers = (await site.reader.read()).split(b"HTTP/1.1 200 OK")[1:]
    assert [json.loads(it.partition(b"\r\n\r\n")[2])["id"] for it in answers] == [1, 2, 3]
    assert [b"connection: close" in it for it in answers] == [False, False, True]


async def test_a_slow_answer_becomes_a_stream_that_shows_signs_of_life(site):
    site.writer.write(post())
    outbox, _, _ = await site.requests.get()
    for _ in range(2):
        for _ in range(15):
            site.check()
        await site.reader.readuntil(b":\n\n")
    outbox.write(BODY)
    assert b"data: %s\n\n" % BODY in await site.reader.readuntil(b"0\r\n\r\n")


@pytest.mark.parametrize("size", [2, 100_000])
async def test_a_request_ends_when_its_client_goes(site, size):
    site.writer.write(post(body=bytes(size)))
    await site.requests.get()
    site.writer.close()
    await until(lambda: not site.running)


async def test_no_trailer_or_repeat_hides_the_header_that_a_proxy_routed_by(site):
    head = b"POST / HTTP/1.1\r\nmcp-name: a\r\nmcp-method: b\r\nmcp-method: c\r\n"
    site.writer.write(head + b"transfer-encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\nmcp-name: z\r\n\r\n")
    _, headers, _ = await site.requests.get()
    assert (headers["mcp-name"], headers["mcp-method"]) == ("a", "b, c")


async def test_an_offer_of_http_2_is_passed_over(site):
    """Java's client makes one by default, and so does `curl --http2`."""
    for body in b"1", b"2":
        site.writer.write(post(b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\n", body))
        outbox, _, received = await site.requests.get()
        assert received == body
        outbox.write(BODY)
        await site.reader.readuntil(BODY)
