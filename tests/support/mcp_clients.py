"""MCP clients of any revision, on stdio or HTTP, that validate each message with the SDK's types."""

import asyncio
import contextlib
import json
import re
import signal
import sys
from itertools import count
from pathlib import Path

import httpx2
import mcp_types
from mcp_types import methods

from tests.support import linux
from tests.support.world import family_of, living, until
from trunkline.interfaces.front import CLIENT_VARIABLE

MODERN, LEGACY = "2026-07-28", "2025-11-25"
PREFIX = "io.modelcontextprotocol/"
ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"name": "Ada"}},
    "sampling/createMessage": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}},
    "roots/list": {"roots": [{"uri": "file:///work"}]},
}
ASKABLE = {"elicitation": {}, "sampling": {}, "roots": {}}
WITH_TASKS = {"extensions": {PREFIX + "tasks": {}}}
TASK_RESULTS = {
    "tools/call": mcp_types.CreateTaskResult,
    "tasks/get": mcp_types.GetTaskResult,
    "tasks/cancel": mcp_types.CancelTaskResult,
    "tasks/list": mcp_types.ListTasksResult,
    "tasks/result": mcp_types.CallToolResult,
}


def asking_server(era, name="a", **settings):
    script = str(Path(__file__).with_name("asking_server.py"))
    return {"command": sys.executable, "args": ["-IS", script, era, name], **settings}


def listing_server(world, *stages, era="modern", announces=True, name="script", **settings):
    capabilities = {"tools": {"listChanged": announces}, "prompts": {}, "resources": {}}
    script = world.write_json(f"{name}.json", {"era": era, "capabilities": capabilities, "stages": stages})
    program = str(Path(__file__).with_name("listing_server.py"))
    return {"command": sys.executable, "args": ["-IS", program, script], **settings}


def said(result):
    return json.loads(result["content"][0]["text"])


def check_result(method, revision, result):
    """The SDK has no types for the tasks of 2026-07-28, which the official suite checks."""
    if not (method.startswith("tasks/") or "task" in result or result.get("resultType") == "task"):
        methods.validate_server_result(method, revision, result)
    elif revision != MODERN:
        TASK_RESULTS[method].model_validate(result)


def check_notification(method, revision, params):
    if method == "notifications/tasks/status":
        mcp_types.TaskStatusNotificationParams.model_validate(params)
    elif method != "notifications/tasks":
        methods.parse_server_notification(method, revision, params)


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


class Gateway:
    """One `trunkline mcp` process."""

    def __init__(self, world, process, log):
        self.headers = {}
        """Where the system cannot say who has connected, the user needs a token."""
        self.world = world
        self.process = process
        self.log = log
        self.url = None
        self.clients = []

    @classmethod
    async def start(cls, world, transport, servers, *flags, **settings):
        # The first list must not go out without a server that a busy machine is slow to start.
        limits = {"drain_sec": 0, "server_wait_sec": 30} | settings.pop("limits", {})
        flags = (*flags, *world.config({"mcpServers": servers, "limits": limits, **settings}))
        log = next(it for it in (world.root / f"stderr-{n}.log" for n in count()) if not it.exists())
        has_tokens = {"clients", "oidc"} & settings.keys() or CLIENT_VARIABLE in world.env
        token = None if transport != "http" or has_tokens or linux.HAS_EVIDENCE else "the-users-own"
        flags = (*flags, "--http", "0") if transport == "http" else flags
        process = await world.spawn("mcp", *flags, log=log, env={CLIENT_VARIABLE: token} if token else None)
        gateway = cls(world, process, log)
        gateway.headers = {"authorization": f"Bearer {token}"} if token else {}
        if transport == "http":
            gateway.url = (await until(lambda: re.search(r"serving (\S+)\n", log.read_text())))[1]
        return gateway

    async def connect(self, revision, capabilities=None, token=None):
        self.clients.append(
            client := (HttpClient if self.url else StdioClient)(self, revision, capabilities or {})
        )
        if token:
            client.headers["authorization"] = f"Bearer {token}"
        await client.greet()
        return client

    def family(self):
        return family_of(self.process)

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def close(self):
        if self.process.returncode is None:
            family = self.family()
            self.process.terminate() if self.url else self.process.stdin.close()
            try:
                await until(lambda: not living(family), seconds=15)
            finally:
                for process in living(family):
                    process.kill()
            assert await self.process.wait() == 0
        while self.clients:
            await self.clients.pop().close()
        assert self.process.returncode in (0, -signal.SIGKILL)
        assert "Traceback" not in self.log.read_text(), self.log.read_text()


class Client:
    def __init__(self, gateway, revision, capabilities):
        self.gateway = gateway
        self.revision = revision
        self.capabilities = capabilities
        self.answers = dict(ANSWERS)
        """What to answer each kind of question. With None, the test answers."""
        self.questions = []
        self.notifications = []
        self.last_id = None
        self._ids = count(1)
        self._awaited = {}
        self._tasks = []

    async def greet(self):
        if self.revision == MODERN:
            self.greeting = await self.request("server/discover")
            return
        identity = {"name": "test", "version": "1"}
        params = {"protocolVersion": self.revision, "capabilities": self.capabilities, "clientInfo": identity}
        self.greeting = await self.request("initialize", **params)
        self.send(method="notifications/initialized")

    def once(self, method, **params):
        """One request, with no rounds of input."""
        if self.revision == MODERN:
            meta = {PREFIX + "protocolVersion": MODERN, PREFIX + "clientCapabilities": self.capabilities}
            params["_meta"] = meta | params.get("_meta", {})
        self.last_id = next(self._ids)
        future = asyncio.get_running_loop().create_future()
        self._awaited[self.last_id] = method, future
        self.send(id=self.last_id, method=method, params=params)
        return future

    async def request(self, method, **params):
        result = await self.once(method, **params)
        while result.get("resultType") == "input_required":
            self.questions += result["inputRequests"].values()
            responses = {key: self.answers[it["method"]] for key, it in result["inputRequests"].items()}
            result = await self.once(
                method, **params, inputResponses=responses, requestState=result["requestState"]
            )
        return result

    def call(self, tool, meta=None, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments, **({"_meta": meta} if meta else {}))

    async def watch(self, *uris):
        """Hear of changes to the lists, and to these resources."""
        if self.revision != MODERN:
            for uri in uris:
                await self.request("resources/subscribe", uri=uri)
            await self.request("tools/list")
            return
        wanted = {"toolsListChanged": True, "promptsListChanged": True, "resourceSubscriptions": list(uris)}
        self.once("subscriptions/listen", notifications=wanted)
        await until(lambda: self.heard("subscriptions/acknowledged"))

    def cancel(self, request_id):
        self.send(method="notifications/cancelled", params={"requestId": request_id})

    def heard(self, name):
        return [it.get("params", {}) for it in self.notifications if it["method"] == f"notifications/{name}"]

    def is_unanswered(self, request_id):
        return request_id in self._awaited

    async def close(self):
        for task in self._tasks:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
        for _, future in self._awaited.values():
            future.cancel()

    def _spawn(self, work):
        async def checked():
            try:
                await work
            except Exception as error:  # An invalid message fails whatever the test is waiting for.
                for _, future in self._awaited.values():
                    future.done() or future.set_exception(error)
                raise

        self._tasks.append(task := asyncio.create_task(checked()))
        return task

    def _receive(self, message):
        if "method" not in message:
            method, future = self._awaited[message["id"]]
            if "result" in message:
                check_result(method, self.revision, message["result"])
            del self._awaited[message["id"]]
            future.set_exception(Refused(message["error"])) if "error" in message else future.set_result(
                message["result"]
            )
        elif "id" in message:
            methods.parse_server_request(message["method"], self.revision, message["params"])
            self.questions.append(message)
            if result := self.answers[message["method"]]:
                self.send(id=message["id"], result=result)
        else:
            check_notification(message["method"], self.revision, message.get("params"))
            self.notifications.append(message)


class StdioClient(Client):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._spawn(self._read())

    def send(self, **message):
        self.gateway.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _read(self):
        while line := await self.gateway.process.stdout.readline():
            self._receive(json.loads(line))


class HttpClient(Client):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        self.headers |= self.gateway.headers
        self._http = httpx2.AsyncClient(timeout=None, trust_env=False, verify=False)
        self._posts = {}
        self._is_listening = False

    @property
    def has_open_streams(self):
        return not all(task.done() for task in self._tasks)

    async def greet(self):
        await super().greet()
        if self.revision != MODERN:
            listening = self._spawn(self._exchange("GET", {}))
            await until(lambda: self._is_listening or listening.done())  # Or it could miss a notification.

    def send(self, **message):
        headers = {"mcp-protocol-version": self.revision}
        if self.revision == MODERN:
            params = message["params"]
            headers |= {
                "mcp-method": message["method"],
                "mcp-name": params.get("name") or params.get("uri") or params.get("taskId", ""),
            }
        body = json.dumps({"jsonrpc": "2.0", **message})
        self._posts[message.get("id")] = self._spawn(self._exchange("POST", headers, body))

    def cancel(self, request_id):
        self._posts[request_id].cancel() if self.revision == MODERN else super().cancel(request_id)

    async def end_session(self):
        await self._exchange("DELETE", {})

    async def close(self):
        with contextlib.suppress(httpx2.TransportError):
            await super().close()
        await self._http.aclose()

    async def _exchange(self, method, headers, body=None):
        async with self._http.stream(
            method, self.gateway.url, headers=self.headers | headers, content=body
        ) as response:
            self._is_listening |= method == "GET"
            if session := response.headers.get("mcp-session-id"):
                self.headers["mcp-session-id"] = session
            if response.headers.get("content-type") == "text/event-stream":
                async for line in response.aiter_lines():
                    if line.startswith("data: "):
                        self._receive(json.loads(line[6:]))
            elif (data := await response.aread()) and "id" in (message := json.loads(data)):
                self._receive(message)
