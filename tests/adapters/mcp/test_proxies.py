"""Which proxy a request takes, which certificates it trusts, and what a failure of either says."""

import asyncio
import codecs
import logging
import os
import socket
import ssl
from datetime import datetime

import httpx2
import pytest
import trustme
from cryptography import x509

from tests.support import transports
from tests.support.http_server import Handler
from tests.support.proxies import NAME, PASSWORD, RealProxy, behind_tls
from tests.support.transports import evidence, text
from tests.support.world import until
from trunkline.interfaces.connection import Remote
from trunkline.interfaces.errors import ConfigError
from trunkline.wire.limits import Limits
from trunkline_mcp.network import dialer
from trunkline_mcp.network.proxies import proxy_for
from trunkline_mcp.oauth.login import login

server, connect = transports.server, transports.connect
UNSENT = ("connect_failed", "UNSENT", None)
AUTHORITY = trustme.CA()
CERTIFICATE = AUTHORITY.issue_cert(NAME, "127.0.0.1")


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Clears the settings. Any name leads to loopback, and is noted: a proxy looks names up itself."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE", "_CA_CERTS")) or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)
    names, resolve = [], socket.getaddrinfo

    def note(host, *rest, **options):
        names.append(host)
        return resolve("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", note)
    return names


@pytest.fixture
def authority(tmp_path):
    AUTHORITY.cert_pem.write_to_path(path := tmp_path / "company.pem")
    return path


@pytest.fixture
async def urls(server, authority, monkeypatch):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(authority))
    async with behind_tls(server.port, CERTIFICATE) as port:
        yield {"http": f"http://{NAME}:{server.port}/mcp", "https": f"https://{NAME}:{port}/mcp"}


@pytest.fixture
async def proxy(request, tmp_path, monkeypatch):
    running = RealProxy(tmp_path, getattr(request, "param", "http"))
    monkeypatch.setenv("ALL_PROXY", running.url())
    try:
        await running.start()
        yield running
    finally:
        running.stop()


async def first_call(connect, url):
    return await (await connect(url, greet=False)).call()


def chosen(url):
    proxy = proxy_for(httpx2.URL(url))
    return proxy and str(proxy)


@pytest.mark.parametrize(
    "host",
    ["localhost", "LOCALHOST.", "app.localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"],
)
def test_loopback_takes_no_proxy(monkeypatch, host):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    assert chosen(f"http://{host}:8000/mcp") is None
    assert chosen("http://notlocalhost/mcp") == "the proxy proxy.test:3128 (HTTP_PROXY)"


def test_the_variable_of_the_scheme_comes_first_and_then_its_lower_case(monkeypatch):
    for name, value in {
        "ALL_PROXY": "socks://a.test/",
        "HTTPS_PROXY": "b.test",
        "https_proxy": "c.test",
    }.items():
        monkeypatch.setenv(name, value)
    assert chosen("https://x.test") == "the proxy c.test (https_proxy)"
    assert chosen("http://x.test") == "the proxy a.test (ALL_PROXY)"


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("corp.test", "a.corp.test", "notcorp.test"),
        (".corp.test", "corp.test", "corp.test.other.test"),
        ("x.test, *.CORP.test", "a.b.corp.test.", "test"),
        ("x.test corp.test,,", "corp.test", "other.test."),
        ("corp.test:443", "corp.test", "corp.test:8443"),
        ("https://corp.test/", "corp.test", "other.test"),
        ("192.0.2.0/25,fd00::/8,<local>", "192.0.2.7", "192.0.2.200"),
        ("::1,2001:db8::/48", "[2001:db8::5]", "[2001:db8:1::5]"),
        ("[2001:db8::5]:443", "[2001:db8::5]", "[2001:db8::5]:8443"),
        ("x.test,*", "other.test", None),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert chosen(f"https://{exempt}/mcp") is None
    assert proxied is None or chosen(f"https://{proxied}/mcp")


@pytest.mark.parametrize(
    "value", ["socks4://ann:sec@p.test", "ann:sec#ret@p.test", "http://ann:123/sec@p.test"]
)
async def test_a_wrong_setting_is_named_unquoted_and_spares_loopback(server, connect, monkeypatch, value):
    monkeypatch.setenv("ALL_PROXY", value)
    failure = await first_call(connect, f"http://{NAME}:{server.port}/mcp")
    assert evidence(failure) == UNSENT and "the proxy in ALL_PROXY" in failure.detail
    assert "sec" not in failure.detail and "ann" not in failure.detail
    assert text(await first_call(connect, server.url())) == "1"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize(("is_silent", "cause"), [(True, "timed out"), (False, "the proxy hung up")])
async def test_a_proxy_that_opens_no_tunnel_is_named(connect, monkeypatch, scheme, is_silent, cause):
    async def serve(reader, writer):
        await reader.read(-1 if is_silent else 4096)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as listener:
        address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{address}")
        monkeypatch.setattr(dialer, "_CONNECT_SEC", 0.05 if is_silent else 30)
        failure = await first_call(connect, f"https://{NAME}/mcp")
    assert evidence(failure) == UNSENT
    assert f"{NAME} through the proxy {address} (HTTPS_PROXY): {cause}" in failure.detail


@pytest.mark.parametrize(
    "name", ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]
)
async def test_a_companys_authority_is_trusted(urls, connect, authority, tmp_path, monkeypatch, name):
    trustme.CA().cert_pem.write_to_path(other := tmp_path / "other.pem")
    authority.write_bytes(codecs.BOM_UTF8 + authority.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setenv("SSL_CERT_FILE", str(other))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "missing.pem"))
    monkeypatch.setenv(name, str(authority))
    assert text(await first_call(connect, urls["https"])) == "1"


async def test_a_certificate_needs_no_key_identifier(server, connect, authority, monkeypatch):
    """Inspecting proxies leave it out, and Python 3.13 demands it by default."""

    def strict_context():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    usual = x509.CertificateBuilder.add_extension

    def add_extension(builder, value, critical):
        return builder if isinstance(value, x509.AuthorityKeyIdentifier) else usual(builder, value, critical)

    monkeypatch.setattr(x509.CertificateBuilder, "add_extension", add_extension)
    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    (strict := strict_context()).load_verify_locations(authority)
    async with behind_tls(server.port, AUTHORITY.issue_cert("127.0.0.1")) as port:
        with pytest.raises(ssl.SSLCertVerificationError, match="Authority Key Identifier"):
            await asyncio.open_connection("127.0.0.1", port, ssl=strict)
        assert text(await first_call(connect, f"https://127.0.0.1:{port}/mcp")) == "1"


async def test_so_is_one_in_the_systems_store(urls, connect, authority, monkeypatch):
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile=str(authority))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    assert text(await first_call(connect, urls["https"])) == "1"


@pytest.mark.parametrize(
    ("certificate", "file", "words"),
    [
        (trustme.CA().issue_cert(NAME), "company.pem", "name its file in NODE_EXTRA_CA_CERTS"),
        (CERTIFICATE, "missing.pem", "missing.pem, which could not be read: No such file"),
        (AUTHORITY.issue_cert("other.test"), "company.pem", "Hostname mismatch"),
        (AUTHORITY.issue_cert(NAME, not_after=datetime(2020, 1, 1)), "company.pem", "has expired"),
    ],
)
async def test_a_refused_certificate_is_named(
    server, connect, authority, monkeypatch, certificate, file, words
):
    monkeypatch.setenv("SSL_CERT_DIR", str(authority.parent))  # The system's file is slow to load.
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(authority.with_name(file)))
    async with behind_tls(server.port, certificate) as port:
        failure = await first_call(connect, f"https://{NAME}:{port}/mcp")
    assert evidence(failure) == UNSENT and server.requests() == []
    assert "its certificate was refused" in failure.detail and words in failure.detail


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("proxy", ["http", "socks5", "socks5h", "socks"], indirect=True)
async def test_a_session_works_through_a_real_proxy(urls, connect, proxy, scheme, lookups, caplog):
    caplog.set_level(logging.DEBUG)
    link = await connect(urls[scheme])
    assert text(await link.call(["stream"], ["progress"], ["announce", "news"], ["answer"])) == "1"
    await until(lambda: "news" in link.listener.notifications)
    assert NAME not in str(lookups) and PASSWORD not in caplog.text


@pytest.mark.full
async def test_a_proxy_may_itself_speak_tls(urls, connect, proxy, monkeypatch):
    async with behind_tls(proxy.port, CERTIFICATE) as port:
        monkeypatch.setenv("ALL_PROXY", f"https://ann:{PASSWORD}@127.0.0.1:{port}")
        assert text(await first_call(connect, urls["https"])) == "1"
        monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
        assert "the proxy's certificate was refused" in (await first_call(connect, urls["https"])).detail


@pytest.mark.full
@pytest.mark.parametrize("proxy", ["http", "socks5"], indirect=True)
@pytest.mark.parametrize("fault", ["password", "no server", "no proxy"])
async def test_a_tunnel_that_is_refused_delivered_nothing(server, urls, connect, proxy, monkeypatch, fault):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"https://{NAME}:{deaf.getsockname()[1]}/mcp" if fault == "no server" else urls["https"]
        if fault == "password":
            monkeypatch.setenv("ALL_PROXY", proxy.url(f"{PASSWORD}x"))
        elif fault == "no proxy":
            proxy.stop()
        failure = await first_call(connect, url)
    assert evidence(failure) == UNSENT and server.requests() == []
    assert f"through the proxy 127.0.0.1:{proxy.port} (ALL_PROXY)" in failure.detail
    assert PASSWORD not in failure.detail and ("password" in failure.detail) == (fault == "password")


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("proxy", ["http", "socks5"], indirect=True)
async def test_a_call_that_ran_and_broke_behind_a_proxy_is_in_doubt(server, urls, connect, proxy, scheme):
    link = await connect(urls[scheme])
    for n, ending in enumerate([["reset"], ["status", 502]]):
        assert evidence(await link.call(["run"], ending, n=n))[1] == "SENT"
    cut = link.call(["run"], ["wait"], n=2)
    await until(lambda: server.runs() == [0, 1, 2])
    proxy.stop()
    assert evidence(await cut)[1] == "SENT" and "through the proxy" in cut.ending.result().detail


@pytest.mark.full
@pytest.mark.parametrize("proxy", ["http", "socks5"], indirect=True)
async def test_a_gateway_reaches_one_server_by_the_proxy_and_one_on_loopback_without_it(
    world, server, urls, authority, proxy
):
    world.env |= {"ALL_PROXY": proxy.url(), "NODE_EXTRA_CA_CERTS": str(authority)}
    config = world.config({"mcpServers": {"far": {"url": urls["https"]}, "near": {"url": server.url()}}})
    listed = await asyncio.to_thread(world.cli, "tools", *config)
    assert "far__work" in listed.stdout and "near__work" in listed.stdout
    proxy.stop()
    listed = await asyncio.to_thread(world.cli, "tools", *config)
    assert "near__work" in listed.stdout and "through the proxy" in listed.stdout + listed.stderr
    assert "NO_PROXY" in (await asyncio.to_thread(world.cli, "doctor", *config)).stdout
    assert PASSWORD not in listed.stdout + listed.stderr and PASSWORD.encode() not in world.stored_bytes()


@pytest.mark.full
@pytest.mark.parametrize("proxy", ["socks5"], indirect=True)
async def test_a_login_takes_the_same_way_and_names_the_same_causes(
    server, urls, proxy, lookups, tmp_path, monkeypatch
):
    async def failure():
        remote = Remote("web", urls["https"], frozenset(), False, None, Limits(), token_folder=tmp_path)
        with pytest.raises(ConfigError) as raised:
            await login(remote, print)
        return str(raised.value)

    monkeypatch.setattr(Handler, "plan", lambda _: [["status", 500]])
    assert "proxy" not in await failure() and server.requests() and NAME not in str(lookups)
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
    assert "the server's certificate was refused" in await failure()
    proxy.stop()
    assert "through the proxy" in await failure()


@pytest.mark.full
@pytest.mark.parametrize("status", [401, 403])
async def test_a_proxys_own_refusal_is_not_taken_for_the_servers(
    server, urls, connect, proxy, monkeypatch, status
):
    if status == 403:
        await proxy.start("Deny 127.0.0.1")
    else:
        monkeypatch.setenv("ALL_PROXY", proxy.url("wrong"))
    failure = await first_call(connect, urls["http"])
    assert evidence(failure)[1:] == ("SENT", status) and server.requests() == []
    assert f"the proxy 127.0.0.1:{proxy.port} (ALL_PROXY)" in failure.detail
