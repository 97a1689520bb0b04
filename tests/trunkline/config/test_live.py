"""A restriction in an edit applies, whatever else is broken, slow or unreadable."""

import asyncio
import errno
import json
from pathlib import Path

import pytest

from tests.support.world import until
from trunkline.config import live as following
from trunkline.config.errors import ConfigError
from trunkline.config.live import LiveConfig
from trunkline.config.servers.wrap import WRAP_DEFAULTS

ANN, BOB = {"token": "anns-long-token"}, {"token": "bobs-long-token"}
KEPT, DENY = {"tool": "db__kept", "action": "deny"}, {"tool": "db__drop", "action": "deny"}
BEFORE = {"mcpServers": {"db": {"command": "db"}}, "clients": {"ann": ANN, "bob": BOB}, "rules": [KEPT]}
AFTER = BEFORE | {"clients": {"bob": BOB}, "rules": [KEPT, DENY]}


@pytest.fixture
async def live(world, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))
    monkeypatch.setattr(following, "_POLL_SEC", 0.002)
    paths = [world.write_json("config.json", BEFORE), world.write_json("other.json", {"engine": "other"})]
    config = LiveConfig(list(map(Path, paths)), None)
    config.applied, config.may_finish = [], asyncio.Event()
    config.may_finish.set()

    async def apply(new):
        config.applied.append(new)
        await config.may_finish.wait()

    config.apply = apply
    watching = asyncio.create_task(config.follow())
    yield config
    watching.cancel()
    config.close()


def restrictions(config):
    rules = [(it.tool, it.action) for rules in config.rules_by_file for it in rules]
    return {name: it.token for name, it in config.clients.items()}, rules


RESTRICTED = {"bob": BOB["token"]}, [("db__kept", "deny"), ("db__drop", "deny")]


@pytest.mark.parametrize(
    "mistake",
    [
        {"mcpServers": {"db": {"args": 1}}},
        {"mcpServers": []},
        {"clients": {"bob": {"tokn": "x"}}},
        {"clients": {"eve": BOB, "bob": BOB}},
        {"rules": [{"tool": "db__kept", "action": "dny"}, DENY, {"tool": "*", "action": "allow"}]},
        {"limits": {"max_nesting": "deep"}},
        {"store": "mysql://"},
    ],
    ids=json.dumps,
)
async def test_a_mistake_beside_a_restriction_does_not_hold_it_up(world, live, mistake):
    world.config(AFTER | mistake)
    await until(lambda: live.applied)
    assert live.error
    (world.root / "config.json").write_text("{")  # Nor does a worse one take it back.
    with pytest.raises(ConfigError, match="line 1"):
        await live.reload()
    assert (restrictions(live.config), live.config.servers["db"].command) == (RESTRICTED, "db")
    assert live.applied == [live.config]
    world.config(AFTER)
    await until(lambda: not live.error)


@pytest.mark.parametrize("text", ["{", ""])
async def test_nor_does_another_file_that_is_broken(world, live, text):
    (world.root / "other.json").write_text(text)
    world.config(AFTER)
    await until(lambda: live.applied)
    assert (restrictions(live.config), live.config.engine) == (RESTRICTED, "other")
    assert "other.json" in live.error


async def test_nor_does_an_earlier_edit_that_waits_for_a_server(world, live):
    live.may_finish.clear()
    world.config(BEFORE | {"mcpServers": {"slow": {"command": "slow"}}})
    await until(lambda: live.applied)
    world.config(AFTER)
    await until(lambda: restrictions(live.applied[-1]) == RESTRICTED)


async def test_an_edit_that_could_not_be_read_is_read_again(world, live, monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as passing:
        passing.setattr(Path, "read_bytes", fail)
        world.config(AFTER)
        assert "Input/output" in await until(lambda: live.error)
    await until(lambda: live.applied)
    assert (restrictions(live.config), live.error) == (RESTRICTED, None)


async def test_a_wrap_that_had_no_entry_keeps_its_server_when_a_broken_one_is_added(world, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))
    live = LiveConfig([Path(world.write_json("config.json", BEFORE))], None, "shop")
    assert live.config.servers == {}
    live.apply = lambda _: asyncio.sleep(0)
    world.write_json("config.json", {"mcpServers": {"shop": {"disabled_tools": 3}}})
    with pytest.raises(ConfigError, match="disabled_tools"):
        await live.reload()
    assert live.config.servers == {"shop": WRAP_DEFAULTS}
