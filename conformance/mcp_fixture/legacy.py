"""2025-11-25 and nothing else: a handshake, and questions sent as requests while the call waits."""

from contextlib import suppress
from itertools import count

from conformance.mcp_fixture.methods import CAPABILITIES, IDENTITY, serve
from conformance.mcp_fixture.steps import Notice, Refusal, report, require, send, steps_of


class Legacy:
    def __init__(self):
        self.capabilities = None
        self.level = "debug"
        self.ids = count(1)
        self.waiting = {}

    def receive(self, message):
        if "method" not in message:
            self.resume(self.waiting.pop(message["id"]), message)
        elif "id" in message:
            self.resume(self.exchange(message["id"], message["method"], message.get("params", {})), None)

    def resume(self, exchange, reply):
        with suppress(StopIteration):
            self.waiting.update(dict.fromkeys(exchange.send(reply), exchange))

    def exchange(self, request_id, method, params):
        """Serves one request. Yields the ids of the questions that it has sent, and is sent each reply."""
        try:
            steps, answers = steps_of(self.serve(method, params)), None
            while True:
                step, answers = steps.send(answers), None
                if not isinstance(step, Notice):
                    answers = yield from self.ask(step)
                elif step.method.endswith("/list_changed"):
                    send(method=step.method)
                else:
                    report(step, params.get("_meta", {}), self.level)
        except StopIteration as finished:
            send(id=request_id, result=finished.value)
        except Refusal as refusal:
            send(id=request_id, error=refusal.error)

    def ask(self, questions):
        require(questions, self.capabilities, code=-32603)
        keys = {next(self.ids): key for key in questions}
        for question_id, key in keys.items():
            send(id=question_id, **questions[key])
        answers = {}
        while keys:
            reply = yield keys
            if "error" in reply:
                raise Refusal(-32603, f"The client did not answer: {reply['error']['message']}")
            answers[keys.pop(reply["id"])] = reply["result"]
        return answers

    def serve(self, method, params):
        match method:
            case "initialize":
                self.capabilities = params["capabilities"]
                return {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "serverInfo": IDENTITY}
            case _ if self.capabilities is None and method != "ping":
                raise Refusal(-32600, "Send initialize first")
            case "logging/setLevel":
                self.level = params["level"]
                return {}
            case "ping" | "resources/subscribe" | "resources/unsubscribe":
                return {}
        return serve(method, params, self.capabilities, not_found=-32002)
