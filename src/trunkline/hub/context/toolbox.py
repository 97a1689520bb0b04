"""A hub as one client's model sees it: the tools that are listed, the gateway's own, and bounded results."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from trunkline.config.entries import ResultsEntry
from trunkline.config.model import DisclosurePolicy
from trunkline.events.parts import Budget
from trunkline.events.record import Json
from trunkline.hub.context import own_tools, tool_cards
from trunkline.hub.context.budget import budget_for
from trunkline.hub.context.disclosure import Disclosure, disclose
from trunkline.hub.context.own_tools import Misuse, read_arguments
from trunkline.hub.context.results import Results
from trunkline.hub.hub import Hub
from trunkline.hub.outcome import INVALID, Outcome, text_result
from trunkline.hub.roster import Roster, Route
from trunkline.store.errors import StoreError
from trunkline.wire import codec

if TYPE_CHECKING:
    from trunkline.hub.search.index import ToolIndex

_INVALID_PARAMS = -32602


@dataclass(slots=True)
class Wish:
    """A call as its client means it, whether it came directly or through `call_tool`."""

    name: str
    arguments: Json
    max_chars: int | None
    is_indirect: bool = False
    refusal: Outcome | None = None
    """Set if it is not to be made."""


class Toolbox:
    def __init__(
        self, hub: Hub, results: Results, *, for_engine: bool, most_tools: int | None = None
    ) -> None:
        self.hub = hub
        self.on_change: Callable[[], None] = lambda: None
        """Called when a tool is activated, and when anything but the roster changes what is deferred."""
        self._results = results
        self._for_engine = for_engine
        self._most_tools = most_tools
        self._window_tokens: int | None = None
        self._is_aside = False
        self._activated: set[str] = set()
        self._disclosed: tuple[Roster, Disclosure] | None = None

    @property
    def budget(self) -> Budget:
        return budget_for(self.hub.context, self._window_tokens)

    @property
    def policy(self) -> DisclosurePolicy:
        usual: DisclosurePolicy = "auto" if self._for_engine else "never"
        return "never" if self._is_aside else self.hub.context.disclosure or usual

    @property
    def disclosure(self) -> Disclosure:
        roster = self.hub.roster
        if self._disclosed is None or self._disclosed[0] is not roster:
            cuts_any = any(map(self._limit, roster.usable.values()))
            always = [own_tools.READ_TOOL] if cuts_any else []
            chars, most = self.budget.schema_chars, self._most_tools
            self._disclosed = roster, disclose(roster, self.policy, chars, most, self._shown, always)
        return self._disclosed[1]

    def fit(self, window_tokens: int | None) -> None:
        if window_tokens != self._window_tokens:
            self._window_tokens, self._disclosed = window_tokens, None
            self.on_change()

    def step_aside(self) -> None:
        """For a client that is a gateway. It knows its own engine, and does all this for both of us."""
        self._is_aside, self._disclosed = True, None
        self.on_change()

    def activated(self) -> list[str]:
        return sorted(self._activated.intersection(self.disclosure.deferred))

    def owns(self, name: str) -> bool:
        """Whether it is listed now does not matter: a model may remember it from before."""
        return name in own_tools.NAMES and (self.policy != "never" or name in self.disclosure.own_names)

    def understand(self, name: str, arguments: Json) -> Wish:
        if name != own_tools.CALL or not self.owns(name):
            return Wish(name, arguments, self._limit(self.hub.roster.routes.get(name)))
        wish = Wish(name, arguments, None, is_indirect=True)
        try:
            asked = read_arguments(own_tools.CallTool, name, arguments)
            if asked.tool == name:
                raise Misuse(f"Give {name} the name of the tool itself.")
            route = self.hub.roster.usable.get(asked.tool)
            wish = replace(wish, name=asked.tool, arguments=asked.arguments or {})
            wish = replace(wish, max_chars=asked.allowed("max_chars", self._limit(route)))
            if route:
                self._activate([route.name])
                self._check(route, wish.arguments)
        except Misuse as misuse:
            return replace(wish, refusal=_misused(misuse))
        return wish

    def bound(self, wish: Wish, ending: Outcome, reserved_chars: int = 0) -> Outcome:
        route = self.hub.roster.usable.get(wish.name) if ending.error and wish.is_indirect else None
        if route and ending.error and ending.error.get("code") == _INVALID_PARAMS:
            schema = {"type": "text", "text": f"Its input schema: {self._schema_text(route)}"}
            result = ending.result | {"content": [*ending.result["content"], schema]}
            ending = replace(ending, result=result, error=None)
        # The gateway's own short answers, such as a refusal, are like a verdict.
        is_ours = ending.failure is None and not ending.may_have_run
        if wish.max_chars is None or is_ours or ending.status == "input_required":
            return ending
        limit = max(wish.max_chars - reserved_chars, 1)
        result = self._results.bound(ending.result, limit, ending.failure)
        return ending if result is ending.result else replace(ending, result=result)

    async def answer(self, name: str, arguments: Json) -> Outcome:
        """A call to `search_tools`, `describe_tools` or `read_result`."""
        try:
            if name == own_tools.READ:
                asked = read_arguments(own_tools.Read, name, arguments)
                max_chars = asked.allowed("max_chars", self.budget.result_chars)
                return Outcome(await self._results.read(asked, max_chars, self._max_items(asked)))
            await self.hub.catch_up()
            if name == own_tools.SEARCH:
                answer = await self._search(read_arguments(own_tools.Search, name, arguments))
            else:
                answer = self._describe(read_arguments(own_tools.Describe, name, arguments))
        except (Misuse, StoreError) as misuse:
            return _misused(misuse)
        return Outcome(text_result(codec.to_text(answer), is_error=False) | {"structuredContent": answer})

    async def _search(self, asked: own_tools.Search) -> Json:
        max_items, max_chars = self._max_items(asked), asked.allowed("max_chars", self.budget.result_chars)
        roster = self.hub.roster
        index = self._index

        def look_up() -> list[str]:
            index.follow(roster)
            return index.search(asked.query, max_items or len(roster.usable))

        names = await asyncio.to_thread(look_up)  # Indexing thousands of tools would stall every session.
        routes = filter(None, map(roster.usable.get, names))
        cards = [tool_cards.card(route, is_bounded=self._limit(route) is not None) for route in routes]
        return tool_cards.found(cards, len(roster.usable), max_items, max_chars)

    @cached_property
    def _index(self) -> "ToolIndex":
        from trunkline.hub.search.index import ToolIndex

        weakref.finalize(self, (index := ToolIndex()).close)
        return index

    def _describe(self, asked: own_tools.Describe) -> Json:
        usable, wanted = self.hub.roster.usable, list(dict.fromkeys(asked.tools))
        schemas = {name: self._shown(usable[name]) for name in wanted if name in usable}
        max_chars = asked.allowed("max_chars", min(self.budget.schema_chars, self.budget.result_chars))
        answer = tool_cards.described(wanted, schemas, len(usable), max_chars)
        self._activate([tool["name"] for tool in answer["tools"]])
        return answer

    def _check(self, route: Route, arguments: Json) -> None:
        from trunkline.hub.context.arguments import mistake_in

        if mistake := mistake_in(arguments, route.definition["inputSchema"]):
            raise own_tools.wrong_arguments(route.name, mistake, self._schema_text(route))

    def _schema_text(self, route: Route) -> str:
        if len(text := codec.to_text(route.definition["inputSchema"])) < self.budget.result_chars - 500:
            return text
        return f'too long to give here. {own_tools.DESCRIBE} has it, with "detail": "full".'

    def _activate(self, names: Sequence[str]) -> None:
        if not self._activated.issuperset(names):
            self._activated.update(names)
            self.on_change()

    def _max_items(self, asked: own_tools.Search | own_tools.Read) -> int | None:
        return asked.allowed("max_items", self.hub.context.max_items)

    def _limit(self, route: Route | None) -> int | None:
        """The nearest setting wins: the tool's, its server's, then the gateway's."""
        cuts, max_chars = self.hub.context.cuts_results, None
        for setting in route.result_settings if route else ():
            cuts = setting is not False
            if isinstance(setting, ResultsEntry):
                max_chars = setting.max_chars or max_chars
        is_on = (self._for_engine if cuts is None else cuts) and not self._is_aside
        return (max_chars or self.budget.result_chars) if is_on else None

    def _shown(self, route: Route) -> Json:
        """A result that is cut cannot keep to an `outputSchema`, so none is promised."""
        if "outputSchema" in route.definition and self._limit(route):
            return {key: it for key, it in route.definition.items() if key != "outputSchema"}
        return route.definition


def _misused(misuse: Exception) -> Outcome:
    return Outcome(text_result(str(misuse), is_error=True), error_code=INVALID)
