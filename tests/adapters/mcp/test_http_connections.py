"""What the HTTP client makes of the bytes on a connection, and when it uses one again."""

import asyncio
import contextlib
import ctypes
import gzip
import re
import select
import socket
import ssl
import struct
import sys

import httpx2
import pytest
import trustme
import uvloop

from tests.support import transports
from tests.support.transports import evidence, text
from tests.support.world import until
from trunkline.events.verdict import Reach
from trunkline_mcp.network import connector, dialer
from trunkline_mcp.network.client import Connectors
from trunkline_mcp.network.messages import BrokenOff, Request
from trunkline_mcp.upstream.http.event_stream import EventParser

server, connect = transports.server, transports.connect
ANSWER = b'{"id":%d,"result":{"content":[{"text":"yes"}]}}'
FIRST = ANSWER % 1
OK = b"HTTP/1.1 200 OK\r\n"
STREAM = OK + b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
SO_ATTACH_FILTER = 26
CLOSED = ("connection_closed", "SENT", None)


def whole(body, head=OK):
    return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def event(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


class Peer:
    """A server on bare sockets, which does only what a test tells it to."""

    def __init__(self, stack):
        self._stack, self._loop = stack, asyncio.get_running_loop()
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/mcp"

    async def accept(self):
        connection, _ = await asyncio.wait_for(self._loop.sock_accept(self._listener), 20)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._stack.enter_context(connection)

    async def answer(self, response, connection=None):
        connection, self.request = connection or await self.accept(), b""
        while not self.request.endswith(b"}"):
            self.request += await self._loop.sock_recv(connection, 65536)
        await self._loop.sock_sendall(connection, response)
        return connection


@pytest.fixture
async def peer():
    with contextlib.ExitStack() as stack:
        yield Peer(stack)


@pytest.mark.parametrize(
    ("response", "failure"),
    [
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + whole(FIRST), None),
        (b"HTTP/1.0 200 OK\r\n\r\n" + FIRST, None),
        (whole(FIRST, OK + b"X-Long: %s\r\nX-Latin: \xe9\r\n" % (b"x" * 50_000)), None),
        (whole(gzip.compress(FIRST), OK + b"Content-Encoding: gzip\r\n"), None),
        (STREAM + event(FIRST), None),
        (whole(FIRST, OK + b"Connection: Upgrade\r\nUpgrade: h2\r\n"), None),
        (whole(FIRST).replace(b"\r\n", b"\n"), None),
        (whole(FIRST) + whole(b"unasked"), None),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(FIRST), FIRST), None),
        (whole(FIRST + b" ")[:-1], CLOSED),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(FIRST), FIRST), CLOSED),
        (whole(FIRST, OK + b"Content-Encoding: gzip\r\n"), ("protocol_error", "SENT", None)),
        (whole(FIRST, OK + b"X-Long: %s\r\n" % (b"x" * 500_000)), CLOSED),
        (STREAM + b"not a chunk\r\n", CLOSED),
        (b"SSH-2.0-OpenSSH\r\n\r\n", CLOSED),
    ],
    ids=range(15),
)
async def test_a_response_is_read_however_it_is_framed(peer, connect, response, failure):
    call = (await connect(peer.url, greet=False)).call()
    with contextlib.suppress(ConnectionError):
        (await peer.answer(response)).close()
    assert evidence(await call) == failure if failure else text(await call) == "yes"


@pytest.mark.skipif(sys.platform != "linux", reason="It drops packets with a filter on the socket.")
async def test_a_stream_that_dies_without_closing_is_noticed(peer, connect, monkeypatch):
    for name in ("_QUIET_SEC", "_PROBE_SEC", "_PROBES"):
        monkeypatch.setattr(dialer, name, 1)
    call = (await connect(peer.url, greet=False)).call()
    connection = await peer.answer(STREAM)
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # BPF's "return 0".
    connection.setsockopt(
        socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop_all))
    )
    assert evidence(await call) == CLOSED


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_all_that_came_before_a_break_is_read_however_late(scheme, tmp_path, monkeypatch):
    """On the gateway's own event loop, with so much that reading is paused."""
    (authority := trustme.CA()).cert_pem.write_to_path(path := tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))

    def begin(listener):
        connection = listener.accept()[0]
        if scheme == "https":
            connection = context.wrap_socket(connection, server_side=True)
        connection.recv(65536)
        connection.sendall(STREAM)
        return connection

    async def read_late(listener):
        connectors, body = Connectors(), b""
        url = httpx2.URL(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}")
        response, connection = await asyncio.gather(
            connectors.send(Request("GET", url, {})), asyncio.to_thread(begin, listener)
        )
        with connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200_000)
            connection.sendall(b"64\r\n%s\r\n" % (b"x" * 100) * 1500)
        for _ in range(20):
            await asyncio.sleep(0)
        with response, pytest.raises(BrokenOff):
            while piece := await response.read():
                body += piece
        await connectors.close()
        return len(body)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert uvloop.run(read_late(listener)) == 150_000


@pytest.mark.parametrize("size", [1, 2, 1000])
def test_events_are_parsed_wherever_the_stream_is_cut(size):
    stream = b"\xef\xbb\xbfid: 7\r\nretry: 5\r\n\r\n: hi\n\n"
    stream += b"event: endpoint\rdata:  a\rdata\r\rid: \0\ndata:b\n\ndata: cut\r"
    parser, pieces = EventParser(100), [stream[at : at + size] for at in range(0, len(stream), size)]
    events = [event for piece in pieces for event in parser.feed(piece)]
    assert events == [
        (b"message", b"", b"7", 5),
        (b"endpoint", b" a\n", b"", None),
        (b"message", b"b", b"", None),
    ]


async def test_a_stream_that_turns_to_nonsense_ends_its_call(peer, connect):
    call = (await connect(peer.url, greet=False)).call()
    connection = await peer.answer(STREAM + event(b'{"method":"notifications/progress"}'))
    await until(lambda: call.notifications)
    connection.send(b"not a chunk\r\n")
    assert evidence(await call) == ("connection_closed", "HEARD", None)


async def test_a_compressed_answer_is_held_to_the_limit(peer, connect):
    call = (await connect(peer.url, greet=False, max_message_bytes=100_000)).call()
    await peer.answer(whole(gzip.compress(b" " * 5_000_000 + FIRST), OK + b"Content-Encoding: gzip\r\n"))
    assert (await call).past_limit


@pytest.mark.parametrize(
    "farewell", [b"", whole(b"", b"HTTP/1.1 408 Request Timeout\r\n")], ids=["eof", "408"]
)
@pytest.mark.parametrize("turns", range(4))
async def test_a_connection_that_the_server_has_given_up_gets_no_call(peer, connect, farewell, turns):
    """With no turn of the event loop in between, only the socket itself knows."""
    link, old = await connect(peer.url, greet=False), None
    for n in 1, 2:
        call = link.call()
        old = await peer.answer(whole(ANSWER % n), old)
        await call
    old.send(farewell) if farewell else old.close()
    for _ in range(turns):
        await asyncio.sleep(0)
    call = link.call()
    await peer.answer(whole(ANSWER % 3))
    assert text(await call) == "yes"


async def test_an_idle_connection_is_closed(peer, connect, monkeypatch):
    monkeypatch.setattr(connector, "_IDLE_SEC", 0.01)
    call = (await connect(peer.url, greet=False)).call()
    connection = await peer.answer(whole(FIRST))
    assert text(await call) == "yes"
    assert await asyncio.get_running_loop().sock_recv(connection, 1) == b""


async def test_a_cookie_is_sent_back_until_it_is_replaced_or_removed(peer, connect):
    link, connection, sent = await connect(peer.url, greet=False), None, []
    for n, cookie in enumerate([b"a=1", b"a=2", b"a=; Max-Age=0", b"b=1"], 1):
        call = link.call()
        connection = await peer.answer(whole(ANSWER % n, OK + b"Set-Cookie: %s\r\n" % cookie), connection)
        await call
        sent.append(re.findall(rb"Cookie: (.*)\r", peer.request))
    assert sent == [[], [b"a=1"], [b"a=2"], []]


async def test_a_withdrawn_upload_is_broken_off(peer, connect):
    link, size, received = await connect(peer.url, greet=False), 16_000_000, 0
    call = link.request("tools/call", {"text": "x" * size})
    connection = await peer.accept()
    await until(lambda: select.select([connection], [], [], 0)[0])
    assert call.withdraw("late", print) is Reach.SENT
    with contextlib.suppress(ConnectionError):
        while piece := await asyncio.get_running_loop().sock_recv(connection, size):
            received += len(piece)
    assert 0 < received < size


async def test_an_upload_ends_when_it_is_turned_down_by_a_server_that_reads_no_more(peer, connect):
    link = await connect(peer.url, greet=False)
    call = link.request("tools/call", {"text": "x" * 16_000_000})
    connection = await peer.accept()
    await until(lambda: select.select([connection], [], [], 0)[0])
    connection.send(whole(b"Too large.", b"HTTP/1.1 413 Content Too Large\r\n"))
    assert evidence(await call) == ("http_error", "SENT", 413)
    call = link.call()
    await peer.answer(whole(ANSWER % 2))  # On a new connection.
    assert text(await call) == "yes"


async def test_a_login_in_the_url_and_a_host_in_the_entry_are_sent(peer, connect):
    url = peer.url.replace("//", "//ann:p%40ss@") + "?a=b%20c"
    call = (await connect(url, greet=False, headers={"host": "inner.test", "X-Key": " k\n"})).call()
    await peer.answer(whole(FIRST))
    await call
    assert peer.request.startswith(b"POST /mcp?a=b%20c HTTP/1.1\r\n")
    values = re.findall(rb"(?im)^(?:host|x-key|authorization): (.*)\r", peer.request)
    assert sorted(values) == [b"Basic YW5uOnBAc3M=", b"inner.test", b"k"]


@pytest.mark.parametrize("headers", [{"X Key": "1"}, {"X-Key:": "1"}, {"": "1"}, {"X-Key": "1\r\nX-More: 2"}])
async def test_an_illegal_header_is_not_sent(server, connect, headers):
    failure = await (await connect(server.url(), greet=False, headers=headers)).call()
    assert evidence(failure) == ("connect_failed", "UNSENT", None) and "header" in failure.detail
    assert server.requests() == []
