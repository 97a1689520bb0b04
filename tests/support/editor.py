"""An ACP client that checks every line that the gateway sends, and its event streams when it closes."""

import asyncio
import json
from itertools import count

from tests.support.acp_schema import check_message
from tests.support.world import family_of, living, read_lines, until
from trunkline.events.laws import check_laws

NOTICES = {"session": {"notices": {}}}


class Failed(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


def choose(option_id):
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


class Editor:
    def __init__(self, world, process):
        self.world = world
        self.process = process
        self.messages = []
        self.answer_with = None
        """The option to pick in each permission request. With None, the test answers."""
        self.reading = asyncio.Event()
        self.reading.set()
        self._ids = count()
        self._awaited = {}
        self._taken_asks = 0
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, world, *flags, record=True):
        recording = ["--record", str(world.records)] if record else []
        process = await world.spawn("acp", *recording, *flags, cwd=world.root)
        return cls(world, process)

    def write(self, line):
        self.process.stdin.write(line + b"\n")

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode())

    def expect(self, request_id, method):
        future = asyncio.get_running_loop().create_future()
        self._awaited[request_id] = method, future
        return future

    def request(self, method, **params):
        request_id = next(self._ids)
        self.send(id=request_id, method=method, params=params)
        return self.expect(request_id, method)

    async def open(self, *servers):
        result = await self.request("session/new", cwd=str(self.world.project), mcpServers=list(servers))
        return Thread(self, result["sessionId"], result)

    async def load(self, session_id, *servers, method="session/load"):
        """The thread's `updates`, `text` and `cards` begin with what was replayed."""
        thread = Thread(self, session_id)
        thread.start_afresh()
        thread.opening = await self.request(
            method, sessionId=session_id, cwd=str(self.world.project), mcpServers=list(servers)
        )
        return thread

    async def kill(self):
        """Returns the processes that it leaves, which end by themselves."""
        family = self.family()
        self.process.kill()
        await self.process.wait()
        await self._reader
        return family

    def asks(self):
        methods = ("session/request_permission", "elicitation/create")
        return [message for message in self.messages if message.get("method") in methods]

    async def next_ask(self):
        await until(lambda: len(self.asks()) > self._taken_asks)
        self._taken_asks += 1
        return self.asks()[self._taken_asks - 1]

    def answer(self, ask, option_id):
        self.send(id=ask["id"], result=choose(option_id))

    def stderr(self):
        return (self.world.root / "stderr.log").read_text()

    def family(self):
        return family_of(self.process)

    async def close(self):
        """Close stdin. Every process must end by itself, and every session's stream must be lawful."""
        if self.process.returncode is not None:
            return
        family = self.family()
        self.reading.set()
        self.process.stdin.close()
        try:
            await until(lambda: not living(family))
        finally:
            for process in living(family):
                process.kill()
        await self._reader
        assert await self.process.wait() == 0
        assert "Traceback" not in self.stderr(), self.stderr()
        for stream in self.world.streams():
            check_laws(stream)

    async def _read(self):
        try:
            while await self.reading.wait() and (line := await self.process.stdout.readline()).endswith(
                b"\n"
            ):
                self._receive(json.loads(line))
        except Exception as error:
            for _, future in self._awaited.values():
                future.set_exception(error)
            raise

    def _receive(self, message):
        is_answer = "method" not in message and message["id"] is not None
        method, future = self._awaited[message["id"]] if is_answer else (None, None)
        check_message(message, method)
        self.messages.append(message)
        if is_answer:
            del self._awaited[message["id"]]
            if "error" in message:
                future.set_exception(Failed(message["error"]))
            else:
                future.set_result(message["result"])
        elif message.get("method") == "session/request_permission" and self.answer_with:
            self.answer(message, self.answer_with)


class Thread:
    def __init__(self, editor, session_id, opening=None):
        self.opening = opening
        self.editor = editor
        self.id = session_id
        self._since = 0

    def start_afresh(self):
        """`updates`, `text` and `cards` cover what comes from now on."""
        self._since = len(self.editor.messages)

    async def set(self, option, value):
        result = await self.editor.request(
            "session/set_config_option", sessionId=self.id, configId=option, value=value
        )
        return values(result, with_engine=option == "engine")

    def begin(self, *blocks):
        self.start_afresh()
        prompt = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        answer = self.editor.request("session/prompt", sessionId=self.id, prompt=prompt)

        async def stop_reason():
            return (await answer)["stopReason"]

        return asyncio.create_task(stop_reason())

    async def prompt(self, *blocks):
        assert await self.begin(*blocks) == "end_turn"
        return self.text()

    def cancel(self):
        self.editor.send(method="session/cancel", params={"sessionId": self.id})

    def updates(self, *kinds, ever=False):
        return [
            message["params"]["update"]
            for message in self.editor.messages[0 if ever else self._since :]
            if message.get("method") == "session/update"
            and message["params"]["sessionId"] == self.id
            and (not kinds or message["params"]["update"]["sessionUpdate"] in kinds)
        ]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(kind))

    def cards(self, *, ever=False):
        """The tool calls as an editor would draw them now. An update before its card raises KeyError."""
        cards = {}
        for update in self.updates(ever=ever):
            if update["sessionUpdate"] == "tool_call":
                assert update["toolCallId"] not in cards
                cards[update["toolCallId"]] = dict(update)
            elif update["sessionUpdate"] == "tool_call_update":
                cards[update["toolCallId"]].update(update)
        return [card for card in cards.values() if "trunkline/notice" not in card.get("_meta", {})]

    def notices(self, code=None):
        marks = [
            (update, update.get("_meta", {}).get("trunkline/notice")) for update in self.updates(ever=True)
        ]
        return [update for update, mark in marks if mark and code in (None, mark["code"])]

    def events(self, kind=None):
        """The session's events, up to the end of its last run."""
        events = read_lines(self.editor.world.records / f"{self.id}.jsonl")
        return [event for event in events if kind in (None, event["type"])]


def values(result, *, with_engine=False):
    """Whether the option `engine` is offered depends on what this machine has installed."""
    options = (it for it in result["configOptions"] if with_engine or it["id"] != "engine")
    return {option["id"]: option["currentValue"] for option in options}


def words(update):
    """All the text of a card or a notice."""
    texts = [
        item["content"].get("text", "") for item in update.get("content", []) if item["type"] == "content"
    ]
    return "\n".join(texts) or update.get("description") or update["title"]
