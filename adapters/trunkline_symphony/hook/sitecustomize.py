"""Runs inside Symphony's interpreter, and makes it load one more add-on folder: ours.

Symphony loads add-ons only from the user's own folder, where we must leave nothing. Python imports this file
from PYTHONPATH; where a launcher ignores that, it is run as a script with the launcher as its argument.
It also makes Symphony own its session, and points it at the folder of one that its terminal UI made.
Only the standard library can be imported here.
"""

import atexit
import contextlib
import gc
import importlib
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_HERE = Path(__file__).parent
_SETTINGS = json.loads(os.environ.get("TRUNKLINE_SYMPHONY_HOOK", "null"))
_KIND = "editor"
_OWNED = "This session is open in another Symphony, such as its terminal UI. Close it there, and try again."


class _Finder:
    """Waits for Symphony itself, so that a wrapper written in Python passes the hook on."""

    def __init__(self, module: str, extend: Callable[[Any], None]) -> None:
        self._module = module
        self._extend = extend

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._module:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_extend(module: ModuleType) -> None:
                with _no_collecting():
                    execute(module)
                self._extend(module)

            setattr(spec.loader, "exec_module", execute_and_extend)  # noqa: B010
        return spec


@contextlib.contextmanager
def _no_collecting() -> Iterator[None]:
    """Symphony's imports make next to no garbage, and the collector would go over them hundreds of times."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _extend_discovery(discovery: Any) -> None:
    discovery.trunkline_settings = _SETTINGS
    discovery.trunkline_link = lambda: _SETTINGS.pop("link", None) or _link_to_hub()
    # Symphony's shell commands are to see the user's environment, not ours.
    del os.environ["TRUNKLINE_SYMPHONY_HOOK"]
    os.environ.pop("PYTHONPATH", None)
    if _SETTINGS["pythonpath"] is not None:
        os.environ["PYTHONPATH"] = _SETTINGS["pythonpath"]
    _keep_stdin_from_children()

    if load_addons := getattr(discovery, "load_addons", None):

        def load_with_ours(roots: Iterable[Path], **options: Any) -> Any:
            return load_addons((*roots, _HERE / "addons"), **options)

        discovery.load_addons = load_with_ours


def _extend_agent(agent: Any) -> None:
    _wait_for_settings()
    with contextlib.suppress(OSError):  # The add-on would try again, and report it.
        _SETTINGS["link"] = _link_to_hub()  # Now, so that it is up by the time that the add-on needs it.
    with contextlib.suppress(ImportError):  # A release without it has no owners to keep out.
        _own_session(importlib.import_module("coding_agent.addons.persistence.active"))
    if _SETTINGS["sessions"]:
        _redirect_sessions(agent)


def _wait_for_settings() -> None:
    """The gateway may have started us before it had opened the session. So far nothing has been written."""
    print(json.dumps({"type": "trunkline_waiting"}), file=sys.__stdout__, flush=True)
    if not (line := sys.stdin.readline()):
        os._exit(0)
    _SETTINGS.update(json.loads(line))


def _link_to_hub() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(_SETTINGS["command"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _own_session(active: Any) -> None:
    """Symphony's other fronts each lock their session, since two writers lose turns. `stdio` does not."""
    session = _SETTINGS["session"]
    for record in active.list_active():
        if (record.session_id, record.kind) == (session, _KIND):
            active.release_active(record.pid)  # After a kill its pid may be another's. The lock decides.
    try:
        active.register_active(session, workspace=_SETTINGS["workspace"], kind=_KIND)
    except RuntimeError:
        print(json.dumps({"type": "error", "message": _OWNED}), file=sys.__stdout__, flush=True)
        os._exit(1)
    atexit.register(active.release_active)


def _redirect_sessions(agent: Any) -> None:
    usual = agent.sessions_dir

    def sessions_dir(workspace: object = None, *, client: str = "") -> Any:
        # Only the store names a client. Background jobs stay where they always are.
        return Path(_SETTINGS["sessions"]) if client else usual(workspace)

    agent.sessions_dir = sessions_dir


def _keep_stdin_from_children() -> None:
    """Its shell commands inherit descriptor 0, and one that reads it would swallow protocol lines."""
    sys.stdin = os.fdopen(os.dup(0), encoding="utf-8")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)


def _run_shadowed_sitecustomize() -> None:
    ours = sys.modules.pop("sitecustomize")
    with contextlib.suppress(ImportError):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


if _SETTINGS:
    sys.meta_path.insert(0, _Finder("coding_agent.addons.manager.discovery", _extend_discovery))
    sys.meta_path.insert(0, _Finder("coding_agent.agent", _extend_agent))
    sys.path[:] = [entry for entry in sys.path if Path(entry) != _HERE]
    if __name__ == "__main__":
        import runpy

        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        _run_shadowed_sitecustomize()
