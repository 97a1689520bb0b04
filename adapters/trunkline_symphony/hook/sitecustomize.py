"""Runs inside Symphony's interpreter, and makes it load one more add-on folder: ours.

Symphony loads add-ons only from the user's own folder, where we must leave nothing. Python imports this file
from PYTHONPATH; where a launcher ignores that, it is run as a script with the launcher as its argument.
Only the standard library can be imported here.
"""

import contextlib
import importlib
import importlib.util
import json
import os
import runpy
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_HERE = Path(__file__).parent
_DISCOVERY = "coding_agent.addons.manager.discovery"


class _Finder:
    """Waits for Symphony itself, so that a wrapper written in Python passes the hook on."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _DISCOVERY:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_extend(module: ModuleType) -> None:
                execute(module)
                _extend(module)

            setattr(spec.loader, "exec_module", execute_and_extend)  # noqa: B010
        return spec


def _extend(discovery: Any) -> None:
    # Symphony's shell commands are to see the user's environment, not ours.
    settings = discovery.trunkline_settings = json.loads(os.environ.pop("TRUNKLINE_SYMPHONY_HOOK"))
    os.environ.pop("PYTHONPATH", None)
    if settings["pythonpath"] is not None:
        os.environ["PYTHONPATH"] = settings["pythonpath"]
    _keep_stdin_from_children()

    if load_addons := getattr(discovery, "load_addons", None):

        def load_with_ours(roots: Iterable[Path], **options: Any) -> Any:
            return load_addons((*roots, _HERE / "addons"), **options)

        discovery.load_addons = load_with_ours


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


if "TRUNKLINE_SYMPHONY_HOOK" in os.environ:
    sys.meta_path.insert(0, _Finder())
    sys.path[:] = [entry for entry in sys.path if Path(entry) != _HERE]
    if __name__ == "__main__":
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        _run_shadowed_sitecustomize()
