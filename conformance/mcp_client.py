"""The command that the MCP conformance suite runs as its client, with a mock server's URL as argument.

It is a user with an MCP client: the gateway does all the HTTP and OAuth. It speaks JSON lines itself,
because importing the SDK would take longer than most scenarios.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

from tests.support.oauth_server import BROWSER

TRUNKLINE = str(Path(sys.executable).with_name("trunkline"))
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MAX_LOGINS = 3
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


class LoginNeeded(Exception):
    pass


class Client:
    def __init__(self, gateway):
        self.gateway = gateway
        self.ids = count(1)
        self.request(
            "initialize",
            protocolVersion="2025-11-25",
            capabilities={"elicitation": {}, "sampling": {}},
            clientInfo={"name": "conformance", "version": "1"},
        )
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.gateway.stdin, flush=True)

    def request(self, method, **params):
        self.send(id=next(self.ids), method=method, params=params)
        for line in self.gateway.stdout:
            match json.loads(line):
                case {"method": "elicitation/create", "id": number, "params": {"requestedSchema": form}}:
                    self.send(id=number, result={"action": "accept", "content": fill(form)})
                case {"result": {"_meta": {"trunkline/failure": {"kind": "unauthorized"}}}}:
                    raise LoginNeeded
                case {"result": {"_meta": {"trunkline/failure": error}}} | {"error": error}:
                    sys.exit(f"{method} failed: {error}")
                case {"result": result}:
                    return result
        sys.exit(f"the gateway ended during {method}")


def fill(schema):
    """What a user would enter in a form: the default, where it shows one."""
    fields = schema.get("properties", {}).items()
    return {name: field.get("default", SAMPLES.get(field.get("type"), {})) for name, field in fields}


def check_login(config):
    listing = subprocess.run([TRUNKLINE, "tools", "--json", *config], stdout=subprocess.PIPE, text=True)
    for line in map(json.loads, listing.stdout.splitlines()):
        if line.get("kind") == "unauthorized":
            raise LoginNeeded
        if line.get("state") == "failed":
            sys.exit(f"the server failed: {line}")


def use_everything(config):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([TRUNKLINE, "mcp", *config], **pipes) as gateway:
        client = Client(gateway)
        tools = client.request("tools/list")["tools"]
        if not tools:
            check_login(config)
        if SCENARIO == "json-schema-ref-no-deref":  # Its mock lists a tool that it cannot run.
            return
        calls = [{"name": tool["name"], "arguments": fill(tool["inputSchema"])} for tool in tools]
        for call in CONTEXT.get("toolCalls", calls):
            client.request("tools/call", **call)
        if SCENARIO == "http-standard-headers":
            for resource in client.request("resources/list")["resources"]:
                client.request("resources/read", uri=resource["uri"])
            for prompt in client.request("prompts/list")["prompts"]:
                client.request("prompts/get", name=prompt["name"])


def issuer_of(url):
    """An operator knows it. The suite tells it only through the mock."""
    with urlopen(urljoin(url, "/.well-known/oauth-protected-resource/mcp")) as metadata:
        return json.load(metadata)["authorization_servers"][0]


def main(url, home):
    oauth = {key: CONTEXT[key] for key in ("client_id", "client_secret") if key in CONTEXT}
    if SCENARIO == "auth/basic-cimd":  # The mock expects this name, and never fetches it.
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if SCENARIO.startswith("auth/client-credentials"):
        oauth |= {"grant_type": "client_credentials", "issuer": issuer_of(url)}
        oauth |= {
            "private_key": CONTEXT.get("private_key_pem"),
            "signing_algorithm": CONTEXT.get("signing_algorithm"),
        }
    file = Path(home, "servers.json")
    file.write_text(json.dumps({"mcpServers": {"mock": {"url": url, "prefix": "", "oauth": oauth}}}))
    config = ["--config", str(file)]
    os.environ.update(TRUNKLINE_HOME=home, BROWSER=BROWSER)
    for logins in count():
        try:
            if logins == 0 and SCENARIO.startswith("auth/"):
                check_login(config)  # This saves starting a gateway that could list nothing.
            use_everything(config)
            break
        except LoginNeeded:
            if logins == MAX_LOGINS or subprocess.run([TRUNKLINE, "login", "mock", *config]).returncode:
                sys.exit("could not log in")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], folder)
