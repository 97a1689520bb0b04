"""2026-07-28 and nothing else: no handshake, and a call is run afresh with each round's answers."""

import hmac
import json
import secrets

from conformance.mcp_fixture.methods import CAPABILITIES, IDENTITY, serve
from conformance.mcp_fixture.steps import Notice, Refusal, report, require, send, steps_of
from conformance.mcp_fixture.tasks import EXTENSION, about_task, as_task

VERSION = "2026-07-28"
KEY = "io.modelcontextprotocol/"
SECRET = secrets.token_bytes()
FILTERS = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
}


def signed(payload):
    return f"{hmac.new(SECRET, payload.encode(), 'sha256').hexdigest()}.{payload}"


def answers_in(params):
    """Those of earlier rounds, which travel in the state, and those of this one."""
    state = params.get("requestState", signed("{}"))
    payload = state.partition(".")[2]
    if state != signed(payload):
        raise Refusal(-32602, "The state was altered")
    given = params.get("inputResponses", {})
    if not isinstance(given, dict) or not all(isinstance(answer, dict) for answer in given.values()):
        raise Refusal(-32602, "Each answer must be an object")
    return json.loads(payload) | given


class Modern:
    def __init__(self):
        self.listeners = {}

    def receive(self, message):
        method, params = message["method"], message.get("params", {})
        if method == "notifications/cancelled":
            self.listeners.pop(params["requestId"], None)
        elif "id" in message:
            try:
                self.serve(message["id"], method, params)
            except Refusal as refusal:
                send(id=message["id"], error=refusal.error)

    def serve(self, request_id, method, params):
        meta = params.get("_meta", {})
        version = meta.get(KEY + "protocolVersion", params.get("protocolVersion"))
        if version not in (VERSION, None):
            raise Refusal(-32022, "Unsupported version", supported=[VERSION], requested=version)
        if version is None or KEY + "clientCapabilities" not in meta:
            raise Refusal(-32602, "The request does not describe its client")
        if method == "subscriptions/listen":
            self.listeners[request_id] = wanted = params["notifications"]
            self.tell(request_id, "notifications/subscriptions/acknowledged", notifications=wanted)
            return
        if method == "server/discover":
            capabilities = CAPABILITIES | {"extensions": {EXTENSION: {}}}
            result = {"supportedVersions": [VERSION], "capabilities": capabilities}
        elif method.startswith("tasks/"):
            result = about_task(method, params)
        elif method == "tools/call":
            result = as_task(params, meta[KEY + "clientCapabilities"], self.run(method, params, meta))
        else:
            result = self.run(method, params, meta)
        if method.endswith(("/discover", "/list", "/read")):
            result |= {"ttlMs": 0, "cacheScope": "public"}
        send(
            id=request_id,
            result={"resultType": "complete", "_meta": {KEY + "serverInfo": IDENTITY}, **result},
        )

    def run(self, method, params, meta):
        capabilities, known, used = meta[KEY + "clientCapabilities"], answers_in(params), {}
        steps, answers = steps_of(serve(method, params, capabilities, not_found=-32602)), None
        while True:
            try:
                step, answers = steps.send(answers), None
            except StopIteration as finished:
                return finished.value
            if isinstance(step, Notice):
                self.announce(step, meta)
            elif step.keys() <= known.keys():
                used |= (answers := {key: known[key] for key in step})
            else:
                require(step, capabilities, code=-32021)
                state = signed(json.dumps(used))
                return {"resultType": "input_required", "inputRequests": step, "requestState": state}

    def announce(self, notice, meta):
        if notice.method not in FILTERS:
            report(notice, meta, meta.get(KEY + "logLevel"))
            return
        for listener, wanted in self.listeners.items():
            if wanted.get(FILTERS[notice.method]):
                self.tell(listener, notice.method)

    def tell(self, listener, method, **params):
        send(method=method, params={"_meta": {KEY + "subscriptionId": listener}, **params})
