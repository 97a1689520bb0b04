"""Builds a host's entry. A desktop app has a bare PATH and starts anywhere, so every path is absolute."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from trunkline.config.errors import ConfigError
from trunkline.config.hosts.host import Host
from trunkline.config.servers.reading import SETUP_MARK
from trunkline.events.record import Json
from trunkline.sessions.engines.choice import EngineChoice
from trunkline.wire.posix.process import find_program


def build_entry(host: Host, flags: list[str], earlier_path: str) -> Json:
    words = [*own_command(), host.front, *flags]
    env = {"PATH": _search_path(earlier_path), SETUP_MARK: host.name}
    if home := os.environ.get("TRUNKLINE_HOME"):
        env["TRUNKLINE_HOME"] = absolute(home)
    if not all(it.isprintable() for it in (*words, *env.values())):
        raise ConfigError("A path or a flag holds a control character or is not UTF-8. Rename it.")
    launch = {"command": words} if host.command_is_list else {"command": words[0], "args": words[1:]}
    return {**host.fixed_keys, **launch, host.env_key: env}


def absolute(path: str | Path) -> str:
    """Links are not followed: one in a `bin` folder outlives upgrades, and one in a virtualenv selects it."""
    return os.path.abspath(os.path.expanduser(path))


def absolute_command(engine: EngineChoice, typed: str | None) -> str:
    """A value for --engine-command. Raises SpawnError."""
    program = absolute(find_program(engine.argv[0], Path.cwd(), engine.env))
    arguments = shlex.split(typed or "")[1:]
    return shlex.join([program, *(absolute(it) if _names_file(it) else it for it in arguments)])


def _names_file(word: str) -> bool:
    """A bare word such as `serve` is left alone, even beside a file of that name."""
    path = os.path.expanduser(word)
    return os.path.exists(path) if os.sep in word else "." in word and os.path.isfile(path)


def own_command() -> list[str]:
    script = os.path.join(sysconfig.get_path("scripts"), "trunkline")
    if not os.path.isfile(script):
        return [sys.executable, "-P", "-m", "trunkline"]
    on_path = shutil.which("trunkline")
    return [absolute(on_path) if on_path and os.path.samefile(on_path, script) else script]


def _search_path(earlier: str) -> str:
    """This shell's, since npx needs its node and an engine runs the user's own tools. Then the entry's."""
    folders = [*os.get_exec_path(), *os.defpath.split(os.pathsep), *earlier.split(os.pathsep)]
    # fnm gives each shell a link of its own, which does not last.
    lasting = (os.path.realpath(it) if "fnm_multishells" in it else it for it in folders if os.path.isabs(it))
    return os.pathsep.join(dict.fromkeys(os.path.normpath(it) for it in lasting if os.path.isdir(it)))
