"""An events engine that times calls to its hub, and says the figures as its text.

The prompt is the length of a phase, in seconds. It needs the repository on its path.
"""

import json
import os
import sys
from subprocess import PIPE, Popen

from conformance.bench.caller import LEGACY, CallListener
from conformance.bench.channels import Pipes

hub = json.loads(os.environ["TRUNKLINE_HUB"])
with Popen([hub["command"], *hub["args"]], stdin=PIPE, stdout=PIPE) as shim:
    caller = CallListener(Pipes(shim), LEGACY)
    caller.greet()
    for command in map(json.loads, sys.stdin):
        if command["type"] == "prompt":
            caller.list_tools()
            figures = caller.time_calls(float(command["text"])) | {"calls": caller.calls}
            print(json.dumps({"type": "text_delta", "delta": json.dumps(figures)}))
            print(json.dumps({"type": "done", "result": {"status": "completed"}}), flush=True)
