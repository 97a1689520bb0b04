"""A hub as one client's model sees it: the tools that are listed, the gateway's own, and bounded results.

It is the `ToolSource` of a client that calls tools itself. For an engine, `SessionTools` wraps it.
"""

import asyncio
import logging
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from trunkline.config.entries import ResultsEntry
from trunkline.config.model import DisclosurePolicy
from trunkline.events.hub_parts import Budget, PermissionOption
from trunkline.events.record import Json
from trunkline.hub.calls.call import Call
from trunkline.hub.context import own_tools, tool_cards
from trunkline.hub.context.disclosure import Disclosure, budget_for, disclose
from trunkline.hub.context.own_tools import Misuse, read_arguments
from trunkline.hub.context.results import Results
from trunkline.hub.hub import Hub
from trunkline.hub.resources import Resources
from trunkline.hub.roster import Roster, Route
from trunkline.hub.servers.server import Server
from trunkline.hub.watchers import Watchers
from trunkline.interfaces.apps import page_of
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.outcome import INVALID, Outcome, text_result
from trunkline.interfaces.tools import Cancel, HubRequest, RequestListener, ToolWatcher
from trunkline.wire import codec
from trunkline.wire.tasks import Tasks

if TYPE_CHECKING:
    from trunkline.hub.search.index import ToolIndex

log = logging.getLogger(__name__)

_INVALID_PARAMS, _INTERNAL_ERROR = -32602, -32603
_RESTARTED = (
    "Note from the gateway: the server {} was started afresh since your last call to it, "
    "so any state that it held in memory is gone."
)


class ToolRequest(Struct):
    """A call as its client means it, whether it came directly or through `call_tool`."""

    name: str
    arguments: Json
    max_chars: int | None
    is_indirect: bool = False
    refusal: Outcome | None = None
    """Set if it is not to be made."""


class HubTools:
    def __init__(
        self,
        hub: Hub,
        results: Results,
        *,
        for_engine: bool,
        most_tools: int | None = None,
        is_users_cap: bool = False,
    ) -> None:
        self.hub = hub
        self.on_change: Callable[[], None] = lambda: None
        """Called when a tool is activated, and when anything but the roster changes what is deferred."""
        self.resources = Resources(hub)
        self.watchers = Watchers(hub)
        self._results = results
        self._tasks = Tasks()
        self._copies_called: dict[str, object] = {}
        self._for_engine = for_engine
        self._most_tools = most_tools
        self._is_users_cap = is_users_cap
        self._window_tokens: int | None = None
        self._is_disabled = False
        self._activated: set[str] = set()
        self._disclosed: tuple[Roster, Disclosure] | None = None

    @property
    def budget(self) -> Budget:
        return budget_for(self.hub.context, self._window_tokens)

    @property
    def policy(self) -> DisclosurePolicy:
        usual: DisclosurePolicy = "auto" if self._for_engine else "never"
        return "never" if self._is_disabled else self.hub.context.disclosure or usual

    @property
    def disclosure(self) -> Disclosure:
        roster = self.hub.roster
        if self._disclosed is None or self._disclosed[0] is not roster:
            cuts_any = any(map(self._limit, roster.usable.values()))
            always = [own_tools.READ_TOOL] if cuts_any else []
            chars, most = self.budget.schema_chars, self._most_tools
            shows_apps = self.hub.shows_apps
            disclosure = disclose(
                roster, self.policy, chars, most, self._shown, always, shows_apps=shows_apps
            )
            self._disclosed = roster, disclosure
        return self._disclosed[1]

    def list_tools(self) -> tuple[list[Json], str]:
        return self.disclosure.definitions, self.hub.roster.digest

    def call_tool(self, request: HubRequest, listener: RequestListener) -> Cancel | None:
        params = request.params
        tool_request = self.resolve(params["name"], params.get("arguments") or {})
        if tool_request.refusal:
            listener.finished(Outcome(tool_request.refusal.result))
            return None
        if self.owns(tool_request.name):
            task = self._tasks.start(self._answer_client(tool_request, listener))
            return lambda reason: task.cancel()
        if tool_request.is_indirect:
            params = params | {"name": tool_request.name, "arguments": tool_request.arguments}
        elif refusal := self.hub.apps.refusal(tool_request.name):
            listener.finished(refusal)
            return None
        call = self.hub.new_call(
            request.id, params, request.requester, request.key, request.reach, request.is_approved
        )
        call.is_remote, call.may_be_apps = True, self.hub.shows_apps and not tool_request.is_indirect
        client_call = _ClientCall(self, call, tool_request, listener)
        call.start(client_call)
        return None if client_call.is_over else client_call.cancel

    def watch(self, watcher: ToolWatcher) -> Callable[[], object]:
        return self.watchers.add(watcher)

    def tell_watchers(self, *, is_relisted: bool) -> None:
        if self._disclosed and self._disclosed[0] is not self.hub.roster:
            self._disclosed = None  # Or each idle client would keep the roster that it last listed.
        self.watchers.tell(is_relisted=is_relisted)

    def fit(self, window_tokens: int | None) -> None:
        if window_tokens != self._window_tokens:
            self._window_tokens, self._disclosed = window_tokens, None
            self.on_change()

    def serve_engine(
        self, longest_name: int | None, most_tools: int | None, is_users_cap: bool, is_gateway: bool = False
    ) -> Callable[[], None]:
        """Keep to the limits of another engine. Returns what brings back the last one's."""
        before = self.hub.longest_name, self._most_tools, self._is_users_cap, self._is_disabled
        self._most_tools, self._is_users_cap, self._is_disabled = most_tools, is_users_cap, is_gateway
        self._disclosed = None
        self.hub.fit_names(longest_name)
        self.on_change()

        def go_back() -> None:
            self.serve_engine(*before)

        return go_back

    def serve_scripts(self) -> None:
        """The engine calls tools from scripts, so a model API's limits on their names and number are void."""
        self.hub.fit_names(None)
        if self._most_tools is not None and not self._is_users_cap:
            self._most_tools, self._disclosed = None, None
            self.on_change()

    def disable_for_gateway(self) -> None:
        """For a client that is a gateway. It knows its own engine, and does all this for both of us."""
        self._is_disabled, self._disclosed = True, None
        self.on_change()

    def activated(self) -> list[str]:
        return sorted(self._activated.intersection(self.disclosure.deferred))

    def owns(self, name: str) -> bool:
        """Whether it is listed now does not matter: a model may remember it from before."""
        return name in own_tools.NAMES and (self.policy != "never" or name in self.disclosure.own_names)

    def resolve(self, name: str, arguments: Json) -> ToolRequest:
        if name != own_tools.CALL or not self.owns(name):
            return ToolRequest(name, arguments, self._limit(self.hub.roster.routes.get(name)))
        tool_request = ToolRequest(name, arguments, None, is_indirect=True)
        try:
            given = read_arguments(own_tools.CallTool, name, arguments)
            if given.tool == name:
                raise Misuse(f"Give {name} the name of the tool itself.")
            route = self.hub.roster.usable.get(given.tool)
            tool_request = replace(tool_request, name=given.tool, arguments=given.arguments or {})
            tool_request = replace(tool_request, max_chars=given.allowed("max_chars", self._limit(route)))
            if route:
                self._activate([route.name])
                if not route.member.server.is_remembered:  # Its schema may have changed.
                    self._check(route, tool_request.arguments)
        except Misuse as misuse:
            return replace(tool_request, refusal=_misused(misuse))
        return tool_request

    def truncate(self, tool_request: ToolRequest, outcome: Outcome, reserved_chars: int = 0) -> Outcome:
        route = (
            self.hub.roster.usable.get(tool_request.name)
            if outcome.error and tool_request.is_indirect
            else None
        )
        if route and outcome.error and outcome.error.get("code") == _INVALID_PARAMS:
            schema = {"type": "text", "text": f"Its input schema: {self._schema_text(route)}"}
            result = outcome.result | {"content": [*outcome.result["content"], schema]}
            outcome = replace(outcome, result=result, error=None)
        # The gateway's own short answers, such as a refusal, are like a verdict.
        is_ours = outcome.failure is None and not outcome.may_have_run
        if tool_request.max_chars is None or is_ours or outcome.status == "input_required":
            return outcome
        limit = max(tool_request.max_chars - reserved_chars, 1)
        for_model, for_page = outcome.result, {}
        if "structuredContent" in for_model and self._opens_page(tool_request):
            for_model = dict(for_model)
            for_page["structuredContent"] = for_model.pop("structuredContent")
        result = self._results.truncate(for_model, limit, outcome.failure)
        return outcome if result is for_model else replace(outcome, result=result | for_page)

    def note_restart(self, server: Server, outcome: Outcome) -> Outcome:
        """Adds a last block of text if a named client's server is not the copy that it last called."""
        is_servers_own = outcome.may_have_run and not (outcome.failure or outcome.replay)
        content = outcome.result.get("content")
        if not (is_servers_own and isinstance(content, list)) or outcome.status == "input_required":
            return outcome
        name, copy = server.target.name, server.copy
        # A host renews its session unseen, so a new one goes by the client's last call.
        last = self._copies_called.get(name) or server.clients_copies.get(name)
        self._copies_called[name] = server.clients_copies[name] = copy
        if last is None or last is copy:
            return outcome
        note = {"type": "text", "text": _RESTARTED.format(name)}
        return replace(outcome, result=outcome.result | {"content": [*content, note]})

    async def answer(self, name: str, arguments: Json) -> Outcome:
        """A call to `search_tools`, `describe_tools` or `read_result`."""
        try:
            if name == own_tools.READ:
                given = read_arguments(own_tools.Read, name, arguments)
                max_chars = given.allowed("max_chars", self.budget.result_chars)
                return Outcome(await self._results.read(given, max_chars, self._max_items(given)))
            await self.hub.catch_up()
            if name == own_tools.SEARCH:
                answer = await self._search(read_arguments(own_tools.Search, name, arguments))
            else:
                answer = self._describe(read_arguments(own_tools.Describe, name, arguments))
        except (Misuse, StoreError) as misuse:
            return _misused(misuse)
        return Outcome(text_result(codec.to_text(answer), is_error=False) | {"structuredContent": answer})

    async def _answer_client(self, tool_request: ToolRequest, listener: RequestListener) -> None:
        try:
            outcome = Outcome((await self.answer(tool_request.name, tool_request.arguments)).result)
        except Exception as error:
            log.exception("answering %s failed", tool_request.name)
            outcome = Outcome({}, error={"code": _INTERNAL_ERROR, "message": f"Trunkline failed: {error!r}"})
        listener.finished(outcome)

    async def _search(self, given: own_tools.Search) -> Json:
        max_items, max_chars = self._max_items(given), given.allowed("max_chars", self.budget.result_chars)
        roster = self.hub.roster
        index = self._index

        def look_up() -> list[str]:
            index.follow(roster)
            return index.search(given.query, max_items or len(roster.usable))

        names = await asyncio.to_thread(look_up)  # Indexing thousands of tools would stall every session.
        routes = filter(None, map(roster.usable.get, names))
        cards = [tool_cards.card(route, is_bounded=self._limit(route) is not None) for route in routes]
        return tool_cards.found(cards, len(roster.usable), max_items, max_chars)

    @cached_property
    def _index(self) -> "ToolIndex":
        from trunkline.hub.search.index import ToolIndex

        weakref.finalize(self, (index := ToolIndex()).close)
        return index

    def _describe(self, given: own_tools.Describe) -> Json:
        usable, wanted = self.hub.roster.usable, list(dict.fromkeys(given.tools))
        schemas = {  # Whether a call becomes a task is not for a model to see to.
            name: {key: it for key, it in self._shown(usable[name]).items() if key != "execution"}
            for name in wanted
            if name in usable
        }
        max_chars = given.allowed("max_chars", min(self.budget.schema_chars, self.budget.result_chars))
        answer = tool_cards.described(wanted, schemas, len(usable), max_chars)
        self._activate([tool["name"] for tool in answer["tools"]])
        return answer

    def _check(self, route: Route, arguments: Json) -> None:
        from trunkline.hub.context.arguments import mistake_in

        # The server's own schema, since the listed one may have been rewritten.
        definition = route.member.server.listing.tools.get(route.tool, route.definition)
        if mistake := mistake_in(arguments, definition["inputSchema"]):
            raise own_tools.wrong_arguments(route.name, mistake, self._schema_text(route))

    def _schema_text(self, route: Route) -> str:
        if len(text := codec.to_text(route.definition["inputSchema"])) < self.budget.result_chars - 500:
            return text
        return f'too long to give here. {own_tools.DESCRIBE} has it, with "detail": "full".'

    def _activate(self, names: Sequence[str]) -> None:
        if not self._activated.issuperset(names):
            self._activated.update(names)
            self.on_change()

    def _max_items(self, given: own_tools.Search | own_tools.Read) -> int | None:
        return given.allowed("max_items", self.hub.context.max_items)

    def _opens_page(self, tool_request: ToolRequest) -> bool:
        route = self.hub.roster.usable.get(tool_request.name)
        is_shown = self.hub.shows_apps and not tool_request.is_indirect
        return is_shown and route is not None and page_of(route.definition) is not None

    def _limit(self, route: Route | None) -> int | None:
        """The nearest setting wins: the tool's, its server's, then the gateway's."""
        if route and route.is_app_only:  # No model reads its result, and no page could read on.
            return None
        cuts, max_chars = self.hub.context.cuts_results, None
        for setting in route.result_settings if route else ():
            cuts = setting is not False
            if isinstance(setting, ResultsEntry):
                max_chars = setting.max_chars or max_chars
        is_on = (self._for_engine if cuts is None else cuts) and not self._is_disabled
        return (max_chars or self.budget.result_chars) if is_on else None

    def _shown(self, route: Route) -> Json:
        """A result that is cut cannot keep to an `outputSchema`, so none is promised."""
        if "outputSchema" in route.definition and self._limit(route):
            return {key: it for key, it in route.definition.items() if key != "outputSchema"}
        return route.definition


class _ClientCall:
    """Listens to one call, and readies its outcome for the client: its URIs, its length, and any note."""

    def __init__(
        self, tools: HubTools, call: Call, tool_request: ToolRequest, listener: RequestListener
    ) -> None:
        self.progressed, self.logged, self.asked = listener.progressed, listener.logged, listener.asked
        self.is_over = False
        self._tools = tools
        self._call = call
        self._tool_request = tool_request
        self._listener = listener
        self._stop: Cancel = call.cancel

    def cancel(self, reason: str) -> None:
        self._stop(reason)

    def ask_permission(self, options: list[PermissionOption]) -> None:
        self._listener.ask_user(self._call, options)

    def finished(self, outcome: Outcome) -> None:
        if (route := self._call.route) and _has_links(outcome.result) and not route.member.server.target.host:
            stop = self._tools.resources.expose(route.member, outcome, None, self._pass_on)
            if not self.is_over:
                self._stop = stop
        else:
            self._pass_on(outcome)

    def _pass_on(self, outcome: Outcome) -> None:
        self.is_over, self._stop = True, self._call.cancel  # No cycle is left to keep the payloads.
        if self._tool_request.max_chars or self._tool_request.is_indirect:
            outcome = self._tools.truncate(self._tool_request, outcome)
        if (route := self._call.route) and route.member.server.target.client is not None:
            outcome = self._tools.note_restart(route.member.server, outcome)
        self._listener.finished(outcome)


def _has_links(result: Json) -> bool:
    if isinstance(blocks := result.get("content"), list):
        for block in blocks:
            if isinstance(block, dict) and ("uri" in block or "resource" in block):
                return True
    return False


def _misused(misuse: Exception) -> Outcome:
    return Outcome(text_result(str(misuse), is_error=True), error_code=INVALID)
