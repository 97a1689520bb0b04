"""With `WITHOUT_LINUX=1`, the tests and their gateways lack the evidence that only Linux gives."""

import os
import runpy
import sys
from pathlib import Path

import pytest

_FOLDER = Path(__file__).with_name("without_linux")

ENV = {"PYTHONPATH": str(_FOLDER)} if os.environ.get("WITHOUT_LINUX") else {}
"""What a gateway's environment needs for that."""
HAS_EVIDENCE = sys.platform == "linux" and not ENV

needs_evidence = pytest.mark.skipif(not HAS_EVIDENCE, reason="it needs evidence that only Linux gives")

if ENV:
    runpy.run_path(str(_FOLDER / "sitecustomize.py"))
