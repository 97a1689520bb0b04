"""The official suite's client scenarios, with the gateway as the client of each mock server."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODULES = ROOT / "conformance/node_modules"
CLIENT = shlex.join([sys.executable, "-m", "conformance.mcp_client"])
SCORED = {"2025-11-25": 18, "2026-07-28": 32}
UNSCORED = [("2025-11-25", f"auth/client-credentials-{kind}") for kind in ("basic", "jwt")]
# The suite lets the client fail in these, even by crashing, so the reason is checked here.
REFUSALS = {
    "auth/scope-retry-limit": "to grant more access",
    "auth/resource-mismatch": "is for a different resource",
    "auth/iss-supported-missing": "has no iss parameter",
    "auth/iss-wrong-issuer": "iss is not",
    "auth/iss-unexpected": "iss is not",
    "auth/iss-normalized": "iss is not",
    "auth/metadata-issuer-mismatch": "has a different issuer",
}


def scenarios():
    for revision, expected in SCORED.items():
        text = (MODULES / f"@modelcontextprotocol/conformance/requirements/{revision}.yaml").read_text()
        names = re.findall(r"- (\S+)", re.search(r"^client:\n((?: .*\n)+)", text, re.MULTILINE)[1])
        assert len(names) == expected
        yield from ((revision, name) for name in names)


@pytest.mark.parametrize(("revision", "scenario"), [*scenarios(), *UNSCORED])
def test_a_scenario_passes(world, revision, scenario):
    command = [MODULES / ".bin/conformance", "client", "--command", CLIENT, "--timeout", "90000"]
    command += ["--scenario", scenario, "--spec-version", revision, "--force"]
    done = subprocess.run(command, cwd=ROOT, env=world.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "OVERALL: PASSED" in done.stderr  # A skipped scenario also exits with 0.
    if scenario in REFUSALS:
        assert REFUSALS[scenario] in done.stderr
    else:
        assert "Client exited with code" not in done.stderr
