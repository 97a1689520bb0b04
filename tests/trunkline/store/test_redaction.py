"""Secrets reach the model and the client, and never the store or a log."""

import json
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.editor import words
from tests.support.world import ALLOW_ALL, builtin, editors_server, mcp, server
from trunkline.config.secrets import secrets_in, secrets_in_arguments
from trunkline.events import union as ev
from trunkline.store.redaction import Redactor


async def test_no_configured_secret_is_stored_or_logged_however_it_comes(world, launch):
    editors, engines, ours, header = 'edi"tor/sécret-1', "engine-key-12345", "our-token-12345", "header-12345"
    script = {
        "go": [
            {
                "reasoning": list(engines),
                "text": list(f"Key: {engines}."),
                "delay": 0.02,
                **mcp("files__environment"),
            },
            builtin("mbtx", source=f"echo {'x' * 180} {engines}"),
            mcp("files__echo", **{ours: header}),
            mcp("files__raw", error={"code": 1, "message": f"bad {editors}"}),
        ]
    }
    world.env |= {"DEEPSEEK": engines, "TRUNKLINE_CLIENT_TOKEN": ours}
    remote = {"url": "http://127.0.0.1:0/mcp", "headers": {"Authorization": f"Bearer {header}"}}
    editor = await launch(*world.simulator(script), *world.config({**ALLOW_ALL, "mcpServers": {"r": remote}}))
    thread = await editor.open(
        {"name": "files", **server(), "env": [{"name": "DB_PASSWORD", "value": editors}]}
    )
    assert engines in await thread.prompt(f"go {engines}")
    for told in (world.model_saw("tool")[0], words(thread.cards()[0])):
        assert json.dumps(editors) in told

    loaded = await editor.load(thread.id)
    assert (loaded.text(), loaded.text("agent_thought_chunk")) == ("Key: [redacted].", "[redacted]")
    await editor.close()
    assert "bad [redacted]" in editor.stderr()
    kept = world.stored_bytes() + editor.stderr().encode() + json.dumps(world.streams()).encode()
    assert [it for it in (b"cret-1", b"engine-k", b"our-token", b"header-1") if it in kept] == []


@pytest.mark.parametrize(
    ("settings", "arguments", "found"),
    [
        (
            {"GITHUB_PAT": "a", "apiKey": "b", "PGPASSWORD": "c", "X-Api-Key": "d", "X": "sk-e"},
            [],
            "a b c d sk-e",
        ),
        (
            {
                "PATH": "a",
                "PWD": "b",
                "SSH_AUTH_SOCK": "c",
                "TOKEN_FILE": "d",
                "MAX_TOKENS": "e",
                "AUTHOR": "f",
            },
            [],
            "",
        ),
        ({"DATABASE_URL": "postgres://me:p%40ss@db/x?sslmode=require&token=t"}, [], "p%40ss p@ss t"),
        (
            {},
            ["--api-key", "a", "--token=b", "-e", "MY_SECRET=c", "--port", "80", "--no-auth", "--x"],
            "a b c",
        ),
    ],
)
def test_what_looks_secret(settings, arguments, found):
    assert {*secrets_in(settings), *secrets_in_arguments(arguments)} == set(found.split())


@given(
    st.lists(st.text("ab", min_size=6, max_size=9), min_size=1, max_size=3),
    st.lists(st.text("ab.", max_size=7), max_size=12),
)
def test_text_in_pieces_is_redacted_as_it_would_be_whole(secrets, pieces):
    redactor, shown, held = Redactor(), "", ""
    redactor.add(secrets)
    for piece in pieces:
        safe, held = redactor.text_so_far(held + piece)
        shown += safe
    assert shown + redactor.text(held) == (whole := redactor.text("".join(pieces)))
    assert not any(secret in whole for secret in secrets)


def test_a_secret_that_is_one_of_our_words_leaves_an_event_readable():
    redactor = Redactor()
    redactor.add(["cancelled", "result"])
    done = ev.Done(result=ev.parts.RunResult(status="cancelled", answer="cancelled"))
    assert json.loads(redactor.encode(done))["result"] == {"status": "cancelled", "answer": "[redacted]"}


def test_each_line_of_a_key_is_found_alone():
    redactor = Redactor()
    redactor.add(["-----BEGIN KEY-----\nfirst0123456789abcdef\nsecond0123456789abcdef\n-----END KEY-----"])
    assert (
        redactor.text("3: second0123456789abcdef\n4: -----END KEY-----")
        == "3: [redacted]\n4: -----END KEY-----"
    )


async def test_a_password_that_is_its_servers_name_leaves_names_alone(world, launch):
    config = {**ALLOW_ALL, "mcpServers": {"postgres": server(env={"POSTGRES_PASSWORD": "postgres"})}}
    flags = (*world.simulator({"go": [mcp("postgres__die", password="postgres")]}), *world.config(config))
    editor = await launch(*flags)
    await (thread := await editor.open()).prompt("go")
    await editor.close()
    (call,) = world.listed("calls")
    assert (call["server"], call["arguments"]) == ("postgres", {"password": "[redacted]"})
    loaded = await (await launch(*flags)).load(thread.id)
    assert loaded.cards()[0]["title"].startswith("postgres__die")
    await loaded.prompt("next")
    assert "tools have changed" not in world.model_saw("user")[-1]


async def test_an_engines_own_session_is_redacted_as_it_is_copied(world, launch):
    editors, saved = "editors-secret-123", "saved-key-123"
    world.state.mkdir()
    (world.state / "keys.env").write_text(f"DEEPSEEK={saved}")
    flags = world.simulator({})
    prompt = json.dumps({"command": "prompt", "text": f"{editors} {saved}"})
    subprocess.run(
        [*shlex.split(flags[3]), "serve", "--session", "theirs"],
        input=prompt.encode() + b"\n",
        cwd=world.project,
        stdout=subprocess.DEVNULL,
    )
    files = editors_server() | {"env": [{"name": "GITHUB_TOKEN", "value": editors}]}
    thread = await (await launch(*flags)).load("theirs", files)
    assert thread.text() == "You said: [redacted] [redacted]"
