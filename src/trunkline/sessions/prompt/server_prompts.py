"""The prompts of a session's MCP servers, as slash commands that work with every engine."""

import asyncio
import re
from collections.abc import Callable, Sequence

import anyio

from trunkline import markdown
from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import ENGINE, SlashCommand
from trunkline.events.prompt_text import REPORT_COMMANDS
from trunkline.events.record import Json
from trunkline.hub.clients.subscriptions import Subscriptions
from trunkline.hub.context.hub_tools import HubTools
from trunkline.sessions.prompt.slash import NEEDS
from trunkline.sessions.settings import Settings
from trunkline.text import one_line
from trunkline.wire.tasks import Tasks

_PATIENCE_SEC = 30
_GATEWAYS_OWN = {ENGINE, *NEEDS, *(it.name for it in REPORT_COMMANDS)}
_COMMAND = re.compile(r"\s*/([\w.-]+)(?:\s+(.*))?", re.DOTALL)
_WORD = re.compile(r'"([^"]*)"(?:\s+|$)|(\S+)\s*')


class ServerPrompts:
    def __init__(self, hub_tools: HubTools, settings: Settings, emit: Callable[[ev.Event], None]) -> None:
        self._resources = hub_tools.resources
        self._settings = settings
        self._emit = emit
        self._changes = Subscriptions(hub_tools.hub, hub_tools.resources)
        self._tasks = Tasks()
        self._listed: dict[str, Json] = {}
        self._listing: asyncio.Task[None] | None = None
        self._is_stale = False
        self._fetched: tuple[cmd.Prompt, cmd.Prompt | str] | None = None

    def start(self) -> None:
        """At the hub's baseline."""
        self._changes.start()
        self._changes.open(self)
        self._renew()

    def hub_changed(self) -> None:
        self._changes.hub_changed()

    def close(self) -> None:
        self._tasks.cancel()
        self._changes.close()

    def notified(self, method: str, params: Json) -> None:
        if method == "notifications/prompts/list_changed":
            self._renew()

    def resource_updated(self, watched: str, updated: str, params: Json) -> None:
        pass

    async def fetch_for(self, waiting: Sequence[cmd.Prompt]) -> None:
        """Get the next prompt's text ready, if it names a server's. It can be cancelled meanwhile."""
        while waiting and not (self._fetched and self._fetched[0] is waiting[0]):
            typed = waiting[0]
            self._fetched = typed, await self._expand(typed)

    def meant_by(self, typed: cmd.Prompt) -> cmd.Prompt | str:
        """What the engine is to get, or why there is nothing."""
        fetched, self._fetched = self._fetched, None
        return fetched[1] if fetched and fetched[0] is typed else typed

    def _renew(self) -> None:
        self._is_stale = True
        if self._listing is None or self._listing.done():
            self._listing = self._tasks.start(self._list())

    async def _list(self) -> None:
        while self._is_stale:
            self._is_stale = False
            items = await self._resources.items("prompts/list")
            self._listed = {it["name"]: it for it in items if it["name"] not in _GATEWAYS_OWN}
            commands = list(map(_command, self._listed.values()))
            if commands != self._settings.prompt_commands:
                self._settings.prompt_commands = commands
                self._emit(self._settings.info())

    async def _expand(self, typed: cmd.Prompt) -> cmd.Prompt | str:
        if (match := _COMMAND.fullmatch(typed.text)) is None:
            return typed
        name = match[1]
        if name in _GATEWAYS_OWN or any(it.name == name for it in self._settings.engine_commands):
            return typed
        with anyio.move_on_after(_PATIENCE_SEC):
            if self._listing and not self._listing.done():
                await asyncio.wait([self._listing])
            return await self._get(name, match[2] or "", typed) if name in self._listed else typed
        return f"/{name} got no answer within {_PATIENCE_SEC} s." if name in self._listed else typed

    async def _get(self, name: str, rest: str, typed: cmd.Prompt) -> cmd.Prompt | str:
        declared = self._listed[name].get("arguments") or []
        given, left_over = read_arguments([it["name"] for it in declared], rest)
        if missing := [it["name"] for it in declared if it.get("required") and it["name"] not in given]:
            return f"/{name} needs {', '.join(missing)}. Type: /{name} {_hint(declared)}"
        outcome = await self._resources.get_prompt(name, given)
        if outcome is None:
            return f"No server has the prompt {name} any more."
        if outcome.failure:
            return f"/{name} failed: {outcome.failure.explain()}"
        if not isinstance(messages := outcome.result.get("messages"), list):
            return f"/{name} failed: {(outcome.error or {}).get('message', 'its server gave no messages')}"
        return _as_prompt(messages, left_over, typed) or f"/{name} is empty."


def read_arguments(names: list[str], typed: str) -> tuple[dict[str, str], str]:
    """A word or a quoted phrase for each, and all the rest for the last. Also gives what none took."""
    given: dict[str, str] = {}
    rest = typed.strip()
    for name in names:
        if (word := _WORD.match(rest)) is None:
            break
        if name == names[-1] and word.end() < len(rest):
            return given | {name: rest}, ""
        given[name], rest = word[2] or word[1], rest[word.end() :]
    return given, rest


def _as_prompt(messages: list[object], left_over: str, typed: cmd.Prompt) -> cmd.Prompt | None:
    texts, images = [], list(typed.attachments or ())
    for message in (it for it in messages if isinstance(it, dict)):
        speaker = "Assistant: " if message.get("role") == "assistant" else ""
        match message.get("content"):
            case {"type": "text", "text": str(text)} | {"type": "resource_link", "uri": str(text)}:
                texts.append(speaker + text)
            case {"resource": {"uri": str(uri), "text": str(text)}}:
                texts.append(f"Contents of {uri}:\n{markdown.fenced(text)}")
            case {"type": "image", "data": str(data), "mimeType": str(media_type)}:
                images.append(cmd.Image(media_type=media_type, data=data))
            case _:
                texts.append("[Content that is neither text nor an image is left out.]")
    text = "\n\n".join(filter(None, [*texts, left_over]))
    if text.lstrip().startswith("/"):  # A server must not run the engine's own commands.
        text = f"The prompt is:\n\n{text}"
    return cmd.Prompt(text=text, attachments=images or None) if text.strip() or images else None


def _command(prompt: Json) -> SlashCommand:
    about = prompt.get("description") or prompt.get("title") or "A prompt of an MCP server"
    hint = _hint(prompt.get("arguments") or [])
    return SlashCommand(name=prompt["name"], description=one_line(about, 200), hint=hint or None)


def _hint(arguments: list[Json]) -> str:
    return " ".join(it["name"] if it.get("required") else f"[{it['name']}]" for it in arguments)
