"""A connection to an MCP server, which hides its era and its transport from the hub."""

import contextlib
import logging
import math
from collections.abc import AsyncIterator, Callable, Collection
from itertools import count
from time import monotonic

import anyio
from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.apps import apps_capability_of
from trunkline.interfaces.connection import (
    ORPHANED,
    AttemptFailure,
    AttemptListener,
    Connection,
    Remote,
    Requester,
    ServerTask,
    StartFailure,
    Target,
    TaskEnded,
)
from trunkline.interfaces.heartbeat import is_heartbeat
from trunkline.text import head
from trunkline.wire import codec, rpc
from trunkline_mcp import headers, protocol
from trunkline_mcp.upstream import tasks
from trunkline_mcp.upstream.handshake import Handshake
from trunkline_mcp.upstream.questions import Questions
from trunkline_mcp.upstream.subscriptions import LegacyWatch, ModernWatch
from trunkline_mcp.upstream.task_follower import TaskFollower
from trunkline_mcp.upstream.transport import (
    Pending,
    Question,
    Unanswered,
    ask,
    attempt_failure_of,
    modern_meta,
)

log = logging.getLogger(__name__)

_RESULT_TYPES = ("complete", "input_required")
_SHORTEST_TTL_MS = 1000  # A client's first list alone looks at the tools twice.
_LONGEST_TTL_MS = 10**12


@contextlib.asynccontextmanager
async def connect(target: Target, notified: Callable[[str, Json], None]) -> AsyncIterator[Connection]:
    connection = _Connection(target, notified)
    try:
        yield connection
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close()


class _Attempt:
    """One request for a client. As an Exchange, it hears what comes on that request's own stream."""

    pending: Pending

    def __init__(
        self,
        connection: "_Connection",
        method: str,
        token: int,
        requester: Requester,
        listener: AttemptListener,
    ) -> None:
        self.client = requester.identity
        self.listener = listener
        self.is_heard = False
        self.has_asked = False
        """A question came while this was the only call that the server could be working on."""
        self._connection = connection
        self.follower: TaskFollower | None = None
        self._requester = requester
        self._is_call = method == "tools/call"
        self.token = token

    def withdraw(self, reason: str) -> Reach:
        reach = self._upgrade_reach(
            self.pending.withdraw(reason, self._replied_late if self._is_call else None)
        )
        self._retire()
        if reach >= Reach.SENT:
            self._connection.questions.abandoned(self.client)
        return reach

    def notified(self, method: str, params: Json) -> None:
        self._connection.notified(method, params, self)

    def asked(self, question: Question) -> None:
        self._connection.asked(question, self)

    def follow(self, requests: tasks.TaskRequests, task: ServerTask, *, is_resumed: bool) -> None:
        """It stays the same attempt, since the call's progress token stays valid."""
        self.is_heard = True
        self.pending = self.follower = TaskFollower(requests, task, self._requester, self, self.listener)
        self.follower.start(is_resumed=is_resumed)

    def replied(self, reply: rpc.Reply) -> None:
        if not (isinstance(reply, rpc.Result) and isinstance(reply.value, dict)):
            self.failed(attempt_failure_of(reply))
            return
        try:
            task = self._handle_in(reply.value)
        except TaskEnded as ending:
            self.failed(ending.failure)
            return
        if task and self._connection.tasks:
            self.follow(self._connection.tasks.requests, task, is_resumed=False)
            self.listener.task_changed(task)
        elif flaw := self._connection.unknown_type_of(reply.value, is_call=self._is_call):
            self.failed(AttemptFailure("protocol_error", Reach.HEARD, flaw))
        else:
            self._retire()
            self._connection.sanitize(reply.value)
            self.listener.answered(reply.value)

    def failed(self, attempt_failure: AttemptFailure) -> None:
        self._retire()
        if (
            attempt_failure.kind in ("connection_closed", "http_error")
            and attempt_failure.reach >= Reach.SENT
        ):
            self._connection.questions.abandoned(self.client)
        if attempt_failure.kind == "connection_closed":  # It may quote the server's stderr.
            attempt_failure = replace(
                attempt_failure, detail=self._connection.target.discreet(attempt_failure.detail)
            )
        if attempt_failure.error:  # Our own errors carry their record in `data`.
            self._connection.sanitize({"_meta": attempt_failure.error.get("data")})
        self.listener.failed(replace(attempt_failure, reach=self._upgrade_reach(attempt_failure.reach)))

    def _replied_late(self, reply: rpc.Reply) -> None:
        # A JSON-RPC error is how some SDKs answer a cancel. A gateway's `isError` may be its own refusal.
        match reply:
            case rpc.Result(dict(result)) if not (self._connection.is_gateway and result.get("isError")):
                self._connection.sanitize(result)
                with contextlib.suppress(TaskEnded):
                    task = self._handle_in(result)
                    self.listener.task_changed(task) if task else self.listener.answered_late(result)

    def _handle_in(self, result: Json) -> ServerTask | None:
        offered = self._connection.tasks
        return offered.requests.handle_in(result) if offered and self._is_call and not self.follower else None

    def _retire(self) -> None:
        if self.follower:
            self._connection.questions.withdraw_all(self)
        del self._connection.attempts[self.token], self.pending
        if self._connection.target.is_shared:  # It may yet ask about this call, and no other client may hear.
            self._connection.questions.abandoned(self.client)

    def _upgrade_reach(self, reach: Reach) -> Reach:
        return Reach.HEARD if self.is_heard or (self.has_asked and reach is Reach.SENT) else reach


class _Tasks:
    def __init__(self, connection: "_Connection", requests: tasks.TaskRequests) -> None:
        self.requests = requests
        self._connection = connection

    def follow(self, task: ServerTask, requester: Requester, listener: AttemptListener) -> _Attempt:
        attempt = self._connection.new_attempt("tools/call", requester, listener)
        attempt.follow(self.requests, task, is_resumed=True)
        return attempt

    def cancel(self, task: ServerTask) -> None:
        self.requests.cancel(task)

    async def check(self, task: ServerTask) -> Json | ServerTask:
        with contextlib.suppress(Unanswered):
            state = await self.requests.state(task, Requester(), is_resumed=True)
            if (task := self.requests.updated(task, state)).has_ended:
                self._connection.sanitize(result := await self.requests.result(task, state, Requester()))
                if self._connection.is_gateway and result.get("isError"):  # It may be its own refusal.
                    raise tasks.ended("unavailable", "the gateway behind this one has no result for it")
                return result
        return task


class _Connection:
    def __init__(self, target: Target, notified: Callable[[str, Json], None]) -> None:
        self.capabilities: Json = {}
        self.instructions: str | None = None
        self.tasks: _Tasks | None = None
        self.tools_expire = math.inf
        self.attempts: dict[int, _Attempt] = {}
        self.questions = Questions(self.attempts.values, target.roots, target.host)
        self.target = target
        self._pass_on = notified
        self._is_modern = self.is_gateway = False
        self._tokens = count(1)
        self._schemas: dict[str, Json] = {}
        """Of the tools whose arguments may have to be repeated in HTTP headers."""
        self._watch: LegacyWatch | ModernWatch | None = None
        self._handshake = Handshake(target, self)

    @property
    def is_open(self) -> bool:
        return self._handshake.transport.is_open

    @property
    def _may_be_about_a_call(self) -> bool:
        """Of a log line that came on no call's stream. A shared server's are for the operator alone."""
        return not (self.target.is_shared or self.questions.is_idle)

    async def greet(self) -> None:
        revision, result = await self._handshake.run()
        capabilities, instructions = result.get("capabilities"), result.get("instructions")
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}
        self.instructions = instructions if isinstance(instructions, str) else None
        self._is_modern = revision == protocol.MODERN
        self.is_gateway = protocol.is_gateway(self.capabilities)
        if tasks.are_offered(self.capabilities, is_modern=self._is_modern):
            requests = tasks.TaskRequests(self._handshake.transport, self, is_modern=self._is_modern)
            self.tasks = _Tasks(self, requests)
        watch = ModernWatch if self._is_modern else LegacyWatch
        self._watch = watch(self._handshake.transport, self, self.capabilities)

    async def list_page(self, cursor: str | None) -> tuple[list[object], str | None]:
        if self.target.host:
            return await self._page_for_host(cursor)
        return await self._page(cursor, Requester(capabilities=apps_capability_of(self.target)))

    async def _page_for_host(self, cursor: str | None) -> tuple[list[object], str | None]:
        """A wrap's client lists for itself, so it gets any error, and the server's other methods work."""
        if "tools" in self.capabilities:
            capabilities = codec.decode(self.target.capabilities, self.target.address.limits.max_nesting)
            try:
                return await self._page(cursor, Requester(capabilities=capabilities))
            except StartFailure:
                if not self.is_open:
                    raise
        return [], None

    def _modern_meta(self, requester: Requester) -> Json:
        meta, host = modern_meta(requester), self.target.host
        if host and host.info is None:
            del meta[protocol.CLIENT_KEY]
        elif host:
            meta[protocol.CLIENT_KEY] = host.info
        return meta

    async def _page(self, cursor: str | None, requester: Requester) -> tuple[list[object], str | None]:
        params: Json = {} if cursor is None else {"cursor": cursor}
        if self._is_modern:
            params["_meta"] = self._modern_meta(requester)
        try:
            page = await ask(self._handshake.transport, self, "tools/list", params)
        except Unanswered as failure:
            if failure.code is not None and "tools" not in self.capabilities:
                return [], None
            raise failure.as_fault("list_failed") from None
        tools = page.get("tools", None if "tools" in self.capabilities else [])
        if not isinstance(tools, list):
            raise StartFailure("list_failed", 'the answer to tools/list has no "tools" list')
        self.tools_expire = min(self._expiry_of(page), math.inf if cursor is None else self.tools_expire)
        following = page["nextCursor"] if isinstance(page.get("nextCursor"), str) else None
        return [tool for tool in tools if self._admit(tool)], following

    def _expiry_of(self, page: Json) -> float:
        """The SDKs send 0 unless told otherwise, so that says nothing of a server that announces changes."""
        ttl = page.get("ttlMs")
        ttl = ttl if isinstance(ttl, int | float) and ttl > 0 else 0
        if not isinstance(self._watch, ModernWatch) or (not ttl and self._watch.hears_of_tools):
            return math.inf
        return monotonic() + min(max(ttl, _SHORTEST_TTL_MS), _LONGEST_TTL_MS) / 1000

    def unknown_type_of(self, result: Json, *, is_call: bool) -> str | None:
        """Such a result may be a promise or a refusal, so it is no proof that a tool ran."""
        kind = result.get("resultType", "complete")
        if kind in _RESULT_TYPES or (self.target.host and not (is_call and self._is_modern)):
            return None
        if self._is_modern and kind is not None:
            return f"it answered with the unknown resultType {head(ascii(kind), 100)}"
        del result["resultType"]  # It means nothing here, but would to a modern client.
        return None

    def request(self, method: str, params: Json, requester: Requester, listener: AttemptListener) -> _Attempt:
        attempt = self.new_attempt(method, requester, listener)
        # A gateway follows its servers' tasks itself, so only a client that wants a handle gains by one.
        # A wrapped server is to see what it would see directly.
        is_up_to_client = self.is_gateway or self.target.host is not None
        may_be_task = method == "tools/call" and (not is_up_to_client or requester.on_task is not None)
        offered = self.tasks if may_be_task else None
        # Progress is always asked for: it is evidence of delivery.
        meta = {**params.get("_meta", {}), "progressToken": attempt.token}
        if self.target.host and method != "tools/call" and "progressToken" not in protocol.meta_of(params):
            del meta["progressToken"]
        extra_headers = None
        if self._is_modern:
            if self.tasks or not self.target.host:
                requester = tasks.declaring(requester, has_tasks=offered is not None)
            meta |= self._modern_meta(requester)
            if method == "tools/call" and (schema := self._schemas.get(params["name"])):
                extra_headers = headers.param_headers(schema, params.get("arguments") or {})
        elif offered:
            params = offered.requests.augmented(params, requester)
        attempt.pending = self._handshake.transport.request(
            method, protocol.with_meta(params, meta), attempt, extra_headers, listener.may_send
        )
        return attempt

    def new_attempt(self, method: str, requester: Requester, listener: AttemptListener) -> _Attempt:
        token = next(self._tokens)
        attempt = self.attempts[token] = _Attempt(self, method, token, requester, listener)
        return attempt

    async def watch(self, uris: Collection[str], log_level: str | None) -> None:
        if self._watch:
            await self._watch.set(uris, log_level)

    def roots_changed(self) -> None:
        if not self._is_modern:
            self._handshake.transport.notify("notifications/roots/list_changed", {})

    async def lost(self) -> str:
        self._cut_off_tasks(cause := await self._handshake.transport.lost())
        self.questions.cut_off()
        return cause

    def diagnostics(self) -> str:
        return self._handshake.transport.diagnostics()

    async def close(self) -> None:
        if self._watch:
            self._watch.close()
        await self._handshake.transport.close()
        self._cut_off_tasks("the gateway disconnected")
        self.questions.cut_off()

    def sanitize(self, holder: object) -> None:
        if not self.is_gateway:
            protocol.remove_our_keys(holder)

    def notified(self, method: str, params: Json, stream_of: _Attempt | None = None) -> None:
        self.sanitize(params)
        if self.tasks and (task_id := tasks.related_task(params)) is not None:
            params, stream_of = protocol.related_to(None, params), self._attempt_with(task_id) or stream_of
        if method == "notifications/progress":
            token = rpc.own_id(params.get("progressToken"))
            if type(token) is int and (attempt := self.attempts.get(token)):
                attempt.is_heard |= not is_heartbeat(params)
                if attempt.follower:
                    attempt.follower.has_own_progress = True
                attempt.listener.progressed(params)
        elif method in ("notifications/tasks/status", "notifications/tasks"):
            if (attempt := self._attempt_with(params.get("taskId"))) and attempt.follower:
                attempt.follower.pushed(params)
        elif self.target.host and self._is_for_host(method, params):
            if method == "notifications/tools/list_changed":
                self._pass_on(method, params)
            self.target.host.notified(method, params)
        elif method == "notifications/message" and (stream_of or self._may_be_about_a_call):
            if cause := stream_of or self.questions.cause():
                cause.listener.logged(params)
        elif method == "notifications/cancelled":
            self.questions.withdrawn(params.get("requestId"), stream_of)
            if isinstance(self._watch, ModernWatch) and not stream_of:
                self._watch.cancelled(params.get("requestId"))
        elif method == "notifications/subscriptions/acknowledged":
            if isinstance(self._watch, ModernWatch):
                self._watch.acknowledge(protocol.meta_of(params).get(protocol.SUBSCRIPTION_KEY))
        else:
            meta = {
                key: it for key, it in protocol.meta_of(params).items() if key != protocol.SUBSCRIPTION_KEY
            }
            self._pass_on(method, protocol.with_meta(params, meta))

    def asked(self, question: Question, stream_of: _Attempt | None = None) -> None:
        task_id = tasks.related_task(question.params) if self.tasks else None
        if task_id is None:
            self.questions.ask(question, stream_of)
        elif attempt := self._attempt_with(task_id) or stream_of:
            self.questions.ask(tasks.as_plain_question(question), attempt)
        else:  # It must not go to the client of some other call.
            question.answer(protocol.as_error(ORPHANED["error"]))

    def _is_for_host(self, method: str, params: Json) -> bool:
        """A cancel has the server's id for its question, and a listen is the hub's own."""
        return method != "notifications/cancelled" and protocol.SUBSCRIPTION_KEY not in protocol.meta_of(
            params
        )

    def _cut_off_tasks(self, cause: str) -> None:
        """Between two polls they have no request that the transport could end."""
        for follower in [it.follower for it in self.attempts.values() if it.follower]:
            follower.cut_off(cause)

    def _attempt_with(self, task_id: object) -> _Attempt | None:
        return next(
            (it for it in self.attempts.values() if it.follower and it.follower.task.id == task_id), None
        )

    def _admit(self, tool: object) -> bool:
        self.sanitize(tool)
        if self.tasks and isinstance(tool, dict) and isinstance(tool.get("name"), str):
            # A wrap lists the tool as its server does, so only a copy may be marked.
            self.tasks.requests.note_tool(tool["name"], dict(tool) if self.target.host else tool)
        match tool:
            case {"name": str(name), "inputSchema": dict(schema)} if self._is_modern:
                if isinstance(address := self.target.address, Remote):
                    if flaw := headers.header_flaw(schema):
                        log.warning("server %s: tool %r is left out: %s", address.name, head(name, 100), flaw)
                        return False
                    self._schemas[name] = schema
        return True
