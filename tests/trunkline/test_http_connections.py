"""An HTTP server's deadlines and caps. The tests make the checks, so no time has to pass."""

import asyncio
import contextlib
import socket

import pytest

from tests.support.world import until
from trunkline.wire.http_connections import Connections
from trunkline.wire.http_server import HttpServer

GET = b"GET / HTTP/1.1\r\n\r\n"
STREAM = b"GET /stream HTTP/1.1\r\n\r\n"
BIG = b"GET /big HTTP/1.1\r\n\r\n"
BIG_BYTES = 16 << 20


def upload(sent, path=b"/"):
    return b"POST %s HTTP/1.1\r\ncontent-length: 1000\r\n\r\n%s" % (path, b"x" * sent)


class Site(Connections):
    running = 0

    async def keep_checking(self):
        pass

    def pass_time(self, seconds):
        for _ in range(seconds):
            self.check()

    async def app(self, scope, receive, send):
        self.running += 1
        while scope["path"] != "/early" and (await receive()).get("more_body"):
            pass
        body = bytes(BIG_BYTES) if scope["path"] == "/big" else b"ok"
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": body, "more_body": scope["path"] == "/stream"})
        await receive()
        self.running -= 1

    async def connect(self, data=b""):
        before = set(self._open)
        reader, writer = await asyncio.open_connection(*self.address)
        self.cleanup.callback(writer.close)
        await until(lambda: set(self._open) - before or reader.at_eof() or reader._buffer)
        writer.write(data)
        return reader, writer

    async def answered(self, data=GET):
        reader, writer = await self.connect(data)
        assert (await reader.readuntil(b"ok\r\n" if STREAM in data else b"0\r\n\r\n")).startswith(
            b"HTTP/1.1 200"
        )
        return reader, writer


@pytest.fixture
async def site():
    site = Site(16, 1000)
    server = HttpServer(site.app, site, interface="asgi3", timeout_keep_alive=100)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving, site.address = asyncio.create_task(server.serve([listener])), listener.getsockname()
        with contextlib.ExitStack() as site.cleanup:
            yield site
        await until(lambda: not (site or site.running))
        assert site.uploaded == 0
        server.should_exit = True
        await serving


async def test_a_head_has_ten_seconds_however_it_trickles(site):
    (silent, _), (trickling, writer) = await site.connect(), await site.connect()
    site.pass_time(9)
    writer.write(b"GET / HT")
    await until(lambda: any(it.scope for it in site._open))
    site.pass_time(1)
    assert len(site) == 2
    site.pass_time(1)
    for reader in (silent, trickling):
        assert b"408" in (text := await reader.read()) and b"within 10 s" in text


async def test_a_later_head_has_its_own_ten_seconds(site):
    reader, writer = await site.answered()
    site.pass_time(50)
    writer.write(b"GET")
    await until(lambda: all(it.awaits == "head" for it in site._open))
    site.pass_time(10)
    assert len(site) == 1
    site.pass_time(1)
    assert b"408" in await reader.read()


async def test_a_body_may_be_slow_but_not_silent(site):
    reader, writer = await site.connect(upload(1))
    for sent in (1, 2, 3):
        await until(lambda sent=sent: site.uploaded == sent)
        site.pass_time(30)
        writer.write(b"x" * (sent < 3))
    assert len(site) == 1
    site.pass_time(1)
    assert b"silent for 30 s" in await reader.read()


async def test_only_an_open_answer_keeps_a_connection_for_good(site):
    await site.answered(STREAM)
    refused, _ = await site.answered(upload(5, b"/early"))
    stray, _ = await site.answered(GET + b"\r\n")
    site.pass_time(101)
    assert (await refused.read(), await stray.read(), len(site)) == (b"", b"", 1)


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET / HTTP/1.1\r\na: ", b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\na: "],
)
async def test_an_endless_head_or_trailer_is_refused(site, start):
    reader, writer = await site.connect(start)
    await until(lambda: any(it.scope for it in site._open))
    writer.write(b"x" * 65_537)
    assert b" 431 " in await reader.readline()


@pytest.mark.parametrize(
    "data", [b"nonsense\r\n", b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"GET /\xff HTTP/1.1\r\n\r\n"]
)
async def test_what_is_no_request_is_refused(site, data):
    reader, _ = await site.connect(data)
    assert b" 400 " in await reader.read() and not site.running


async def test_silent_connections_make_room_before_any_other(site, caplog):
    (stream, _), (idle, writer) = await site.answered(STREAM), await site.answered()
    silent = [await site.connect() for _ in range(20)]
    await site.answered()
    writer.write(GET)
    assert b" 200 " in await idle.readline()
    assert b"limit of 16 connections" in await silent[0][0].read()
    assert (len(site) <= 16, stream.at_eof(), caplog.text.count("limit of 16")) == (True, False, 1)


async def test_idle_connections_make_room_and_open_answers_do_not(site):
    idle, _ = await site.answered()
    for _ in range(16):
        await site.answered(STREAM)
    assert await idle.read() == b""
    late, _ = await site.connect()
    assert b" 503 " in (text := await late.read()) and b"Nothing was run" in text
    assert site.running == 16


async def test_a_stalled_upload_makes_room_for_a_live_one(site):
    stalled, _ = await site.connect(upload(400))
    await until(lambda: site.uploaded == 400)
    site.pass_time(1)
    live, writer = await site.connect(upload(900))
    assert b"limit of 1000 bytes" in await stalled.read()
    writer.write(b"x" * 100)
    assert b" 200 " in await live.readline()


@pytest.mark.parametrize(("most_bytes", "patience"), [(2 * BIG_BYTES, 60), (1000, 5)])
async def test_an_answer_that_is_not_read_is_given_up(site, most_bytes, patience):
    site.most_bytes = most_bytes
    reader, _ = await site.connect(BIG)
    await reader.readline()
    [connection] = site._open
    site.pass_time(patience)
    unsent = connection.unsent
    await reader.readexactly(BIG_BYTES // 2)  # Progress starts the wait again.
    await until(lambda: connection.transport.get_write_buffer_size() < unsent)
    site.pass_time(patience)
    assert len(site) == 1
    site.pass_time(1)
    assert len(site) == 0


async def test_a_few_pipelined_requests_are_answered_and_a_flood_is_cut(site):
    reader, _ = await site.answered(GET * 2)
    assert b" 200 " in await reader.readline()
    reader, writer = await site.answered(STREAM)
    writer.write(GET * 100)
    assert await reader.read() == b""
    await until(lambda: not site.running)
