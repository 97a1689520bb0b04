"""`command` rules: what they make of a line, judged by tables and by real shells.

The variable COMMAND_LINES sets how many random lines the longer run makes.
"""

import os
import random

import pytest

from tests.support.shell_lines import SHELLS, Judge, random_line, rules
from trunkline.hub.uses import shell
from trunkline.hub.uses.needs import Policy
from trunkline.interfaces.permissions import Use

COMMAND_LINES = int(os.environ.get("COMMAND_LINES", 600))
RULES = [
    *rules("rm *", "git push*", action="deny"),
    *rules("git commit --amend*", action="ask"),
    *rules("git *", "ls*", "echo 'a b'", "scripts/*", "timeout *", "xargs *", action="allow"),
]


def needs(line, *files, project):
    return list(Policy(files or [RULES], project).needs_of(Use(command=line)))


@pytest.mark.parametrize(
    ("answer", "lines"),
    [
        ("allow", ["git status", "ls", "ls *.py | git log && ls; (ls)", "git log 2>&1 >/dev/null # rm x"]),
        ("allow", ["git commit -m 'a; rm $(x)'", 'echo "a b"', "ls \\\n -l", "scripts/t", "timeout 5 ls"]),
        (
            None,
            ["echo a b", "ls; make", "ls > out", "ls < in", "A=1 ls", "ls $(ls)", "ls $A", "timeout 5 make"],
        ),
        (
            None,
            ["lsx/run", "scripts/../run", "./git status", "'git status'", "bash test.sh", "[ -f a ] && ls"],
        ),
        (None, ["cat > a <<'E'\nrm `x`\nE", "git commit -m \"$(cat <<'E'\nrm x\nE\n)\"", "export A=1; make"]),
        ("ask", ["ls && git commit --amend", "git commit $FLAG"]),
        ("deny", ["rm", "ls; rm x", "/bin/rm x", "\\rm x", "'r'm x", "ls $(rm x)", "ls `rm x`", "A=1 rm $B"]),
        ("deny", ["sudo rm x", "ls | xargs -0 rm", "find . -exec rm {} +", "git >a push", "f() { rm x; }"]),
        (
            "hidden",
            ["sh -c 'rm x'", "eval ls", "ls 'a", "ls | bash", "$A x", "git $A", "git pu?h", "r{m,} x", ""],
        ),
        ("hidden", ["ls\n\\rm x", "ls &>/dev/null rm x", "env -S'rm x'", "ls " + "a" * shell.LONGEST_LINE]),
        ("hidden", ["ls " + "$(ls " * 500 + ")" * 500, "timeout 5 " * 500 + "ls", "ls \ud800", "ls\0"]),
    ],
)
def test_a_line_gets_the_strictest_answer_of_its_commands(tmp_path, answer, lines):
    for line in lines:
        found = needs(line, project=tmp_path)
        answers = {"hidden" if it.is_hidden and it.rule != "deny" else it.rule for it in found}
        assert next(it for it in ("deny", "hidden", "ask", None, "allow") if it in answers) == answer, line[
            :80
        ]


def test_one_files_allow_lifts_nothing_in_another_and_never_covers_a_hidden_command(tmp_path):
    everything = rules("*", action="allow")
    for line, rule in {"rm x": "deny", "git commit --amend": "ask", "make": "allow"}.items():
        assert [it.rule for it in needs(line, RULES, everything, project=tmp_path)] == [rule]
    assert [(it.rule, it.is_hidden) for it in needs("sh -c a", everything, project=tmp_path)] == [
        (None, False)
    ]


@pytest.mark.parametrize(
    ("line", "scopes"),
    [
        ("cd a && git status -s | head -3", ["cd *", "git status *", "head *"]),
        ("npm run test -- a; python3 -m pytest -q", ["npm run test *", "python3 -m pytest *"]),
        ("gh pr view 1; docker compose exec a b", ["gh pr view *", "docker compose exec a b"]),
        ("git -C a status; python a.py; rm -r a; rm *", ["git -C a status", "python a.py", "rm -r a", None]),
        ("git commit --amend -q", ["git commit --amend -q"]),
        ("sudo ls a", ["sudo ls a", "ls *"]),
        ("ls > a", ["ls > a"]),
        ("ls > a\nls", [None]),
    ],
)
def test_always_covers_a_prefix_only_where_that_says_what_runs(tmp_path, line, scopes):
    assert [it.scope for it in needs(line, project=tmp_path)] == scopes


@pytest.mark.timeout(120 + COMMAND_LINES // 10)
@pytest.mark.parametrize("count", [60, pytest.param(COMMAND_LINES, marks=pytest.mark.full)])
def test_no_line_that_passes_runs_a_command_that_the_rules_keep_out(tmp_path, count):
    judge, chance = Judge(tmp_path), random.Random(count)
    assert judge.run(SHELLS[0], "ok\n\\bad a >out") == (["ok ", "bad a"], {"bad": "", "push": "", "out": ""})
    for _ in range(count):
        judge.check(random_line(chance))
    assert judge.not_denied > judge.allowed > count / 10
