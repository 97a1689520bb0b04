"""The checker: does a stream of events, in wire form, obey the seven laws of docs/events.md?

It shares no state or logic with the session that enforces them, so it can catch that code's mistakes.
"""

from collections.abc import Iterable

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.events.validated import describe


class LawBroken(Exception):
    def __init__(self, law: int, position: int, reason: str) -> None:
        super().__init__(f"event {position} breaks law {law}: {reason}")
        self.law = law
        self.position = position
        self.reason = reason


def check_laws(stream: Iterable[Json]) -> None:
    """Raise LawBroken for the first event of a whole stream that breaks a law, counting from 1."""
    checker = _Checker()
    for wire in stream:
        checker.read(wire)
    checker.require(checker.run is None, 2, "the stream ends inside a run")


class _Checker:
    def __init__(self) -> None:
        self.position = 0
        self.has_manifest = False
        self.run: str | None = None
        self.run_ids: set[str | None] = set()
        self.call_ids: set[str] = set()
        self.open_calls: set[str] = set()
        self.updated_calls: set[str] = set()
        self.refused_calls: set[str] = set()
        self.request_ids: set[str] = set()
        self.open_requests: dict[str, ev.PermissionRequest | ev.Question] = {}
        self.segments: dict[str | None, list[str]] = {}

    def require(self, holds: object, law: int, reason: str) -> None:
        if not holds:
            raise LawBroken(law, self.position, reason)

    def read(self, wire: Json) -> None:
        self.position += 1
        try:
            event = ev.parse_event(wire, strict=True)
        except ValidationError as error:
            raise LawBroken(6, self.position, f"not a valid {wire['type']}: {describe(error)}") from None
        if event is None:
            return  # Law 7.
        self._manifest_comes_first(event)
        self._runs_end_once(event)
        self._calls_start_and_end(event)
        self._requests_are_resolved(event)
        self._text_is_shown_once(event)
        self._nothing_is_invented(event, wire)

    def _manifest_comes_first(self, event: ev.Event) -> None:
        if isinstance(event, ev.WiringManifest):
            self.has_manifest = True
        elif event.type in ev.RUN_EVENT_TYPES or isinstance(event, ev.ToolRosterDelta):
            self.require(self.has_manifest, 1, f"{event.type} precedes the manifest")

    def _runs_end_once(self, event: ev.Event) -> None:
        if isinstance(event, ev.RunStart):
            self.require(self.run is None, 2, "a run starts inside another")
            self.require(event.run_id and event.run_id not in self.run_ids, 2, "a run needs a new runId")
            self.run_ids.add(event.run_id)
            self.run = event.run_id
        elif event.type in ev.RUN_EVENT_TYPES or isinstance(event, ev.Done) or event.run_id is not None:
            self.require(self.run is not None, 2, f"{event.type} outside a run")
            self.require(event.run_id == self.run, 2, f"{event.type} does not carry the open run's id")
            if isinstance(event, ev.Done):
                self.run = None

    def _calls_start_and_end(self, event: ev.Event) -> None:
        match event:
            case ev.ToolStart(tool_call_id=call):
                self.require(call not in self.call_ids, 3, f"call id {call!r} is used again")
                self.require(call not in self.updated_calls, 3, f"call {call!r} starts after an update")
                self.call_ids.add(call)
                self.open_calls.add(call)
            case ev.ToolProgress() | ev.ToolOutput() | ev.ToolEnd() | ev.PermissionRequest() | ev.Question():
                named = event.tool_call_id
                self.require(named is None or named in self.open_calls, 3, f"call {named!r} is not open")
                if isinstance(event, ev.ToolEnd):
                    self.open_calls.remove(event.tool_call_id)
            case ev.ToolFinding(tool_call_id=call):  # The call may be from before this stream began.
                self.require(call not in self.open_calls, 3, f"a finding about the open call {call!r}")
            case ev.ToolUpdate(tool_call_id=call) if self.run:  # So may this one.
                self.updated_calls.add(call)
            case ev.Done():
                self.require(not self.open_calls, 3, f"calls are still open: {sorted(self.open_calls)}")

    def _requests_are_resolved(self, event: ev.Event) -> None:
        match event:
            case ev.PermissionRequest() | ev.Question():
                self.require(event.request_id not in self.request_ids, 4, "a request id is used again")
                self.request_ids.add(event.request_id)
                self.open_requests[event.request_id] = event
            case ev.PermissionResolved() | ev.QuestionResolved():
                request = self.open_requests.pop(event.request_id, None)
                expected = ev.Question if isinstance(event, ev.QuestionResolved) else ev.PermissionRequest
                self.require(isinstance(request, expected), 4, f"{event.type} matches no open request")
                refused = isinstance(event, ev.PermissionResolved) and event.outcome != "allowed"
                if refused and request and request.tool_call_id:
                    self.refused_calls.add(request.tool_call_id)
            case ev.ToolEnd(gate=gate) if gate and gate.disposition == "allowed":
                self.require(event.tool_call_id not in self.refused_calls, 4, "allowed without a yes")
            case ev.Done():
                self.require(not self.open_requests, 4, f"requests are open: {sorted(self.open_requests)}")

    def _text_is_shown_once(self, event: ev.Event) -> None:
        match event:
            case ev.TextDelta():
                self.segments.setdefault(event.parent_tool_call_id, []).append(event.delta)
            case ev.TextRetracted():
                self.segments.pop(event.parent_tool_call_id, None)
            case ev.TextEnd():
                streamed = "".join(self.segments.pop(event.parent_tool_call_id, []))
                self.require(streamed and streamed == event.content, 5, "text_end is not its deltas joined")
            case ev.Done():
                self.require(not any(map(any, self.segments.values())), 5, "a segment has no text_end")

    def _nothing_is_invented(self, event: ev.Event, wire: Json) -> None:
        nulls = [key for key, value in wire.items() if value is None and key not in (event.model_extra or ())]
        self.require(not nulls, 6, f"null instead of an absent key: {nulls}")
        match event:
            case ev.TurnEnd(usage_missing=True):
                self.require(not any(event.usage.to_wire().values()), 6, "missing usage has counts")
            case ev.ToolEnd(failure=failure):
                self.require(event.is_error or event.error_code is None, 6, "errorCode without isError")
                self.require(event.is_error or event.delivered is None, 6, "a verdict without isError")
                if failure:
                    agrees = (event.error_code, event.delivered) == (failure.kind, failure.delivered)
                    self.require(agrees, 6, "errorCode and delivered differ from the failure record")
