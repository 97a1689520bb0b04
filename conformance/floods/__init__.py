"""Peers that send as much as they can, and how to launch them."""

import shlex
import sys
from pathlib import Path

_ENGINE = [sys.executable, "-IS", str(Path(__file__).with_name("engine.py"))]
ENGINE = ["--engine", "events", "--engine-command", shlex.join(_ENGINE)]
SERVER = {"command": sys.executable, "args": ["-IS", str(Path(__file__).with_name("server.py"))]}
