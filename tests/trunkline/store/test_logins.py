"""Clients' logins in either store."""

from pathlib import Path

import pytest

from tests.support.postgres import sql
from tests.support.world import read_lines
from tests.trunkline.store.test_formats import restore
from trunkline.config.errors import ConfigError
from trunkline.config.model import Retention
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.logins import StoredLogin
from trunkline.redaction import Redactor
from trunkline.store import logins
from trunkline.store.sealing import Keyring
from trunkline.store.store import Store

KEY, NEWER = "k" * 32, "n" * 32
URL = "https://example.com/mcp"


@pytest.fixture
def kept(world, either_store, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_SECRET_KEY", KEY)
    store = Store(world.state, Retention(), either_store)
    yield store.logins
    store.close()


def save(login, tokens):
    with login.locked(0) as stored:
        return login.replace(stored, tokens)


async def test_a_login_opens_only_for_its_client_server_and_address(kept):
    own = kept.of("ann", "docs", URL)
    stored = save(own, {"access_token": "of-ann"})
    assert b"of-ann" not in stored.sealed
    assert own.unseal(await own.read()) == {"access_token": "of-ann"}
    for place in (
        ("bob", "docs", URL),
        ("ann", "\0\ud800", URL),
        ("ann", "docs", f"{URL}2"),
        ("ann", "docs", URL, "x"),
    ):
        assert await kept.of(*place).read() == StoredLogin()
        assert kept.of(*place).unseal(stored) is None


async def test_the_stored_samples_have_a_login_that_opens(world, either_store, kept, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_SECRET_KEY", "sample-key-" * 3)
    if either_store:
        sql(either_store, (Path(__file__).parents[3] / "conformance/postgres-format-2.sql").read_text())
    else:
        restore(world, 3)
    login = kept.of("ci", "docs", URL)
    assert login.unseal(await login.read()) == {"access_token": "sample-token"}


async def test_a_holder_whose_lease_has_run_out_cannot_undo_a_logout(kept):
    login = kept.of("ann", "docs", URL)
    save(login, {"access_token": "first"})
    with login.locked(0) as stored:
        with pytest.raises(StoreError, match="Another replica"):
            save(login, None)
        kept.table.run_now("UPDATE $table SET held_until = 0", {})
        save(login, None)
        assert login.replace(stored, {"access_token": "refreshed"}) == StoredLogin()
    assert kept.table.run_now("SELECT * FROM $table", {}) == []


async def test_the_operator_lists_logins_and_deletes_a_clients(world, either_store, kept):
    ann, trail = 'oidc:DOMAIN\\"änn"', world.root / "audit.jsonl"
    for place in (ann, "docs", URL), (ann, "docs", f"{URL}2"), (ann, "wiki", URL), ("bob", "docs", URL):
        save(kept.of(*place), {"access_token": "a-token"})
    config = world.config({"store": either_store, "audit": str(trail)})
    listed = [(it["client"], it["server"]) for it in world.listed("logins", *config)]
    assert listed == [("bob", "docs"), (ann, "docs"), (ann, "wiki")]
    with (login := kept.of(ann, "docs", URL)).locked(0) as stored:
        assert world.cli("logins", "--forget", ann, *config).returncode == 0
        assert login.replace(stored, {"access_token": "refreshed"}) == StoredLogin()
    assert await kept.owners() == [("bob", "docs")]
    lines = [(it["event"], it["client"], it["server"], it["by"]) for it in read_lines(trail)]
    assert lines == [("logout", ann, "docs", "operator"), ("logout", ann, "wiki", "operator")]
    assert "has no stored login" in world.cli("logins", "--forget", ann, *config).stderr


async def test_refreshed_tokens_wait_for_the_store(kept, monkeypatch):
    login, run_now, outages = kept.of("ann", "docs", URL), kept.table.run_now, [StoreError("down")] * 2

    def fail_at_first(sql, values):
        if "SET sealed" in sql and outages:
            raise outages.pop()
        return run_now(sql, values)

    monkeypatch.setattr(kept.table, "run_now", fail_at_first)
    monkeypatch.setattr(logins, "_POLL_SEC", 0)
    assert login.unseal(save(login, {"access_token": "new"})) == {"access_token": "new"}


def test_a_key_can_be_replaced_and_a_wrong_one_is_told_from_damage():
    sealed, both = Keyring(KEY).seal(b"token", b"here"), Keyring(f"{NEWER}, {KEY}\n")
    assert both.unseal(sealed, b"here") == b"token"
    assert Keyring(NEWER).unseal(both.seal(b"token", b"here"), b"here") == b"token"
    assert [both.unseal(it, b"here") for it in (sealed[:-1], sealed[:9])] == [None, None]
    with pytest.raises(ConfigError, match="another TRUNKLINE_SECRET_KEY"):
        Keyring(NEWER).unseal(sealed, b"here")
    with pytest.raises(ConfigError, match="under 32 characters"):
        Keyring("short")


def test_only_an_owners_last_tokens_are_redacted():
    redactor, tokens = Redactor(), [f"{n}-token" for n in range(6)]
    redactor.add([tokens[0]])
    redactor.rotate("bob", tokens[1])
    for token in tokens:
        redactor.rotate("ann", token)
    assert [it for it in tokens if redactor.text(it) == it] == [tokens[2]]
    assert [it for it in tokens if not redactor.may_be_in(it.encode())] == [tokens[2]]
