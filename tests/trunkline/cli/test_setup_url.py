"""`trunkline setup HOST --url URL`."""

import json
import select
import socket
import tomllib

import pytest
from click.testing import CliRunner

from trunkline.cli.setup.command import setup
from trunkline.config.hosts.known import HOSTS
from trunkline.config.live import merge_documents, read_documents

URL = "https://tools.example.com/mcp"
TOKEN = "a-token-of-the-team"


@pytest.fixture
def run(world, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (world.env | {"TEAM_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(world.project)
    return lambda *words: CliRunner().invoke(setup, words, catch_exceptions=False)


@pytest.fixture
def origin():
    """Of a gateway that must not be contacted."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert select.select([listener], [], [], 0)[0] == []


def saved(world):
    files = (it for it in world.home.rglob("*") if it.is_file())
    return {it: it.read_bytes() for it in files if it.suffix in (".json", ".toml")}


@pytest.mark.parametrize("host", HOSTS, ids=lambda it: it.name)
def test_each_hosts_entry_leads_to_the_gateway_and_is_taken_back(world, run, host, origin):
    token = [] if host.name == "claude-desktop" else ["--token-env", "TEAM_TOKEN"]
    flags = [host.name, "--url", origin, *token]
    assert (run(*flags).exit_code, saved(world)) == (0, {})
    assert run(*flags, "--write").exit_code == 0
    assert TOKEN.encode() not in b"".join(saved(world).values())
    config = host.default_file() if host.remote else world.state / f"team-{host.name}.json"
    assert host.remote or str(config) in host.default_file().read_text()
    team = merge_documents(read_documents([config])).servers["team"]
    assert (team.url, team.headers) == (
        f"{origin}/mcp",
        {"Authorization": f"Bearer {TOKEN}"} if token else {},
    )
    assert "has this entry already" in run(*flags, "--write").output
    assert run(host.name, "--undo", "--write").exit_code == 0
    assert saved(world) == {}


def test_a_new_address_gets_no_credential_of_the_old_and_undo_leaves_no_part_of_the_entry(world, run):
    (path := world.home / ".codex/config.toml").parent.mkdir()
    path.write_text(mine := '# Mine\n[mcp_servers.git]\ncommand = "git-server"\n')
    run("codex", "--url", "https://old.example.com/mcp", "--token-env", "TEAM_TOKEN", "--write")
    path.write_text(path.read_text() + 'disabled_tools = ["drop"]\n')
    run("codex", "--url", URL, "--write")
    assert tomllib.loads(path.read_text())["mcp_servers"]["team"] == {"url": URL, "disabled_tools": ["drop"]}
    path.write_text(path.read_text() + "tool_timeout_sec = 5\n")
    run("codex", "--undo", "--write")
    assert path.read_text().strip() == mine.strip()


@pytest.mark.full
def test_doctor_knows_the_entry_and_a_gateway_that_reads_the_same_file_is_named(world, run):
    run("cursor", "--url", URL, "--write")
    done = world.cli("doctor", "cursor")
    assert (done.returncode, "reaches a team's gateway" in done.stdout) == (0, True)
    run("cursor", "--undo", "--write")
    run("cursor", "--config", str(world.home / ".cursor/mcp.json"), "--write")
    assert "a second time" in run("cursor", "--url", URL, "--write").output


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["cursor", "--url", "tools.example.com"], "an address such as"),
        (["cursor", "--url", ""], "an address such as"),
        (["cursor", "--url", f"https://ada:{TOKEN}@example.com/mcp"], "no user, password or query"),
        (["cursor", "--url", f"{URL}?key={TOKEN}"], "no user, password or query"),
        (["cursor", "--url", URL + "/${env:KEY}"], "would expand"),
        (["cursor", "--url", URL, "--token-env", TOKEN], "never the token"),
        (["cursor", "--url", URL], "is another server"),
        (["cursor", "--url", URL, "--name", "a.b"], "--name takes"),
        (["cursor", "--url", URL, "--wrap"], "an entry of its own"),
        (["cursor", "--token-env", "TEAM_TOKEN"], "only with --url"),
        (["claude-desktop", "--url", URL, "--token-env", "TEAM_TOKEN"], "passes no variable on"),
    ],
)
def test_a_mistake_changes_nothing_and_repeats_no_secret(world, run, words, cause):
    (path := world.home / ".cursor/mcp.json").parent.mkdir()
    path.write_text(json.dumps({"mcpServers": {"team": {"url": "https://other.example.com/mcp"}}}))
    before, done = saved(world), run(*words, "--write")
    assert (done.exit_code, cause in done.output, TOKEN in done.output) == (2, True, False), done.output
    assert saved(world) == before
