"""The `tasks/*` methods of both revisions, for one connection.

A task that is under way here is read from memory. Any other is read from the store: its ending if that was
written, and otherwise whatever the ledger knows of its call.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from msgspec.structs import asdict, replace

from trunkline.events.failure import CLIENT_CANCELLED
from trunkline.events.record import Json
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.hub import TaskRecords
from trunkline.interfaces.tools import Cancel
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.front import revisions
from trunkline_mcp.front.relay import RoundRouter
from trunkline_mcp.front.request import ClientRequest, Handler
from trunkline_mcp.front.subscriptions import Feed
from trunkline_mcp.front.tasks.relay import TaskRelay
from trunkline_mcp.front.tasks.running import RunningTask, RunningTasks
from trunkline_mcp.front.tasks.state import POLL_SEC, Ending, Heading, TaskState, no_such_task
from trunkline_mcp.protocol import related_to

_MOST_LISTED = 1000
_PAGE = 100
_MOST_WATCHERS = 32
_FOLLOWED = "The gateway that made this call has ended. Its server has yet to say how it went."
_ELSEWHERE = "The task is not under way on this gateway, so this request could not reach it. It goes on."


def takes_task(request: ClientRequest) -> bool:
    """Whether a request may be answered with a task, or about one."""
    if request.is_modern:
        extensions = request.params["_meta"][protocol.CAPABILITIES_KEY].get("extensions")
        return isinstance(extensions, dict) and protocol.TASKS_EXTENSION in extensions
    return request.revision == revisions.CORE_TASKS and isinstance(request.params.get("task"), dict)


class TaskMethods:
    def __init__(self, running: RunningTasks, records: TaskRecords, client: str | None) -> None:
        self.standing: Feed | None = None
        self._running = running
        self._records = records
        self._client = client
        self._session = secrets.token_hex(8)
        self._own: set[str] = set()
        self._listed: list[TaskState] = []
        self._when_done: Callable[[], None] | None = None
        running.open_sessions.add(self._session)

    def legacy(self) -> dict[str, Handler]:
        return {
            "tasks/get": self._get,
            "tasks/cancel": self._cancel,
            "tasks/result": self._result,
            "tasks/list": self._list,
        }

    def modern(self) -> dict[str, Handler]:
        return {"tasks/get": self._get, "tasks/cancel": self._cancel, "tasks/update": self._update}

    def relay(
        self, request: ClientRequest, call_id: str, rounds: RoundRouter, permission: object
    ) -> TaskRelay:
        return TaskRelay(request, call_id, rounds, permission, self._open, self._notify)

    def close(self, then: Callable[[], None]) -> None:
        """Tasks outlast their connection, so `then` waits for them, unless the gateway is ending."""
        self._running.open_sessions.discard(self._session)
        self.standing = None
        if self._own and not self._running.is_closing:
            self._when_done = then
        else:
            then()

    def follow(self, request: ClientRequest, wanted: object, feed: Feed, cleanup: ExitStack) -> list[str]:
        """For `subscriptions/listen`. Returns the ids of the tasks that it will hear of."""
        agreed = []
        for task_id in wanted if isinstance(wanted, list) and takes_task(request) else ():
            task = self._running.by_id.get(task_id) if isinstance(task_id, str) else None
            if task and task_id not in agreed and self._may_see(task) and len(task.watchers) < _MOST_WATCHERS:
                task.watchers.append(tell := partial(_tell_listener, task.state, feed))
                cleanup.callback(_unwatch, task, tell)
                agreed.append(task_id)
        return agreed

    async def _get(self, request: ClientRequest) -> None:
        state = await self._find(request)
        request.reply(state.in_detail() if request.is_modern else state.summary(is_modern=False))

    async def _list(self, request: ClientRequest) -> None:
        """This connection's, oldest first."""
        states = [it for it in self._listed if it.heading.expires > time.time()]
        if request.params.get("cursor") is not None:
            cursor = request.text("cursor")
            if not (found := [place for place, it in enumerate(states) if it.id == cursor]):
                raise rpc.RpcError(rpc.INVALID_PARAMS, "The cursor is unknown, or too old. Start again.")
            states = states[found[0] :]
        more = {"nextCursor": states[_PAGE].id} if len(states) > _PAGE else {}
        request.reply({"tasks": [it.summary(is_modern=False) for it in states[:_PAGE]], **more})

    async def _cancel(self, request: ClientRequest) -> None:
        state = await self._find(request)
        if state.ending is None:
            self._here(state).cancel(CLIENT_CANCELLED)
        elif not request.is_modern:
            raise _has_ended(state.ending)
        if request.is_modern:
            request.reply({})
        elif state.ending and state.ending.status != "cancelled":  # Its result had come already.
            raise _has_ended(state.ending)
        else:
            request.reply(state.summary(is_modern=False))

    async def _update(self, request: ClientRequest) -> None:
        state, responses = await self._find(request), request.params.get("inputResponses")
        if not isinstance(responses, dict) or not all(isinstance(it, dict) for it in responses.values()):
            raise rpc.RpcError(rpc.INVALID_PARAMS, 'tasks/update needs "inputResponses", with objects in it')
        if state.ending is None:
            task = self._here(state)
            for key, result in responses.items():
                task.answer(key, {"result": result})
        request.reply({})

    async def _result(self, request: ClientRequest) -> None:
        state = await self._find(request)
        while state.ending is None:
            if task := self._running.by_id.get(state.id):
                await _ask_until_ended(task, request.message.peer)
            else:
                await asyncio.sleep(POLL_SEC)
                state = await self._find(request)
        if state.ending.error:
            raise protocol.as_error(state.ending.error)
        request.reply(related_to(state.id, state.ending.result))

    def _open(self, request: ClientRequest, call_id: str, cancel: Cancel) -> RunningTask:
        now, session = time.time(), None if self._client or request.is_modern else self._session
        heading = Heading(call_id, now, self._records.lifetime_sec, session)
        state = TaskState(secrets.token_urlsafe(24), heading, now)
        self._records.put(_key(state.id, "heading"), asdict(heading))
        task = self._running.by_id[state.id] = RunningTask(state, self._client, cancel)
        self._own.add(state.id)
        task.watchers.append(partial(self._changed, state, request))
        if not request.is_modern:
            self._listed.append(state)
            del self._listed[:-_MOST_LISTED]
        return task

    def _changed(self, state: TaskState, request: ClientRequest) -> None:
        if not (request.is_modern or request.is_open):  # Until it has the handle, the id means nothing.
            self._notify("notifications/tasks/status", state.summary(is_modern=False))
        if state.ending is None:
            return
        if not self._running.is_closing:  # Otherwise the next gateway may still find the true outcome.
            self._records.put(_key(state.id, "ending"), asdict(state.ending))
        del self._running.by_id[state.id]
        self._own.remove(state.id)
        if state in self._listed:
            self._listed[self._listed.index(state)] = replace(state, ending=state.ending.in_brief())
        if self._when_done and not self._own:
            asyncio.get_running_loop().call_soon(self._when_done)

    def _notify(self, method: str, params: Json) -> None:
        if self.standing and self.standing.is_reading:
            self.standing.send(method, params)

    def _may_see(self, task: RunningTask) -> bool:
        return task.client == self._client and not self._is_anothers(task.state.heading)

    def _is_anothers(self, heading: Heading) -> bool:
        return heading.session != self._session and heading.session in self._running.open_sessions

    def _here(self, state: TaskState) -> RunningTask:
        if task := self._running.by_id.get(state.id):
            return task
        raise rpc.RpcError(revisions.GATEWAY_FAILED, _ELSEWHERE)

    async def _find(self, request: ClientRequest) -> TaskState:
        if request.is_modern and not takes_task(request):
            needed: Json = {"requiredCapabilities": {"extensions": {protocol.TASKS_EXTENSION: {}}}}
            text = f"{request.method} needs the extension {protocol.TASKS_EXTENSION} in the request"
            raise rpc.RpcError(protocol.MISSING_CAPABILITY, text, needed)
        task_id = request.text("taskId")
        if (task := self._running.by_id.get(task_id)) and self._may_see(task):
            return task.state
        try:
            return await self._read(task_id)
        except StoreError as error:
            raise rpc.RpcError(revisions.GATEWAY_FAILED, f"The task cannot be read now: {error}") from None

    async def _read(self, task_id: str) -> TaskState:
        stored = await self._records.get(_key(task_id, "heading"))
        if stored is None or self._is_anothers(heading := Heading(**stored)):
            raise no_such_task()
        state, key = TaskState(task_id, heading, heading.created), _key(task_id, "ending")
        # The ledger comes first, since a shared store takes its time to say that it has no ending.
        fate = None if self._records.holds(key) else await self._records.fate_of(heading.call_id)
        if fate and fate.is_running:
            return state
        if ending := await self._records.get(key):
            state.ending = Ending(**ending)
        elif fate and fate.outcome:
            state.ending = Ending(fate.moment, related_to(None, fate.outcome.result), fate.outcome.error)
        elif fate is None:
            raise no_such_task()
        else:
            state.message = _FOLLOWED
        return state


async def _ask_until_ended(task: RunningTask, peer: rpc.Peer) -> None:
    """In 2025-11-25 a task's questions travel on the stream of `tasks/result`."""
    if len(task.watchers) >= _MOST_WATCHERS:
        raise rpc.RpcError(revisions.GATEWAY_FAILED, "Too many requests wait for this task. Use tasks/get.")
    state, has_ended = task.state, asyncio.Event()
    sent: dict[str, rpc.Sent] = {}

    def answered(key: str, reply: rpc.Reply) -> None:
        del sent[key]
        task.answer(key, protocol.as_response(reply))

    def withdraw(key: str) -> None:
        peer.forget(question := sent.pop(key))
        peer.notify("notifications/cancelled", {"requestId": question.id})

    def catch_up() -> None:
        for key in sent.keys() - state.questions.keys():
            withdraw(key)
        for key, question in state.questions.items():
            if key not in sent:
                params = related_to(state.id, question["params"])
                sent[key] = peer.request(str(question.get("method")), params, partial(answered, key))
        if state.ending:
            has_ended.set()

    task.watchers.append(catch_up)
    try:
        catch_up()
        await has_ended.wait()
    finally:
        _unwatch(task, catch_up)
        for key in list(sent):  # The next `tasks/result` asks them again.
            withdraw(key)


def _tell_listener(state: TaskState, feed: Feed) -> None:
    if feed.is_reading or state.ending:
        feed.send("notifications/tasks", state.in_detail())


def _unwatch(task: RunningTask, watcher: Callable[[], object]) -> None:
    if watcher in task.watchers:
        task.watchers.remove(watcher)


def _has_ended(ending: Ending) -> rpc.RpcError:
    status = ending.status_for(is_modern=False)
    return rpc.RpcError(rpc.INVALID_PARAMS, f"The task cannot be cancelled, since its status is {status}.")


def _key(task_id: str, part: str) -> str:
    """Whoever has an id may use it, so the store gets only its digest."""
    return f"task:{hashlib.sha256(task_id.encode(errors='replace')).hexdigest()}:{part}"
