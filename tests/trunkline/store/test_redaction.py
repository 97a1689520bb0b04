"""Secrets reach the model and the client, and never the store or a log."""

import html
import json
import logging
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.editor import words
from tests.support.mcp_clients import LEGACY
from tests.support.world import ALLOW_ALL, builtin, editors_server, mcp, server, until
from trunkline.config.secrets import secrets_in, secrets_in_arguments
from trunkline.events import union as ev
from trunkline.redaction import Redactor, redact_our_log_records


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
    world.is_cold = True  # The environment's secrets are read at import.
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
        ({"A": "host=db password=a user=me", "B": "Server=db;Pwd=b;", "C": "me:c@tcp(db)/x"}, [], "a b c"),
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


@pytest.mark.parametrize(
    "written",
    [
        "p%26ss!w%C3%B6rd%20~%2F'%3C*",  # encodeURIComponent
        "p&ss!w%C3%B6rd%20~/'%3C*",  # encodeURI
        "p%26ss%21w%C3%B6rd+%7E%2F%27%3C*",  # URLSearchParams
        "p&ss!w%C3%B6rd%20~%2F'%3C*",  # URL.password
        "p\\u0026ss!wörd ~/'\\u003c*",  # Go's json.Marshal
        "p\\\\u0026ss!wörd ~/'\\\\u003c*",  # That, inside more JSON
        "p%26ss%21w%C3%B6rd+~%2F%27%3C%2A",  # Go's QueryEscape
        "p&ss%21w%C3%B6rd%20~%2F%27%3C%2A",  # Go's PathEscape
        "p\\u0026ss%21w%C3%B6rd%20~%2F%27%3C%2A",  # A Go URL's password, in Go's JSON
    ],
)
def test_the_spellings_of_javascript_and_go(written):
    (redactor := Redactor()).add(["p&ss!wörd ~/'<*"])
    assert json.loads(redactor.encode([f"({written})"])) == ["([redacted])"]


@given(st.text("ab&!'\"\\/ +%~é\n\t\x01😀", min_size=4, max_size=12).map("<{}>".format))
def test_the_spellings_of_python(secret):
    (redactor := Redactor()).add([secret])
    escapers = [quote, quote_plus, html.escape, lambda it: quote(quote(it, safe=""), safe="")]
    quoters = [repr, ascii, json.dumps, lambda it: repr(it.encode()), lambda it: repr(json.dumps(it))]
    for write in escapers + quoters:
        for around in ("-", '"'):
            assert "[redacted]" in redactor.encode(write(around + secret + around)).decode()


@pytest.mark.parametrize("padding", [0, 1000])
@pytest.mark.parametrize("secret", ["kept-one", "пароль-один", 'a"b\\c-quoted', "token-4"])
def test_a_secret_is_found_among_hundreds_in_a_short_value_as_in_a_long_one(secret, padding):
    redactor = Redactor()
    redactor.add(["kept-one", "пароль-один", 'a"b\\c-quoted', *(f"{it}-client" for it in range(300))])
    # The one that is forgotten begins with the same bytes as one that is kept.
    for token in ["пароли-old", *(f"token-{it}" for it in range(5))]:
        redactor.rotate("owner", token)
    assert redactor.encode(["x" * padding + secret]) == b'["' + b"x" * padding + b'[redacted]"]'
    assert not redactor.may_be_in(b'["plain"]')


def test_a_secret_that_another_program_clipped_is_found():
    (redactor := Redactor()).add(["0123456789abcdef"])
    assert redactor.text("012345678… 0123456789\n… and more") == "[redacted]… [redacted]\n… and more"


def test_text_that_looks_like_a_secrets_start_all_over_takes_no_step_for_each_place():
    def count(frame, event, arg):
        steps.append(event)

    (redactor := Redactor()).add(["AAAAAAAAAAAAAAAAAAAAAMLheAAAAAAA0%2BuSeid"])
    text, steps = "A" * 2**20, []
    sys.setprofile(count)
    try:
        encoded, (safe, held) = redactor.encode(text), redactor.text_so_far(text)
    finally:
        sys.setprofile(None)
    assert (len(encoded), safe + held == text, held) == (2**20 + 2, True, "A" * 21)
    assert len(steps) < 5000


def test_a_program_that_embeds_the_gateway_gets_its_log_redacted(monkeypatch, caplog):
    monkeypatch.setattr("trunkline.redaction.REDACTOR", redactor := Redactor())
    monkeypatch.setattr(logging, "_logRecordFactory", logging.LogRecord)  # To have it put back.
    redactor.add(["hunter2"])
    redact_our_log_records.__wrapped__()
    logging.getLogger("trunkline.hub").error("%s", "hunter2", exc_info=ValueError("hunter2"))
    assert ("hunter2" in caplog.text, caplog.text.count("[redacted]")) == (False, 2)


async def test_a_database_url_in_a_servers_instructions_reaches_no_file(world, serve, launch):
    url = "postgres://me:p%26ss!word@db/x"
    servers = {"db": server(f"--instructions=Connected to {url}", env={"DATABASE_URL": url})}
    trace = ("--trace", str(world.root / "trace"), "--log-level", "debug")
    gateway = await serve("stdio", servers, *trace)
    await (await gateway.connect(LEGACY)).request("tools/list")
    await until(lambda: list(world.state.glob("rosters/*.json")))
    await gateway.close()
    editor = await launch(*world.simulator({}), *world.config({"mcpServers": servers}), *trace)
    await (await editor.open()).prompt("hi")
    await editor.close()
    files = [world.root / "trace", *world.state.rglob("*"), *world.records.iterdir()]
    kept = {path.parent.name: b"" for path in files}
    for path in filter(Path.is_file, files):
        kept[path.parent.name] += path.read_bytes()
    assert b"me:[redacted]@db" in kept["rosters"]
    assert b"me:[redacted]@db" in kept[world.root.name]
    assert b"ss!word" not in b"".join(kept.values()) + editor.stderr().encode()


def test_a_secret_that_is_one_of_our_words_leaves_an_event_readable():
    redactor = Redactor()
    redactor.add(["cancelled", "result"])
    done = ev.Done(result=ev.parts.RunResult(status="cancelled", answer="cancelled"))
    assert json.loads(redactor.encode(done))["result"] == {"status": "cancelled", "answer": "[redacted]"}


def test_a_secret_is_found_in_a_tuple_as_a_python_caller_may_give_one():
    redactor = Redactor()
    redactor.add(["hunter2-hunter2"])
    assert json.loads(redactor.encode({"argv": ("-p", "hunter2-hunter2")})) == {"argv": ["-p", "[redacted]"]}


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
    assert loaded.cards()[0]["title"].startswith("postgres: die")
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
