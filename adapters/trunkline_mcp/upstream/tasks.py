"""A server's tasks, in either revision: when to ask for one, and how to read its state and its ending."""

import asyncio
import math

from msgspec.structs import replace

from trunkline.events.failure import FailureKind
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, Requester, ServerTask, TaskEnded
from trunkline.text import head
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.upstream.transport import (
    AwaitedExchange,
    Listener,
    Question,
    Transport,
    Unanswered,
    ask,
    attempt_failure_of,
    modern_meta,
)

_STATUSES = ("working", "input_required", "completed", "failed", "cancelled")
_TTL_MS = 24 * 3600 * 1000
_SHORTEST_POLL_SEC, _LONGEST_POLL_SEC = 0.05, 3600
_LONGEST_ID = 1024
_SHORTEST_UNIQUE_ID = 16
_MESSAGE_CHARS = 1000
_CANCEL_SEC = 10
_UNKNOWN_TASK = (rpc.INVALID_PARAMS, rpc.METHOD_NOT_FOUND)
_FORGOTTEN = "it began the call as a task, and no longer knows that task, which may have finished or not"


def _member(holder: object, *path: str) -> object:
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder


def are_offered(capabilities: Json, *, is_modern: bool) -> bool:
    path = ("extensions", protocol.TASKS_EXTENSION) if is_modern else ("tasks", "requests", "tools", "call")
    return _member(capabilities, *path) is not None


def declaring(requester: Requester, *, has_tasks: bool) -> Requester:
    """The gateway drives the task, so what its client has is of no concern to the server."""
    extensions = requester.capabilities.get("extensions")
    extensions = dict(extensions) if isinstance(extensions, dict) else {}
    if has_tasks:
        extensions[protocol.TASKS_EXTENSION] = {}
    elif extensions.pop(protocol.TASKS_EXTENSION, None) is None:
        return requester
    return replace(requester, capabilities=requester.capabilities | {"extensions": extensions})


def related_task(holder: Json) -> object:
    return _member(holder, "_meta", protocol.RELATED_TASK_KEY, "taskId")


def as_plain_question(question: Question) -> Question:
    """The tag is taken off the question, and put on its answer."""
    tag = {protocol.RELATED_TASK_KEY: {"taskId": related_task(question.params)}}

    def answer(reply: rpc.Result | rpc.RpcError) -> None:
        if isinstance(reply, rpc.Result) and isinstance(reply.value, dict):
            reply = rpc.Result(protocol.with_meta(reply.value, protocol.meta_of(reply.value) | tag))
        question.answer(reply)

    return replace(question, params=protocol.related_to(None, question.params), answer=answer)


def ended(kind: FailureKind, detail: str) -> TaskEnded:
    return TaskEnded(AttemptFailure(kind, Reach.HEARD, detail))


class TaskRequests:
    """Whatever raises Unanswered here may be tried again. TaskEnded is the server's last word."""

    def __init__(self, transport: Transport, listener: Listener, *, is_modern: bool) -> None:
        self.transport = transport
        self.is_modern = is_modern
        self._listener = listener
        self._tools: dict[str, tuple[object, bool]] = {}
        """By name, a legacy tool's `taskSupport`, and whether it is read-only."""

    def note_tool(self, name: str, tool: Json) -> None:
        if self.is_modern:  # Any call may become a task. The roster says so in the one way that MCP has.
            tool["execution"] = {"taskSupport": "optional"}
        else:
            is_read_only = _member(tool, "annotations", "readOnlyHint") is True
            self._tools[name] = _member(tool, "execution", "taskSupport"), is_read_only

    def augmented(self, params: Json, requester: Requester) -> Json:
        """A task makes a call recoverable, which is worth its extra request unless nothing can change."""
        support, is_read_only = self._tools.get(params["name"], (None, False))
        is_wanted = support == "optional" and (requester.on_task is not None or not is_read_only)
        return params | {"task": {"ttl": _TTL_MS}} if is_wanted or support == "required" else params

    def handle_in(self, result: Json) -> ServerTask | None:
        """Of the first answer to a call. Raises TaskEnded for a handle that cannot be used."""
        if self.is_modern:
            state = result if result.get("resultType") == "task" else None
        else:
            state = None if "content" in result else result.get("task")
        if not isinstance(state, dict):
            return None
        task_id, created = state.get("taskId"), state.get("createdAt")
        if not isinstance(task_id, str) or not 0 < len(task_id) <= _LONGEST_ID:
            raise ended("protocol_error", f"it began a task whose id is not 1 to {_LONGEST_ID} characters")
        may_recur = len(task_id) < _SHORTEST_UNIQUE_ID and isinstance(created, str)
        return self.updated(ServerTask(task_id, created=str(created)[:64] if may_recur else None), state)

    def updated(self, task: ServerTask, state: Json) -> ServerTask:
        status, message = state.get("status"), state.get("statusMessage")
        interval, poll_sec = state.get("pollIntervalMs" if self.is_modern else "pollInterval"), task.poll_sec
        if isinstance(interval, int) or (isinstance(interval, float) and math.isfinite(interval)):
            poll_sec = min(max(interval, _SHORTEST_POLL_SEC * 1000), _LONGEST_POLL_SEC * 1000) / 1000
        return replace(
            task,
            status=status if status in _STATUSES else "working",
            message=head(message, _MESSAGE_CHARS) if isinstance(message, str) else None,
            poll_sec=poll_sec,
        )

    async def ask(self, method: str, task: ServerTask, requester: Requester, **more: object) -> Json:
        return await ask(self.transport, self._listener, method, self._params(task, requester) | more)

    async def state(self, task: ServerTask, requester: Requester, *, is_resumed: bool) -> Json:
        try:
            state = await self.ask("tasks/get", task, requester)
        except Unanswered as failure:
            if failure.code in _UNKNOWN_TASK:
                raise ended("unavailable", _FORGOTTEN) from None
            raise _if_final(failure) from None
        if is_resumed and task.created and str(state.get("createdAt"))[:64] != task.created:
            raise ended("unavailable", _FORGOTTEN)
        return state

    async def result(self, task: ServerTask, state: Json, requester: Requester) -> Json:
        """Of a task whose status is final."""
        said = f": {task.message}" if task.message else ""
        if task.status == "cancelled":
            raise ended("cancelled", f"the server cancelled the call's task after it had begun{said}")
        if self.is_modern:
            if isinstance(result := state.get("result"), dict):
                return result
            if not isinstance(state.get("error"), dict):
                raise ended("protocol_error", f"its task has {task.status} with no result or error{said}")
            raise TaskEnded(attempt_failure_of(rpc.as_reply({"error": state["error"]})))
        try:
            return protocol.related_to(None, await self.ask("tasks/result", task, requester))
        except Unanswered as failure:
            if failure.code is None:
                raise _if_final(failure) from None
            if task.status == "completed":  # So the error is not the tool's.
                raise ended("protocol_error", f"its task completed, but for the result {failure}") from None
            raise TaskEnded(replace(failure.attempt_failure, detail=f"{failure}{said}")) from None

    def cancel(self, task: ServerTask) -> None:
        """The answer settles nothing, since the task may have done its work already."""
        exchange = AwaitedExchange(self._listener)
        pending = self.transport.request("tasks/cancel", self._params(task, Requester()), exchange)
        giving_up = asyncio.get_running_loop().call_later(_CANCEL_SEC, pending.withdraw, "it got no answer")
        exchange.ending.add_done_callback(lambda _: giving_up.cancel())

    def _params(self, task: ServerTask, requester: Requester) -> Json:
        if self.is_modern:
            return {"taskId": task.id, "_meta": modern_meta(declaring(requester, has_tasks=True))}
        return {"taskId": task.id}


def _if_final(failure: Unanswered) -> Exception:
    """An answer that is too large would be so again."""
    is_final = failure.attempt_failure.kind == "too_large"
    return TaskEnded(failure.attempt_failure) if is_final else failure
