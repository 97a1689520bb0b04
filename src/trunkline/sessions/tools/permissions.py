"""The `Permissions` of a session: puts an engine's own tools to the gate, and what is left to the user."""

from collections.abc import Callable
from functools import partial

from trunkline.events import union as ev
from trunkline.events.failure import GateOutcome
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.ids import new_id
from trunkline.events.record import Json
from trunkline.hub.calls.gate import Need, allowed, denied
from trunkline.hub.hub import Hub
from trunkline.interfaces.permissions import Use
from trunkline.sessions.laws.queue import RunQueue
from trunkline.sessions.settings import Settings
from trunkline.text import one_line

_TITLE_CHARS = 200
_WIDER_MODE = '"Allow all" now covers commands too. Allow this one and all later ones in this thread?'


class SessionPermissions:
    def __init__(self, hub: Hub, runs: RunQueue, settings: Settings) -> None:
        self._hub = hub
        self._gate = hub.gate
        self._runs = runs
        self._settings = settings
        self._approved: dict[tuple[str, str], list[Need]] = {}
        """What the user has allowed, by a call's id in the stream and the engine's, which may recur."""

    def decide(self, use: Use) -> GateOutcome | None:
        decision = self._decide(use, None)
        return decision if isinstance(decision, GateOutcome) else None

    def check(
        self,
        use: Use,
        call_id: str | None,
        on_decided: Callable[[GateOutcome], None],
        *,
        title: str | None = None,
        detail: str | None = None,
        acp: Json | None = None,
        options: list[PermissionOption] | None = None,
        on_chosen: Callable[[PermissionOption], None] | None = None,
    ) -> Callable[[], None]:
        run, unmet = self._runs.live, self._decide(use, call_id)
        if self._runs.current and not run:
            unmet = denied("withdrawn")
        if isinstance(unmet, GateOutcome) or run is None or not run.has_room_to_ask:
            outcome = unmet if isinstance(unmet, GateOutcome) else denied("unreachable")
            if self._runs.current and call_id is not None:
                self._runs.current.note_gate(call_id, outcome)
            on_decided(outcome)
            return lambda: None
        if widens_mode := self._gate.would_widen_mode(unmet):
            title, acp, options = _WIDER_MODE, None, None
        offered = self._gate.options_for(unmet)
        if options is not None:
            offered = (
                options if self._engine_may_keep_always(use, unmet) else _with_always_of(offered, options)
            )
        engines = [it for it in options or () if any(it is shown for shown in offered)]
        request_id = new_id("ask")
        request = ev.PermissionRequest(
            request_id=request_id,
            tool_call_id=call_id,
            title=title or _title(use),
            detail=detail or use.command or "\n".join(dict.fromkeys([*use.edits, *use.reads])) or None,
            options=offered,
            acp=acp,
        )

        def settled(outcome: GateOutcome, choice: PermissionOption | None) -> None:
            if choice and choice.allows:
                if widens_mode:
                    self._settings.let_mode_cover_commands()
                if choice not in engines:
                    self._gate.remember_needs(choice, unmet)
                if self._decide(use, call_id) == denied("rule"):  # It was added while the user thought.
                    outcome, choice = denied("rule"), None
                if call_id is not None and request.tool_call_id:
                    self._approved.setdefault((request.tool_call_id, call_id), []).extend(unmet)
                    run.note_gate(call_id, outcome)
            if choice and on_chosen and choice in engines:
                on_chosen(choice)
            on_decided(outcome)

        run.ask(request, settled)
        return partial(run.admit, ev.PermissionResolved(request_id=request_id, outcome="cancelled"))

    def _engine_may_keep_always(self, use: Use, unmet: list[Need]) -> bool:
        """After its own "always" an engine stops asking, so no rule or mode would see those calls."""
        if not use.engine_asks:
            return True
        rules = [rule for file in self._hub.rules_by_file for rule in file if rule.action != "allow"]
        return all(
            (need.kind == "read" or not need.subject) and not any(getattr(it, need.kind) for it in rules)
            for need in unmet
        )

    def _decide(self, use: Use, call_id: str | None) -> GateOutcome | list[Need]:
        """A list is what the user must be asked about."""
        decision = self._gate.decide_needs(self._hub.needs_of(use))
        if isinstance(decision, GateOutcome):
            return decision
        if (run := self._runs.live) is None:
            return decision
        still_open = {it.tool_call_id for it in run.open_calls()}
        self._approved = {key: it for key, it in self._approved.items() if key[0] in still_open}
        approved = {
            (need.kind, need.subject)
            for (_, its_call), needs in self._approved.items()
            for need in needs
            if its_call == call_id or (call_id is None and need.subject)
        }
        return [it for it in decision if (it.kind, it.subject) not in approved] or allowed("user")


def _with_always_of(ours: list[PermissionOption], theirs: list[PermissionOption]) -> list[PermissionOption]:
    """Our "always", if we have one, takes the place of the engine's first."""
    always = (it for it in ours if it.kind == "allow_always")
    return list(filter(None, (next(always, None) if it.kind == "allow_always" else it for it in theirs)))


def _title(use: Use) -> str:
    if use.command is not None:
        return f"Run {one_line(use.command, _TITLE_CHARS) or 'a command'}?"
    verb, paths = ("Edit", use.edits) if use.edits else ("Read", use.reads)
    return f"{verb} {one_line(', '.join(filter(None, paths)), _TITLE_CHARS) or 'a file'}?"
