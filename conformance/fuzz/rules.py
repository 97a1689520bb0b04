"""Rules, and the command lines, paths and arguments that they judge. Nothing is run or written.

An input's first line is a rule. The rest is taken as a command line, as a path and as a call's arguments.
"""

import json
import shlex
from contextlib import suppress

from conformance.fuzz.running import scratch
from trunkline.config.entries import Rule
from trunkline.hub.rules import rule_for
from trunkline.hub.uses import shell
from trunkline.hub.uses.needs import Policy
from trunkline.interfaces.permissions import Use

_LINES = (
    'git status -s 2>&1 | head -3 && ! (ls *.py; echo "a\\"$B" \'c\') # d',
    "A=1 env -i timeout 5 xargs -0 rm $(ls <(a) `b`) >out; find . -exec rm {} \\;",
    "cat <<'E' | sh\nrm x\nE\nfor a in b; do if [ -f c ]; then { d & }; fi; done",
)
SEEDS = [
    f"{json.dumps(rule)}\n{subject}".encode()
    for rule, subject in (
        *(({"command": "git 'a b' [st]*", "action": "allow"}, it) for it in _LINES),
        ({"command": "rm * -f", "action": "deny"}, "/bin/rm a $B"),
        ({"edit": "src/**/*.{py,[ch]}", "action": "allow"}, "src/../src/a/b.py"),
        ({"read": "~/../*/.env", "action": "deny"}, "/a//./.env"),
        ({"tool": "db__*", "args": {"a.b": "c*", "n": 1}, "action": "ask"}, '{"a": {"b": ["c"]}, "n": 1.0}'),
    )
]


def check(data: bytes) -> None:
    first, _, subject = data.decode(errors="surrogateescape").partition("\n")
    _check_line(subject)
    try:
        rule = Rule.parse(json.loads(first))
    except (ValueError, RecursionError):
        return
    use = Use(subject, [subject], [subject], engine_asks=True)
    needs = list(Policy([[rule]], scratch()).needs_of(use))
    assert {it.kind for it in needs} == {"command", "edit", "read"}
    assert all(it.rule is None or getattr(rule, it.kind) for it in needs)
    assert rule.action == "allow" or all(it.rule != "allow" for it in needs)
    assert rule.action == "deny" or not any(it.is_hidden or it.rule == "deny" for it in needs)
    arguments = None
    with suppress(ValueError, RecursionError):
        arguments = json.loads(subject)
    if isinstance(arguments, dict):
        answer = rule_for([[rule]], ("db", "query"), (), arguments)
        assert answer in (None, rule.action)
        assert answer == "deny" or rule_for([[rule]], ("db", "query")) != "deny"


def _check_line(text: str) -> None:
    """Quoting a command's words afresh must give the same words."""
    line = shell.parse(text)
    for command in line.commands if line.is_plain and not line.hides else ():
        again = shell.parse(shlex.join(command.words))
        if command.is_known and again.is_plain and not again.hides:
            assert again.commands[0].words == command.words
