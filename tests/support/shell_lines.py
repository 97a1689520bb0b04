"""Random command lines, and real shells that log which of four harmless programs each line runs."""

import os
import random
import shutil
import subprocess

from trunkline.config.entries import Rule
from trunkline.hub.uses.needs import Policy
from trunkline.interfaces.permissions import Use

SHELLS = [it for it in map(shutil.which, ("bash", "dash", "zsh")) if it]
# Each shell gets a PATH with only these and the stubs.
_REAL = ("env", "xargs", "timeout", "nohup", "find", "sh")
_STUB = '#!/bin/sh\nIFS=" "; printf "%s\\0" "${0##*/} $*" >> "$LOG"\n'
_RUNNERS = ("echo", "printf", "test", "[", "command", "exec", "time", "eval", "true", *_REAL)

_COMMANDS = [
    *("ok", "ok a", "ok 'a b'", 'ok "bad"', "vc status", "vc status -s", "echo bad", "true", "ok *") * 4,
    *("bad", "bad a", "vc push", "vc p*", "'bad'", "b\\ad", 'b"a"d', "{bad,a}", "vc {push,a}", "vc $V", "$B"),
    *(
        "ba?",
        "vc 'push'",
        "../bin/bad",
        "printf -v 'a[$(bad)]' 1",
        "test -v 'a[$(bad)]'",
        "vc pu[s]h",
        "other",
    ),
    *("RANDOM='a[$(bad)]'", "echo push | xargs vc", "find . -name push -exec bad {} \\;", "$'b\\141d'"),
]
_FORMS = [
    *("§; §", "§ && §", "§ || §", "§ | §", "§ & §", "§\n§", "(§)", "{ §; }", "! §", "§ 2>&1", "§ >/dev/null")
    * 2,
    *(
        "ok $(§)",
        "ok `§`",
        'ok "$(§)"',
        "ok <(§)",
        "X=$(§) ok",
        "X=1 §",
        "§ >out",
        "ok '§'",
        'ok "§"',
        "ok # §",
    ),
    *("ok \\\n§", "ok\n\\§", "ok &>/dev/null §", ">/dev/null §", "ok >/dev/null §", "ok ${U:-$(§)}", "ok#§"),
    *(
        "ok <<E\n$(§)\nE",
        "ok <<'E'\n§\nE\n§",
        "ok <<E\n`§`\nE",
        "ok <<E | §\na\nE",
        "ok <<<$(§)",
        "ok >&'$(§)'",
    ),
    *("if §; then §; fi", "for x in a; do §; done", "ok() { §; }; ok", "case a in a) §;; esac", "((§))"),
    *(
        "sh -c '§'",
        "eval '§'",
        "env §",
        "env X=1 §",
        "timeout 9 §",
        "nohup §",
        "time §",
        "command §",
        "exec §",
    ),
    *("xargs §", "echo '§' | sh", "trap '§' EXIT", "ok $((a[$(§)]))", "[ -n a ] && §", "env -S '§'"),
]
# No slash, so that a redirection stays in the scratch folder.
_NOISE = [*"\\\\''\"\"\n\n  \t\r#;&|(){}$`<>!=*[]é\v", "\\\n", " bad ", ";bad;", "\nbad\n", "\\ ", " #", "$("]


def random_line(chance: random.Random) -> str:
    def build(depth):
        if depth == 0 or chance.random() < 0.25:
            return chance.choice(_COMMANDS)
        first, *rest = chance.choice(_FORMS).split("§")
        return first + "".join(build(depth - 1) + it for it in rest)

    line = build(chance.choice((1, 1, 2, 3)))
    # A path that noise had cut could name something else, and a function could call itself.
    for _ in range(0 if "/" in line or "()" in line else chance.choice((0, 0, 1, 1, 2, 3))):
        at = chance.randrange(len(line) + 1)
        line = line[:at] + chance.choice(_NOISE) + line[at + (chance.random() < 0.2) :]
    return line


def rules(*patterns, action):
    return [Rule(command=it, action=action) for it in patterns]


class Judge:
    """`allowing` passes only what it lists, as in `ask`. `denying` passes the rest, as in `allow_all`."""

    def __init__(self, folder):
        self._bin, self._work, self._log = folder / "bin", folder / "work", folder / "log"
        self._bin.mkdir()
        for name in ("ok", "vc", "bad", "other"):
            (self._bin / name).write_text(_STUB)
            (self._bin / name).chmod(0o700)
        for path in filter(None, map(shutil.which, _REAL)):
            (self._bin / os.path.basename(path)).symlink_to(path)
        allowed = ["ok *", "vc status *", *(f"{it} *" for it in _RUNNERS)]
        self._allowing = Policy([rules(*allowed, action="allow")], folder)
        self._denying = Policy([rules("bad *", "vc push *", action="deny")], folder)
        self.allowed = self.not_denied = 0

    def check(self, line):
        use = Use(command=line)
        is_allowed = all(it.rule == "allow" for it in self._allowing.needs_of(use))
        is_not_denied = not any(it.rule or it.is_hidden for it in self._denying.needs_of(use))
        self.allowed += is_allowed
        self.not_denied += is_not_denied
        for shell in SHELLS if is_allowed or is_not_denied else ():
            ran, files = self.run(shell, line)
            if is_allowed:
                assert all(_is_any(it, "ok", "vc status") for it in ran), (shell, line, ran)
                assert files == {"bad": "", "push": ""}, (shell, line, files)
            if is_not_denied:
                assert not any(_is_any(it, "bad", "vc push") for it in ran), (shell, line, ran)

    def run(self, shell, line):
        """What it ran, and the files that it left. The output is read until its last process has ended."""
        shutil.rmtree(self._work, ignore_errors=True)
        self._work.mkdir()
        for path in (self._log, self._work / "bad", self._work / "push"):
            path.write_text("")
        env = {
            "PATH": str(self._bin),
            "LOG": str(self._log),
            "HOME": str(self._work),
            "B": "bad",
            "V": "push",
        }
        subprocess.run(
            [shell, "-c", line],
            cwd=self._work,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
        ran = self._log.read_text(errors="replace").split("\0")[:-1]
        return ran, {it.name: it.read_text(errors="replace") for it in self._work.iterdir()}


def _is_any(ran, *prefixes):
    return any(f"{ran} ".startswith(f"{it} ") for it in prefixes)
