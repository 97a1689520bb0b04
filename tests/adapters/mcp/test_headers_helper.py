import asyncio
import contextlib
import json
import os

import pytest

from tests.support.oauth_server import OAuthServer
from tests.support.world import TRUNKLINE, until
from trunkline.config.servers.reading import read_server
from trunkline.config.variables import Variables
from trunkline.hub.servers.pool import remote_of
from trunkline.redaction import REDACTOR
from trunkline.wire.limits import Limits
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.upstream.http.client import HttpClient

pytestmark = pytest.mark.full
COUNTING = """echo >> runs; printf '{\\n"Authorization": "Bearer helpers-token-%d"\\n}' $(wc -l < runs)"""
CALL = json.dumps({"id": 1, "method": "tools/call", "params": {"name": "meet"}}).encode()


@pytest.fixture
def server():
    with OAuthServer() as server:
        yield server


@pytest.fixture
def remote(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(tmp_path / "state"))

    def remote(script, is_projects=False, **entry):
        written = {"url": server.url, "headersHelper": script, **entry}
        config = read_server(written, Variables(tmp_path, folder=tmp_path, is_projects=is_projects), "docs")
        return remote_of("docs", config, Limits())

    return remote


@contextlib.asynccontextmanager
async def calls_to(remote):
    client = HttpClient(remote, Credentials(remote))

    async def call():
        with await client.send("POST", {}, CALL) as response:
            return response.status_code

    yield call
    await client.close()


async def test_its_headers_win_and_it_runs_again_once_for_all_that_are_refused(server, remote, tmp_path):
    server.access["helpers-token-1"] = "read"
    async with calls_to(remote(COUNTING, headers={"authorization": "Bearer old", "X-Team": "a"})) as call:
        assert await asyncio.gather(*(call() for _ in range(4))) == [200] * 4
        server.access = {"helpers-token-2": "read"}
        assert await asyncio.gather(*(call() for _ in range(4))) == [200] * 4
        server.access = {}
        assert await call() == 401
    assert (tmp_path / "runs").read_text() == "\n" * 3
    last = server.accepted[-1]
    assert (last.get_all("Authorization"), last["X-Team"]) == (["Bearer helpers-token-2"], "a")
    assert REDACTOR.text("it said helpers-token-2") == "it said [redacted]"


@pytest.mark.parametrize(
    ("is_projects", "asked", "token"), [(False, [], "t"), (True, [], ""), (True, ["A_TOKEN"], "t")]
)
async def test_what_it_is_told(server, remote, tmp_path, monkeypatch, is_projects, asked, token):
    monkeypatch.setenv("A_TOKEN", "t")
    monkeypatch.setenv("PLAIN", "$(touch ran)")
    monkeypatch.delenv("CLAUDE_PLUGIN_ROOT", raising=False)
    words = "$CLAUDE_CODE_MCP_SERVER_NAME|$CLAUDE_CODE_MCP_SERVER_URL|${CLAUDE_PLUGIN_ROOT}|${PLAIN}|$A_TOKEN"
    script = f"""printf '{{"X": "%s", "Accept": "no"}}' "{words}" """
    headers = await Credentials(remote(script, is_projects, env_vars=asked)).headers()
    assert headers == {"x": f"docs|{server.url}|{tmp_path}|$(touch ran)|{token}"}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo hush; echo hush >&2; exit 3", "exited with status 3"),
        ("echo hush", "did not print a JSON object of strings"),
        ("""echo '{"X": 1}'""", "did not print a JSON object of strings"),
        ("""printf %s '{"X": "hush\\r\\nY: z"}'""", "not ASCII on one line"),
        ("yes hush", "printed more than 65536 bytes"),
    ],
)
async def test_a_failure_is_named_without_its_output(remote, caplog, script, cause):
    credentials = Credentials(remote(script))
    assert await credentials.headers() == {}
    assert cause in credentials.cure(401, None)
    assert cause in caplog.text
    assert "hush" not in credentials.cure(401, None) + caplog.text


async def test_one_that_hangs_is_ended_with_its_children(remote, tmp_path, monkeypatch):
    monkeypatch.setattr("trunkline_mcp.oauth.helper._WAIT_SEC", 0.05)
    credentials = Credentials(remote("sleep 100"))
    await credentials.headers()
    assert "did not finish within 0.05 s" in credentials.cure(401, None)

    monkeypatch.setattr("trunkline_mcp.oauth.helper._WAIT_SEC", 100)
    os.mkfifo(tmp_path / "held")
    held = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    waiting = asyncio.create_task(Credentials(remote("exec 3> held; sleep 100 & touch up; wait")).headers())
    await until((tmp_path / "up").exists)
    waiting.cancel()
    os.set_blocking(held, True)
    assert await asyncio.to_thread(os.read, held, 1) == b""  # No process has it open any more.
    os.close(held)


async def test_it_runs_only_from_a_projects_file_that_was_named(world, server, tmp_path):
    server.access["helpers-token-1"] = "read"
    project = tmp_path / "a-project"
    project.mkdir()
    (project / ".mcp.json").write_text(
        json.dumps({"mcpServers": {"docs": {"type": "http", "url": server.url, "headersHelper": COUNTING}}})
    )
    users = tmp_path / ".claude.json"
    users.write_text(json.dumps({"mcpServers": {"docs": {"type": "http", "url": server.url}}}))

    async def call(file, cwd):
        command = [TRUNKLINE, "tools", "call", "docs__meet", "--config", file]
        process = await asyncio.create_subprocess_exec(*command, env=world.env, cwd=cwd)
        return await process.wait()

    assert await call(users, project) != 0
    assert server.rejected
    assert not (project / "runs").exists()
    assert await call(project / ".mcp.json", tmp_path) == 0
    assert (project / "runs").read_text() == "\n"
