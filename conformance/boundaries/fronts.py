"""A client of each front. Each reads only what its own dialect says."""

import asyncio
import re
from dataclasses import dataclass, field

from tests.support.editor import NOTICES, Editor, Failed
from tests.support.events_client import EventsClient
from tests.support.mcp_clients import ASKABLE, LEGACY, Gateway
from tests.support.openseek_ui import OpenseekUi, named, text_of
from tests.support.world import until

FAILURE, ROSTER = "trunkline/failure", "trunkline/roster"


@dataclass
class Seen:
    """One run. Each call is (tool, is_error, failure)."""

    ending: str
    text: str = ""
    calls: list = field(default_factory=list)
    error: str = ""


def _tool_in(title):
    """A hub call is titled `server: tool`, and any card's verdict follows a further colon."""
    return re.sub(r"^(\w+): (?=\w+(:|$))", r"\1__", title).split(":")[0]


class Acp:
    async def start(self, world, flags, settings):
        self.editor = await Editor.start(world, *flags, *world.config(settings))
        self.process, self.close, self.wire = self.editor.process, self.editor.close, self.editor.messages
        await self.editor.request("initialize", protocolVersion=1, clientCapabilities=NOTICES)
        self.thread = await self.editor.open()
        self.cancel = self.thread.cancel

    async def run(self, prompt, allow=None):
        asked = len(self.editor.asks())
        answer, error = self.thread.begin(prompt), ""
        if allow is not None:
            (ask,) = await until(lambda: self.editor.asks()[asked:])
            kind = "allow_once" if allow else "reject_once"
            self.editor.answer(
                ask, next(it["optionId"] for it in ask["params"]["options"] if it["kind"] == kind)
            )
        try:
            ending = {"end_turn": "completed", "cancelled": "cancelled"}[await answer]
        except Failed as failure:
            ending, error = "failed", str(failure)
        calls = [
            (_tool_in(it["title"]), it["status"] == "failed", it.get("_meta", {}).get(FAILURE))
            for it in self.thread.cards()
        ]
        return Seen(ending, self.thread.text(), calls, error)

    def deltas(self):
        return [it["_meta"][ROSTER] for it in self.thread.notices("tool_roster_delta")]


class Mcp:
    session = None

    async def start(self, world, flags, settings):
        servers, others = (
            settings.get("mcpServers", {}),
            {k: v for k, v in settings.items() if k != "mcpServers"},
        )
        gateway = await Gateway.start(
            world, "stdio", servers, *flags, "--record", str(world.records), **others
        )
        self.process, self.close = gateway.process, gateway.close
        self.client = await gateway.connect(LEGACY, ASKABLE)
        self.results = []
        await self.client.watch()

    @property
    def wire(self):
        return [*self.results, *self.client.questions, *self.client.notifications]

    def cancel(self):
        self.client.cancel(self.client.last_id)
        self._cancelled.set()

    async def run(self, prompt, allow=None):
        self.client.answers["elicitation/create"] = {"action": "accept" if allow else "decline"}
        self._cancelled = asyncio.Event()
        arguments = {"prompt": prompt} | ({"session": self.session} if self.session else {})
        answer = self.client.once("tools/call", name="agent", arguments=arguments, _meta={"progressToken": 1})
        await until(lambda: answer.done() or self._cancelled.is_set())
        if not answer.done():  # MCP never answers a cancelled request, so its doubts come with the next.
            doubts = (await self._receipt(self.client.call("agent", prompt="plain", session=self.session)))[
                "uncertainty"
            ]
            assert not answer.done()
            return Seen("cancelled", calls=[(it["tool"], True, it | {"safeToRetry": False}) for it in doubts])
        receipt = await self._receipt(answer)
        calls = [(it["tool"], it["status"] != "ok", it.get("failure")) for it in receipt["evidence"]]
        return Seen(
            receipt["status"], receipt["conclusion"], calls, receipt.get("error", {}).get("message", "")
        )

    def deltas(self):
        return [it["_meta"][ROSTER] for it in self.client.heard("tools/list_changed")]

    async def _receipt(self, answer):
        self.results.append(result := await answer)
        self.session = result["structuredContent"]["session"]
        return result["structuredContent"]


class Openseek:
    async def start(self, world, flags, settings):
        self.ui = await OpenseekUi.start(world, "--approval", "ask", *flags, *world.config(settings))
        self.process, self.close, self.wire = self.ui.process, self.ui.close, self.ui.lines

    def cancel(self):
        self.ui.send("cancel")

    async def run(self, prompt, allow=None):
        self.ui.allows = allow
        lines = await self.ui.turn(prompt)
        endings = {"agent_finished": "completed", "agent_aborted": "cancelled", "turn_failed": "failed"}
        calls = [(it["tool_name"], it["is_error"], it.get(FAILURE)) for it in named(lines, "tool_result")]
        return Seen(endings[lines[-1]["event"]], text_of(lines), calls, lines[-1].get("error", ""))

    def deltas(self):
        return [
            it[ROSTER] for it in named(self.wire, "mcp_tools_registered") if "added" in it.get(ROSTER, ())
        ]


class Events:
    async def start(self, world, flags, settings):
        self.client = await EventsClient.start(world, *flags, *world.config(settings))
        self.process, self.close, self.wire = self.client.process, self.client.close, self.client.all

    def cancel(self):
        self.client.send("cancel")

    async def run(self, prompt, allow=None):
        self.client.answer_with = "allow_once" if allow else "reject_once"
        result = await self.client.prompt(prompt)
        calls = [(it["toolName"], it["isError"], it.get("failure")) for it in self.client.events("tool_end")]
        return Seen(result["status"], self.client.text(), calls, result.get("error", {}).get("message", ""))

    def deltas(self):
        return [it["delta"] for it in self.wire if it["type"] == "tool_roster_delta"]


FRONTS = {"acp": Acp, "mcp": Mcp, "openseek": Openseek, "events": Events}
