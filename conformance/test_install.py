"""A plain install, outside the checkout, runs the demo, and carries Symphony's hook but no simulator."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.world import ALLOW_ALL, BIN, builtin, server

CHECKOUT = Path(__file__).parent.parent


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_plain_install(world, model, source):
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", world.root / "dist", CHECKOUT], check=True)
        [target] = (world.root / "dist").glob("*.whl")
        with zipfile.ZipFile(target) as wheel:
            shipped = wheel.namelist()
        assert "trunkline/demo/engine.py" in shipped
        assert [name for name in shipped if "simulator" in name] == []
    else:
        target = f"git+{CHECKOUT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", world.root / "venv"], check=True)
    scripts = world.root / "venv/bin"
    subprocess.run([scripts / "pip", "install", "-q", "-c", CHECKOUT / "constraints.txt", target], check=True)

    def trunkline(*arguments):
        command = [scripts / "trunkline", *arguments]
        return subprocess.check_output(command, env=world.env, cwd=world.project, text=True)

    assert "Nothing was lost, and nothing ran twice." in trunkline("demo")
    model.script = {"go": [builtin("mcp__hub__files__echo", n=1), {"text": "{result}"}]}
    settings = world.config({**ALLOW_ALL, "mcpServers": {"files": server()}})
    engine = ["--engine", "symphony", "--engine-command", str(BIN / "symphony")]
    assert trunkline("run", *engine, *settings, "go") == '{"n": 1}\n'
