"""Notes a session's runs, and what its engine does with its own tools. The hub notes the other calls."""

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.interfaces import audit
from trunkline.telemetry.names import own_tool_name


class SessionAudit:
    def __init__(self, session_id: str, client: str | None) -> None:
        self._who: Json = {"client": client, "session": session_id}
        self._own_calls: dict[str, Json] = {}
        self._hub_calls: set[str] = set()
        self._asked: dict[str, Json] = {}

    def observe(self, event: ev.Event) -> None:
        if event.type == "tool_start" and event.server is not None:
            self._hub_calls.add(event.tool_call_id)
        elif event.type == "tool_start":
            self._own_calls[event.tool_call_id] = {"name": own_tool_name(event), "call": event.tool_call_id}
        elif event.type == "tool_end" and (call := self._own_calls.pop(event.tool_call_id, None)):
            gate = event.gate
            status = (
                "refused" if gate and gate.disposition == "denied" else "error" if event.is_error else "ok"
            )
            audit.note("engine_tool", **self._who, **call, status=status, decidedBy=gate and gate.settlement)
        elif event.type == "permission_request" and event.tool_call_id not in self._hub_calls:
            self._asked[event.request_id] = self._own_calls.get(event.tool_call_id or "", {})
        elif event.type == "permission_resolved" and event.request_id in self._asked:
            call = self._asked.pop(event.request_id)
            if event.outcome != "cancelled":
                audit.note("approval", **self._who, **call, decision=event.outcome, by="user")
        elif event.type == "done":
            self._hub_calls.clear()
            error = event.result.error
            audit.note("run", **self._who, status=event.result.status, error=error and error.code)
