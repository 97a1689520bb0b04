"""Which names a rule goes by, and rules that match nothing."""

import json

import pytest

from tests.support.memory_hubs import memory_hub, plan
from tests.support.world import server
from trunkline.cli.doctor.rules import RulesCheck
from trunkline.config.entries import Rule
from trunkline.config.model import Config
from trunkline.hub.rules import rule_for, unmatched
from trunkline.validation import Invalid

PREFIXED = {"db": {"prefix": "sql", "overrides": {"peek": {"name": "look"}}}}


@pytest.mark.parametrize(
    ("rules", "answer"),
    [
        ([("sql__drop", "deny")], "deny"),
        ([("sql__*", "ask")], "ask"),
        ([("sql__drop", "allow")], None),
        ([("sql__drop", "deny"), ("*", "allow")], "deny"),
        ([("db__drop", "allow"), ("*", "deny")], "allow"),
        ([("sql__drop", "allow"), ("db__*", "deny")], "deny"),
        ([("sql__*", "ask"), ("db__drop", "deny")], "deny"),
    ],
)
def test_an_exposed_name_can_only_make_the_answer_stricter(rules, answer):
    assert rule_for(plan({}, *rules).rules_by_file, ("db", "drop"), ["sql__drop"]) == answer


async def test_a_deny_holds_under_a_prefix_an_override_and_a_name_that_was_shortened(world):
    long = "p" * 70
    rules = [("sql__look", "deny"), (f"{long}__drop", "deny"), ("drop", "deny")]
    async with memory_hub(world, plan(PREFIXED | {"a": {"prefix": long}, "b": {"prefix": ""}}, *rules)) as (
        hub,
        _,
    ):
        assert {it.key for it in hub.roster.usable.values()} == {("db", "drop"), ("a", "peek"), ("b", "peek")}


async def test_the_log_names_once_each_rule_that_matches_nothing(world, caplog):
    servers = PREFIXED | {"off": {"disabled_tools": ["*"]}}
    rules = [("db__dorp", "deny"), ("sql__look", "allow"), ("off__drop", "deny"), ("engine__agent", "deny")]
    async with memory_hub(world, plan(servers, *rules)) as (hub, _):
        await hub.reconfigure(plan(servers, *rules, ("sql__drop", "ask"), ("drop", "ask")))
    assert sorted(caplog.messages) == [
        "the allow rule for 'sql__look' matches no tool: "
        "an allow needs the original name, such as 'db__peek'",
        "the ask rule for 'drop' matches no tool",
        "the deny rule for 'db__dorp' matches no tool",
    ]


def test_a_rule_is_not_blamed_for_a_server_that_has_not_listed():
    patterns = ["db__x", "sql__x", "d*", "*__x", "other__x", "d"]
    late = plan(PREFIXED, *((it, "deny") for it in patterns))
    assert [it.split("'")[1] for it in unmatched(late.rules_by_file, {}, late.entries)] == ["other__x", "d"]


@pytest.mark.full
def test_doctor_names_a_rule_that_matches_nothing(world):
    rules = [{"tool": it, "action": "deny"} for it in ("f__echo", "files__peek", "files__ecko")]
    clients = {"ci": {"token": "ci-token", "rules": [{"tool": "f__hold", "action": "allow"}]}}
    flags = world.config({"mcpServers": {"files": server(prefix="f")}, "rules": rules, "clients": clients})
    found = map(json.loads, world.cli("doctor", "--json", *flags).stdout.splitlines())
    (finding,) = [it for it in found if it["part"] == "rules"]
    assert finding["status"] == "warning"
    assert [line.split("'")[1] for line in finding["detail"].splitlines()] == ["files__ecko", "f__hold"]


@pytest.mark.parametrize(
    ("wanted", "arguments", "allows", "denies"),
    [
        ({"a": "x*", "b.c": True, "n": 10}, {"a": "x\ny", "b": {"c": True}, "n": 10.0}, True, True),
        ({"a": "x*", "b": "*"}, {"a": "x"}, False, False),
        ({"a": "*"}, {"a": ["x"]}, False, True),
        ({"a": "x"}, {"a": {}}, False, True),
        ({"a.b": "x"}, {"a": [{"b": "y"}]}, False, True),
        ({"a.b": "x"}, {"a": '{"b": "x"}'}, False, True),
        ({"a.b": "x"}, {"a.b": "x", "a": {"b": "y"}}, False, True),
        ({"a": "docs/*"}, {"a": "docs/../key"}, False, True),
        ({"a": "keys/*"}, {"a": "docs/../keys/k"}, False, True),
    ],
)
def test_an_argument_that_is_in_doubt_satisfies_only_a_restriction(wanted, arguments, allows, denies):
    for action, fits in (("allow", allows), ("deny", denies)):
        rules = [[Rule(tool="db__*", args=wanted, action=action)]]
        assert rule_for(rules, ("db", "query"), (), arguments) == (action if fits else None)
        assert rule_for(rules, ("db", "query")) != "deny"


@pytest.mark.parametrize(
    "written",
    [
        *(
            {},
            {"tool": "a", "command": "b"},
            {"command": " "},
            {"command": "a 'b"},
            {"edit": "a", "args": {"a": 1}},
        ),
        *({"tool": "a", "args": {"a": []}}, {"read": "${HOME}/a"}, {"read": "!a"}, {"edit": "*/../a"}),
    ],
)
def test_a_rule_that_could_not_do_as_it_reads_is_refused(written):
    with pytest.raises(Invalid):
        Rule.parse(written | {"action": "deny"})


async def test_doctor_names_command_and_path_rules_that_have_no_effect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("/")
    sound = [("command", "git *", "allow"), ("edit", "src/**", "allow"), ("read", "src/key", "deny")]
    flawed = [("command", "git push*", "deny"), ("command", "a | b", "deny"), ("command", "sh -c *", "allow")]
    flawed += [("edit", "src/gen/**", "ask"), ("edit", "link/**", "allow")]
    rules = [Rule(**{kind: pattern}, action=action) for kind, pattern, action in sound + flawed]
    assert (await RulesCheck(Config(rules_by_file=[rules[:3]])).run()).status == "ok"
    found = await RulesCheck(Config(rules_by_file=[rules])).run()
    assert [line.split("'")[1] for line in found.detail.splitlines()] == [it[1] for it in flawed]
