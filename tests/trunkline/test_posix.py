"""What only POSIX has is called from `wire/posix` alone, so that a port has one folder to rewrite."""

import ast
import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
# These run in a process of their own, and import nothing of ours.
STANDALONE = ("front/shim.py", "hook/sitecustomize.py", "demo/server.py")
POSIX_ONLY = re.compile(
    r"""(fcntl|termios|tty|pty|resource|signal|select|pwd|grp)(\..*)?
    | os\.(open|fdopen|read|write|close|dup2?|pipe2?|fsync|set_blocking|f?chown|fchmod|mkfifo
           |kill|killpg|fork|setsid|[gs]etpgid|[gs]ete?[ug]id)
    | socket\.AF_UNIX
    | .*\.(\w+_unix_(connection|server)|add_signal_handler|add_reader|add_writer|st_uid)""",
    re.VERBOSE,
)


def posix_names(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [it.name for it in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{it.name}" for it in node.names]
        elif isinstance(node, ast.Attribute):
            owner = getattr(node.value, "id", "")
            names.append(f"{owner if owner in ('os', 'socket') else ''}.{node.attr}")
    return sorted(set(filter(POSIX_ONLY.fullmatch, names)))


@pytest.mark.parametrize(
    "source",
    ["import fcntl", "from os import killpg", "os.geteuid()", "socket.AF_UNIX", "loop().add_reader(0)"],
)
def test_a_posix_call_is_recognised(source):
    assert posix_names(source)


def test_no_other_shipped_file_makes_one():
    found = {
        str(path.relative_to(CHECKOUT)): posix_names(path.read_bytes())
        for folder in ("src", "adapters")
        for path in (CHECKOUT / folder).rglob("*.py")
        if path.parent.name != "posix" and not str(path).endswith(STANDALONE)
    }
    assert "src/trunkline/app.py" in found
    assert {path: names for path, names in found.items() if names} == {}
