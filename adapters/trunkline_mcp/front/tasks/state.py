"""What is known of a client's task, and how each revision says it. No I/O.

`Heading` and `Ending` are stored, and replicas of different releases read each other's, so their fields
must keep their names.
"""

from msgspec import Struct, field

from trunkline.events.failure import FAILURE_KEY
from trunkline.events.record import Json
from trunkline.interfaces.outcome import text_result
from trunkline.text import clip
from trunkline.wire import rpc
from trunkline.wire.codec import timestamp
from trunkline_mcp import protocol
from trunkline_mcp.front import revisions

POLL_SEC = 1.0
_MESSAGE_CHARS = 2000


class Heading(Struct, frozen=True):
    """What never changes."""

    call_id: str
    created: float
    lifetime_sec: float
    session: str | None
    """Of a client with no name. While that session is open, no other gets the task."""

    @property
    def expires(self) -> float:
        return self.created + self.lifetime_sec


class Ending(Struct, frozen=True):
    """The answer that the call would have had."""

    moment: float
    result: Json = field(default_factory=dict)
    error: Json | None = None
    status: str | None = None
    """Set where the answer does not tell: it was cancelled, or its server calls it completed."""

    def status_for(self, *, is_modern: bool) -> str:
        has_failed = self.error is not None or (not is_modern and self.result.get("isError") is True)
        return self.status or ("failed" if has_failed else "completed")

    @property
    def complaint(self) -> str | None:
        """A client may never fetch the result of a task that failed, so its status has to say why."""
        if self.error:
            return clip(str(self.error.get("message")), _MESSAGE_CHARS)
        match self.result:
            case {"isError": True, "content": [{"text": str(text)}, *_]}:
                return clip(text, _MESSAGE_CHARS)
        return None

    def in_brief(self) -> "Ending":
        """Enough for a summary, so that a list of tasks keeps no results in memory."""
        result = text_result(self.complaint, is_error=True) if self.complaint else {}
        if failure := protocol.meta_of(self.result).get(FAILURE_KEY):
            result["_meta"] = {FAILURE_KEY: failure}
        return Ending(self.moment, result, status=self.status_for(is_modern=False))


class TaskState(Struct, eq=False):
    id: str
    heading: Heading
    updated: float
    message: str | None = None
    poll_sec: float = POLL_SEC
    questions: dict[str, Json] = field(default_factory=dict)
    ending: Ending | None = None

    def summary(self, *, is_modern: bool) -> Json:
        ending = self.ending
        status = "input_required" if self.questions else "working"
        message = ending.complaint if ending else self.message
        failure = ending and protocol.meta_of(ending.result).get(FAILURE_KEY)
        return {
            "taskId": self.id,
            "status": ending.status_for(is_modern=is_modern) if ending else status,
            **({"statusMessage": message} if message else {}),
            "createdAt": timestamp(self.heading.created),
            "lastUpdatedAt": timestamp(ending.moment if ending else self.updated),
            "ttlMs" if is_modern else "ttl": round(self.heading.lifetime_sec * 1000),
            "pollIntervalMs" if is_modern else "pollInterval": round(self.poll_sec * 1000),
            **({"_meta": {FAILURE_KEY: failure}} if failure else {}),
        }

    def handle(self, *, is_modern: bool) -> Json:
        """The answer to the call."""
        summary = self.summary(is_modern=is_modern)
        return summary | {"resultType": "task"} if is_modern else {"task": summary}

    def in_detail(self) -> Json:
        """For 2026-07-28, which has no other way to fetch a question or a result."""
        summary, ending = self.summary(is_modern=True), self.ending
        if ending is None:
            return summary | ({"inputRequests": dict(self.questions)} if self.questions else {})
        if ending.status == "cancelled":
            return summary
        if ending.error:
            error = revisions.shape_error(protocol.as_error(ending.error), protocol.MODERN)
            return summary | {"error": error.to_wire()}
        return summary | {"result": {"resultType": "complete", **ending.result}}


def no_such_task() -> rpc.RpcError:
    advice = "It may have expired. If so, check the call's effects before you make it again."
    return rpc.RpcError(rpc.INVALID_PARAMS, f"This client has no task with that id. {advice}")
