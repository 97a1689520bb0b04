"""`edit` and `read` rules, and the files that are protected, with links and `..` in the way."""

import os
import random

import pytest

from trunkline.config.entries import Rule
from trunkline.hub.uses.needs import Policy
from trunkline.interfaces.permissions import Use

FILES = ["src/a.py", "src/deep/b.py", "keys/k", ".git/config", "conf/real", "../outside/o", "../vault/v"]
LINKS = {
    "src/to_keys": "../keys",
    "src/out": "../../outside",
    "src/deep/up": "..",
    "src/git": "../.git",
    "src/dangling": "../keys/new",
    "src/loop": "loop",
    "src/to_env": "../.env",
    ".env": "conf/real",
    "vault": "../vault",
    "to_deep": "src/deep",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path.resolve()))
    monkeypatch.setenv("TRUNKLINE_HOME", str(tmp_path / "p/state"))
    project = tmp_path.resolve() / "p"
    for name in FILES:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(name)
    for name, target in LINKS.items():
        (project / name).symlink_to(target)
    return project


def edit(project, path, *rules):
    policy = Policy(
        [[Rule(edit=it, action=action) for it, action in rules]], project, [project / "team.json"]
    )
    (need,) = policy.needs_of(Use(edits=[path]))
    return need


@pytest.mark.parametrize(
    ("pattern", "covered", "spared"),
    [
        (
            "**/.env",
            [".env", "a/b/.env", "src/to_env", "src/../.env", "to_deep/../.env"],
            ["a.env", "src/a.py"],
        ),
        ("keys/**", ["keys", "src/to_keys/k", "src/dangling", "src/out/../p/keys/k"], ["keys2/k"]),
        ("keys", ["keys/k"], ["src/keys"]),
        ("vault/**", ["../vault/v", "vault/v"], ["../outside/o"]),
        ("~/outside/*", ["src/out/o"], ["outside/o"]),
        ("*.{pem,key}", ["a.pem", ".a.key"], ["src/a.pem"]),
    ],
)
def test_a_deny_covers_every_way_to_the_file(project, pattern, covered, spared):
    found = {it: edit(project, it, (pattern, "deny")).rule for it in [*covered, *spared]}
    assert found == dict.fromkeys(covered, "deny") | dict.fromkeys(spared)


def test_what_cannot_be_told_from_a_denied_file_is_asked_about(project):
    os.link(project / "keys/k", project / "src/hard")
    for path in ("", "src/loop", "a\0b", "src/hard", "."):
        assert edit(project, path, ("keys/**", "deny"), ("**", "allow")).is_hidden, path
    assert edit(project, "src/hard", ("**", "allow")).rule is None


def test_only_a_rule_that_names_them_allows_edits_to_settings(project):
    (project / ".mcp.json").symlink_to("conf/servers")
    protected = [".git/hooks/x", "src/git/config", "a/.GIT/config", ".claude/settings.json", "conf/servers"]
    for path in [*protected, "team.json", "state/store", ".vscode/tasks.json", "conf"]:
        need = edit(project, path, ("**", "allow"))
        assert (need.rule, need.scope) == (None, None), path
    assert edit(project, ".git/info/exclude", (".git/info/*", "allow")).rule == "allow"
    assert {edit(project, it).scope for it in (".gitignore", ".github/ci.yml", "src/new/a")} == {"**"}
    assert edit(project, "src/out/o").scope == str(project.parent / "outside/o")


def test_links_and_dots_never_get_round_a_rule(project, count=100):
    """The kernel says which file a path opens, for an engine that tidies it first and one that does not."""
    steps = ["src", "deep", "keys", "to_keys", "out", "up", "git", "to_deep", "vault", "p", "outside", "conf"]
    steps += [".", *[".."] * 4]
    ends = ["a.py", "b.py", "k", "config", "o", "v", "to_env", ".env"]
    chance, opened, allowed = random.Random(7), 0, 0
    while opened < count:
        path = "/".join([*chance.choices(steps, k=chance.randrange(7)), chance.choice(ends)])
        ways = (f"{project}/{path}", os.path.normpath(f"{project}/{path}"))
        if not (files := {name for name in FILES for it in ways if _is_same(it, project / name)}):
            continue
        opened += 1
        need = edit(project, path, ("keys/**", "deny"), ("vault/*", "deny"), ("src/**", "allow"))
        assert need.rule == "deny" or files.isdisjoint({"keys/k", "../vault/v"}), path
        assert need.rule != "allow" or files <= {"src/a.py", "src/deep/b.py"}, path
        assert need.scope != "**" or not any(it.startswith((".git", "..")) for it in files), path
        allowed += need.rule == "allow"
    assert allowed > count / 20


def _is_same(one, other):
    return os.path.exists(one) and os.path.samefile(one, other)
