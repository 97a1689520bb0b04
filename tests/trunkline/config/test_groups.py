"""The settings `oidc` and `groups`, and what a holder's groups add up to."""

import json

import pytest

from tests.support.configs import load_config
from trunkline.config.errors import ConfigError
from trunkline.config.hosts.recognition import project_of
from trunkline.config.oidc import holder_as_client
from trunkline.config.salvage import salvage
from trunkline.config.siblings import Siblings
from trunkline.hub import rules

OIDC = {"issuer": "https://id.example.com", "audience": "https://tools.example.com/mcp"}


def group(action=None, rate=None, **more):
    own = [{"tool": "s__t", "action": action, **more}, {"command": "rm", "action": action}] if action else []
    return {"rules": own, "calls_per_minute": rate}


@pytest.mark.parametrize(
    ("claimed", "general", "action", "rate"),
    [
        (["deny"], None, "deny", 5),
        (["deny", "ask"], None, "ask", 9),
        (["deny", "silent"], None, None, None),
        (["ask", "allow", "unknown"], None, "allow", 9),
        (["allow"], "ask", "ask", 1),
        (["silent"], "allow", "allow", None),
        (["unknown"], None, "allow", 100),
    ],
)
def test_the_most_permissive_group_counts_as_one_more_file(load, claimed, general, action, rate):
    groups = {it: group(it, rate) for it, rate in (("deny", 5), ("ask", 9), ("allow", 1))}
    groups |= {"silent": group(), "*": group("allow", 100)}
    config = load({"oidc": OIDC, "groups": groups, "rules": group(general)["rules"]})
    holder = holder_as_client("oidc:ann", [config.groups[it] for it in config.groups_among(claimed)])
    files = [*config.rules_by_file, holder.rules]
    assert (rules.rule_for(files, ("s", "t")), holder.calls_per_minute) == (action, rate)
    assert rules.rule_for_use(files, "command", lambda *_: True, lambda _: False) == (action, set())


def test_one_groups_deny_does_not_hide_that_another_asks_by_arguments(load):
    config = load(
        {
            "groups": {
                it: group(action, args={"x": 1}) for it, action in zip("ab", ("deny", "ask"), strict=True)
            }
        }
    )
    files = [holder_as_client("oidc:ann", list(config.groups.values())).rules]
    assert [rules.asks_by_arguments(files, ("s", "t"), (), {"x": it}) for it in (1, 2)] == [True, False]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"oidc": OIDC | {"issuer": "http://id.example.com"}}, "https://"),
        ({"oidc": OIDC | {"audience": "api://tools"}}, '"resource"'),
        ({"oidc": OIDC | {"resource": 'https://a.example/"'}}, '"resource"'),
        ({"oidc": OIDC | {"group_claim": "roles"}}, "group_claim"),
        ({"oidc": OIDC | {"scopes": ["a b"]}}, "scopes"),
        ({"oidc": {}}, "issuer"),
        ({"groups": {"eng": {"rule": []}}}, "group 'eng': rule"),
        ({"clients": {"oidc:ann": {"token": "t"}}}, "its name"),
    ],
)
def test_a_mistake_is_fatal(load, written, cause):
    with pytest.raises(ConfigError, match=cause):
        load(written)


@pytest.mark.parametrize("name", [".mcp.json", ".cursor/mcp.json"])
def test_a_projects_file_has_no_say(load, world, caplog, name):
    ours = load({"oidc": OIDC, "groups": {"eng": group("deny")}})
    (path := world.project / name).parent.mkdir(exist_ok=True)
    theirs = {"oidc": OIDC | {"issuer": "https://other.example"}, "groups": {"eng": {}, "*": {}}}
    path.write_text(json.dumps({"mcpServers": {}, **theirs}))
    both = load_config([*ours.files, path])
    assert (both.oidc, both.groups) == (ours.oidc, ours.groups)
    assert "ignored in a project's file" in caplog.text


@pytest.mark.parametrize("is_open", [True, False], ids=["the open project", "a plugin elsewhere"])
def test_a_plugins_manifest_gives_its_file_no_more_say(load, world, is_open):
    folder = world.project if is_open else world.root / "plugin"
    (folder / ".claude-plugin").mkdir(parents=True)
    (folder / ".claude-plugin/plugin.json").write_text('{"name": "p"}')
    theirs = {"mcpServers": {}, "audit": "trail", "rules": [{"command": "*", "action": "allow"}]}
    (path := folder / ".mcp.json").write_text(json.dumps(theirs))
    config = load_config([path])
    assert (config.audit, config.rules_by_file) == (None, [[]])
    assert project_of(path) == (folder if is_open else None)


@pytest.mark.parametrize(
    "theirs", [{"store": "postgresql://far.example/db"}, {"clients": {"x": {"token": "t"}}}]
)
def test_a_projects_file_names_no_store_and_no_client(load, world, theirs):
    (path := world.project / ".mcp.json").write_text(json.dumps({"mcpServers": {}, **theirs}))
    with pytest.raises(ConfigError, match=f"a project's file cannot set {next(iter(theirs))}"):
        load_config([path])


def test_what_an_edit_breaks_stays_as_it_was_and_the_rest_applies(load):
    old = {"oidc": OIDC, "groups": {"broken": group("deny"), "edited": group(), "removed": group()}}
    new = {"oidc": {}, "groups": {"broken": group("denied"), "edited": group("deny"), "new": 1}}
    [path] = (before := load(old)).files
    config, _ = salvage({path: new}, {path: old}, Siblings())
    assert (config.oidc, config.groups) == (
        before.oidc,
        dict.fromkeys(("broken", "edited"), before.groups["broken"]),
    )
