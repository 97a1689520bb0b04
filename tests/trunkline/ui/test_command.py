import asyncio
import socket
from pathlib import Path
from urllib.request import url2pathname

import httpx2
import pytest

from tests.support.world import until
from tests.trunkline.ui.pages import running_ui
from trunkline.config.errors import ConfigError
from trunkline.ui.guard import choose_token
from trunkline.ui.server import serve

TOKENS = {"TRUNKLINE_OPERATOR_TOKEN": "for-the-operator", "TRUNKLINE_CLIENT_TOKEN": "for-a-client"}


async def test_only_the_operators_token_works_and_it_is_not_printed(world):
    async with running_ui(world, **TOKENS) as line, httpx2.AsyncClient(trust_env=False, timeout=30) as client:
        address = line.split()[0]
        assert address.startswith("http://127.0.0.1:")
        assert "for-the-operator" not in line
        assert "<title>Trunkline" in (await client.get(address)).text
        answers = [
            await client.get(f"{address}api/calls", headers={"authorization": f"Bearer {token}"})
            for token in TOKENS.values()
        ]
    assert [it.status_code for it in answers] == [200, 401]


def test_a_clients_token_is_never_the_operators():
    assert len({"", choose_token({}), choose_token({"TRUNKLINE_OPERATOR_TOKEN": ""})}) == 3
    with pytest.raises(ConfigError, match="its own value"):
        choose_token(dict.fromkeys(TOKENS, "the-same"))


async def test_a_port_in_use_is_named(store):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="in use"):
        await serve(store, taken.getsockname()[1], opens_browser=False)


async def test_the_browser_gets_the_token_from_a_private_file(store, monkeypatch, capsys):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    monkeypatch.delenv("TRUNKLINE_OPERATOR_TOKEN", raising=False)
    serving = asyncio.create_task(serve(store, 0, opens_browser=True))
    [uri] = await until(lambda: opened)
    file = Path(url2pathname(uri.removeprefix("file://")))
    assert f'url={capsys.readouterr().out.strip()}"' in file.read_text()
    assert file.stat().st_mode & 0o077 == 0
    serving.cancel()
    await asyncio.wait([serving])
    assert not file.exists()


async def test_silent_connections_and_a_cut_upload_do_not_trouble_the_page(world):
    warning = b"trunkline: HTTP connections are being closed. The limit of 256 connections was reached.\n"
    async with (
        running_ui(world, warning, **TOKENS) as line,
        httpx2.AsyncClient(trust_env=False, timeout=30) as client,
    ):
        address = line.split()[0]
        connections = [await asyncio.open_connection(*address.split("/")[2].split(":")) for _ in range(260)]
        head = b"POST /api/restart HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer for-the-operator\r\n"
        connections[-1][1].write(head + b"content-length: 9\r\n\r\n{")
        assert (await client.get(address)).status_code == 200
        assert b" 503 " in await connections[0][0].readline()
        for _, writer in connections:
            writer.close()
