import argparse
import json
import sys

from conformance.mcp_fixture.legacy import Legacy
from conformance.mcp_fixture.modern import Modern

ERAS = {"legacy": Legacy, "modern": Modern}

parser = argparse.ArgumentParser(prog="python -m conformance.mcp_fixture")
parser.add_argument("--era", choices=ERAS, required=True)
server = ERAS[parser.parse_args().era]()
for line in sys.stdin:
    server.receive(json.loads(line))
