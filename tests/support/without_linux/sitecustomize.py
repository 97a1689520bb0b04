"""Takes from Trunkline what only Linux can tell it, in each process that has this folder on its path.

Nothing else changes, so this is no test of macOS's own folders or system calls. See `tests/support/linux.py`.
"""

import sys
from importlib.machinery import PathFinder
from types import SimpleNamespace


def no_proc(path, *arguments):
    raise FileNotFoundError(path)


def switch_off(module):
    module.sys = SimpleNamespace(**vars(sys) | {"platform": "darwin"})
    if module.__name__.endswith(".pipes"):  # On macOS, the writing end of a pipe counts nothing.
        module.LineWriter._bytes_in_pipe = lambda self: 0
    if module.__name__.endswith(".environment"):
        module.open = no_proc


class Finder:
    NAMES = tuple(f"trunkline.wire.posix.{it}" for it in ("pipes", "socket_owner", "environment"))

    def find_spec(self, name, path, target=None):
        if name not in self.NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), switch_off(module))
        return spec


sys.meta_path.insert(0, Finder())
for name in sys.modules.keys() & Finder.NAMES:
    switch_off(sys.modules[name])
