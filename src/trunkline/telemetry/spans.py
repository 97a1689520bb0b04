"""Runs and calls as spans and metrics, by the semantic conventions for MCP and for agents.

No argument, result, prompt or error text is recorded, so nothing here needs redaction.
"""

import time
from collections.abc import Mapping
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.metrics import Histogram, Meter
from opentelemetry.trace import SpanKind, StatusCode

from trunkline.events import union as ev
from trunkline.events.commands import trace_in
from trunkline.events.failure import Failure
from trunkline.events.record import Json
from trunkline.telemetry.metrics import SECONDS
from trunkline.telemetry.names import own_tool_name
from trunkline.text import head

_LONGEST_ID = 256
_CLIENT = "enduser.id"
# From the facts of a request's record.
_OF_SENDER = {
    "client": _CLIENT,
    "mcpSession": "mcp.session.id",
    "protocol": "mcp.protocol.version",
    "id": "jsonrpc.request.id",
    "session": "gen_ai.conversation.id",
}
_Attributes = dict[str, str | bool]


class Telemetry:
    def __init__(self, tracer: trace.Tracer, meter: Meter) -> None:
        def seconds(name: str) -> Histogram:
            return meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=SECONDS)

        self.tracer = tracer
        self.served = seconds("mcp.server.operation.duration")
        self.sent = seconds("mcp.client.operation.duration")
        self.runs = seconds("trunkline.run.duration")

    def call(self, call_id: str, name: str, meta: object, facts: Json) -> "CallSpans":
        return CallSpans(self, call_id, name, meta, facts)

    def session(self, session_id: str, engine: str) -> "RunSpans":
        return RunSpans(self, session_id, engine)


class _Operation:
    def __init__(
        self, telemetry: Telemetry, name: str, kind: SpanKind, parent: Context, attributes: _Attributes
    ) -> None:
        """`attributes` go on the metric too, so none of them is an id."""
        self.span = telemetry.tracer.start_span(name, parent, kind, attributes)
        self.context = trace.set_span_in_context(self.span, parent)
        self._attributes = attributes
        self._began = time.perf_counter()

    def carrier(self) -> dict[str, str]:
        propagate.inject(carrier := dict[str, str](), self.context)
        return carrier

    def end(self, metric: Histogram | None, error: str | None, failure: Failure | None = None) -> None:
        more: _Attributes = {"error.type": error} if error else {}
        if failure:
            more |= {
                "trunkline.failure.kind": failure.kind,
                "trunkline.delivered": failure.delivered,
                "trunkline.safe_to_retry": failure.safe_to_retry,
            }
        self.span.set_attributes(more)
        if error:
            self.span.set_status(StatusCode.ERROR)
        self.span.end()
        if metric:
            metric.record(time.perf_counter() - self._began, self._attributes | more)


class CallSpans:
    """A server span for the whole call, with the wait for permission, and a client span once it is sent."""

    def __init__(self, telemetry: Telemetry, call_id: str, name: str, meta: object, facts: Json) -> None:
        self._telemetry = telemetry
        self._id = call_id
        self._whole = self._begin(name, SpanKind.SERVER, _context_in(meta), {})
        self._sender = {
            attribute: head(str(facts[key]), _LONGEST_ID)
            for key, attribute in _OF_SENDER.items()
            if facts.get(key) is not None
        }
        self._whole.span.set_attributes(self._sender)
        self._sending: _Operation | None = None

    def send(self, server: str, params: Json) -> Json:
        where: _Attributes = {"trunkline.server": server}
        self._sending = self._begin(params["name"], SpanKind.CLIENT, self._whole.context, where)
        if client := self._sender.get(_CLIENT):  # The session and the version are another hop's.
            self._sending.span.set_attribute(_CLIENT, client)
        return params | {"_meta": params.get("_meta", {}) | self._sending.carrier()}

    def end(self, error: str | None, failure: Failure | None) -> None:
        if self._sending:
            self._sending.end(self._telemetry.sent, error, failure)
        self._whole.end(self._telemetry.served, error, failure)

    def _begin(self, tool: str, kind: SpanKind, parent: Context, more: _Attributes) -> _Operation:
        attributes = {"mcp.method.name": "tools/call", **_tool(tool), **more}
        operation = _Operation(self._telemetry, f"tools/call {tool}", kind, parent, attributes)
        operation.span.set_attribute("gen_ai.tool.call.id", self._id)
        return operation


class RunSpans:
    """Follows one session's events."""

    def __init__(self, telemetry: Telemetry, session_id: str, engine: str) -> None:
        self._telemetry = telemetry
        self._session_id = session_id
        self._engine = engine
        self._run: _Operation | None = None
        self._own_calls: dict[str, _Operation] = {}

    def carrier(self) -> dict[str, str]:
        return self._run.carrier() if self._run else {}

    def observe(self, event: ev.Event) -> None:
        if event.type == "run_start":
            parent = _context_in(event.prompt.trace if event.prompt else None)
            attributes: _Attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": self._engine,
            }
            self._run = _Operation(
                self._telemetry, f"invoke_agent {self._engine}", SpanKind.INTERNAL, parent, attributes
            )
            self._run.span.set_attribute("gen_ai.conversation.id", self._session_id)
        elif self._run and event.type == "tool_start" and event.server is None:  # The hub has the others.
            name = own_tool_name(event)
            self._own_calls[event.tool_call_id] = _Operation(
                self._telemetry, f"execute_tool {name}", SpanKind.INTERNAL, self._run.context, _tool(name)
            )
        elif event.type == "tool_end" and (call := self._own_calls.pop(event.tool_call_id, None)):
            call.end(None, (event.error_code or "tool_error") if event.is_error else None, event.failure)
        elif self._run and event.type == "done":
            result, run, self._run = event.result, self._run, None
            facts: Mapping[str, Any] = {
                "trunkline.run.status": result.status,
                "gen_ai.usage.input_tokens": result.stats and result.stats.prompt_tokens,
                "gen_ai.usage.output_tokens": result.stats and result.stats.output_tokens,
            }
            run.span.set_attributes({key: it for key, it in facts.items() if it is not None})
            run.end(self._telemetry.runs, result.error.code if result.error else None)


def _tool(name: str) -> _Attributes:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}


def _context_in(meta: object) -> Context:
    return propagate.extract(trace_in(meta) or {}, Context())
